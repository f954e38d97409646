"""Which pods are on which node, and the pool that this leaves to share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter

import numpy as np

from scheduler_core.gangs import NO_NODE, Candidate, Gang, Member
from scheduler_core.nodes.peers import Peers
from scheduler_core.nodes.room import LATER, Need, Profile, Request, Room
from scheduler_core.objects import Pod, Queue
from scheduler_core.shapes import Shape
from scheduler_core.stance import BOUND, WAITING, Stance


class Occupancy:
    def __init__(self, room: Room, peers: Peers, resources: Sequence[str], waiting: Sequence[Pod]) -> None:
        """`waiting` holds every waiting pod that has pod rules, or will ever be made a candidate with any."""
        self._room, self._peers, self._resources = room, peers, resources
        self.tenants: list[dict[Member, Gang]] = [{} for _ in room.nodes.nodes]
        self.outsiders: dict[str, Member] = {}  # Pods that take room, and count in no queue.
        self.stranded: set[Member] = set()  # Pods whose node has gone.
        self._foreign = np.zeros_like(room.allocatable[:-1])
        self._request, self._profile = cache(self._request_of), cache(Profile)
        self._needs: dict[tuple[Shape, str, str], Need] = {}
        self._rules = {pod.key: peers.rules_of(pod) for pod in waiting}
        self._arrivals: defaultdict[tuple[Request, Stance], list[int]] = defaultdict(list)
        self._has_rules = bool(self._rules)

    @property
    def shapes_met(self) -> int:
        return self._request.cache_info().currsize

    def pool(self) -> list[int]:
        """Only right while no plan has moved a pod."""
        room = self._room
        ours = room.allocatable[:-1] - room.free[LATER, :-1] - self._foreign
        offered = np.maximum(ours, room.allocatable[:-1] * room.nodes.pooled - self._foreign)
        sums_fit = int(offered.max(initial=0)) * offered.shape[1] < 2**63
        pool: list[int] = offered.sum(axis=1).tolist() if sums_fit else list(map(sum, offered.tolist()))
        for member in self.stranded:
            if member.stance is BOUND and member.pod.key not in self.outsiders:
                for resource, amount in member.request:
                    pool[resource] += amount
        return pool

    def candidate(self, pod: Pod, node_groups: Queue | None) -> Candidate:
        """`node_groups` is the nearest queue that names any."""
        key = (pod.shape, pod.namespace if pod.shape.volume_claims else "", node_groups.name if node_groups else "")
        if (need := self._needs.get(key)) is None:
            nodes = self._room.nodes
            hard_rules, penalties = nodes.hard_rules(pod, node_groups), nodes.penalties(pod.shape)
            need = self._needs[key] = self._room.need(self._request(pod.shape), hard_rules, penalties)
        rules, tallies = (self._rules.get(pod.key), self._peers.tallies_of(pod)) if self._has_rules else (None, ())
        return Candidate(pod, need.request, WAITING, tallies=tallies, profile=self._profile(need, rules, tallies))

    def add(self, pods: Iterable[Pod], stance: Stance, gang: Gang | None) -> list[Member]:
        """Puts pods on their nodes, as of the next `settle`. With no gang, they count in no queue."""
        members, index = [], self._room.nodes.index
        for shape, alike in groupby(pods, attrgetter("shape")):
            request = self._request(shape)
            added = [Member(pod, request, stance, index.get(pod.node, NO_NODE)) for pod in alike]
            self._arrivals[request, stance] += [member.node for member in added if member.node != NO_NODE]
            members += added
        for member in members:
            if member.node == NO_NODE:
                self.stranded.add(member)
            elif gang:
                self.tenants[member.node][member] = gang
        for member in members if self._has_rules else ():
            member.tallies = self._peers.tallies_of(member.pod)
            for tally in member.tallies if member.node != NO_NODE else ():
                tally.add(member.node, stance, 1)
        for member in () if gang else members:
            self.outsiders[member.pod.key] = member
            self._count_foreign(member, 1)
        return members

    def settle(self) -> None:
        while self._arrivals:
            (request, stance), nodes = self._arrivals.popitem()
            self._room.add_many(request, nodes, stance)

    def remove(self, member: Member) -> None:
        if member.node == NO_NODE:
            self.stranded.discard(member)
        else:
            self._room.add(member.request, member.tallies, member.node, member.stance, -1)
            self.tenants[member.node].pop(member, None)

    def remove_outsider(self, key: str) -> None:
        if member := self.outsiders.pop(key, None):
            self.remove(member)
            self._count_foreign(member, -1)

    def _count_foreign(self, member: Member, sign: int) -> None:
        if member.stance is BOUND and member.node != NO_NODE:
            for resource, amount in member.request:
                self._foreign[resource, member.node] += sign * amount

    def _request_of(self, shape: Shape) -> Request:
        return tuple(sorted((self._resources.index(name), amount) for name, amount in shape.requests))
