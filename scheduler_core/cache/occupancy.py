"""Which pods are on which node, and the pool that this leaves to share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, repeat
from operator import add, attrgetter, sub

import numpy as np
from msgspec.structs import replace

from scheduler_core.cache.gang import NO_NODE, Candidate, Gang, Member
from scheduler_core.model.amounts import display_order, resource_label
from scheduler_core.model.objects import Pod, Queue
from scheduler_core.model.pod_state import BOUND, WAITING, Stance
from scheduler_core.model.shapes import Shape
from scheduler_core.nodes.capacity import LATER, Need, Profile, Request, Room
from scheduler_core.nodes.pod_rules import Peers, Tally, looks
from scheduler_core.nodes.rules import Rule

_node, _labels = attrgetter("node"), attrgetter("labels")


class Occupancy:
    def __init__(self, room: Room, peers: Peers, resources: Sequence[str], waiting: Iterable[Pod]) -> None:
        """`waiting` holds every waiting pod that has pod rules, or will ever be made a candidate with any."""
        self._room, self._peers, self._resources = room, peers, resources
        self._tenants: list[dict[Member, Gang]] = []  # Only reservations need these, so they wait until asked for.
        self.outsiders: dict[str, Member] = {}  # Pods that take room, and count in no queue.
        self.stranded: set[Member] = set()  # Pods whose node has gone.
        self._offered = [sum(row) for row in (room.allocatable[:-1] * room.nodes.pooled).tolist()]
        self._unoffered: list[list[int]] = (room.allocatable[:-1] * ~room.nodes.pooled).T.tolist()
        # Nodes on which pods may hold more than is offered: those that are outside the pool, or overfull.
        self._suspects: set[int] = set()
        self._request, self._profile = cache(self._request_of), cache(Profile)
        self._need_of_shape, self._need = cache(self._find_need), cache(self._make_need)
        self._node_groups: dict[str, Queue] = {}
        self._arrivals: defaultdict[tuple[Request, Stance], list[int]] = defaultdict(list)
        samples = (next(alike) for _, alike in groupby(waiting, looks))
        self.has_rules = False
        for pod in filter(peers.concern, samples):
            peers.rules_of(pod)  # Which makes the tallies that it reads.
            self.has_rules = True

    @property
    def shapes_met(self) -> int:
        return self._request.cache_info().currsize

    def pool(self) -> list[int]:
        """Only right while no plan has moved a pod."""
        pool = self._offered.copy()
        for node in list(self._suspects):
            beyond = list(map(sub, self._unoffered[node], self._room.free_on(node, LATER)))
            if beyond and max(beyond) > 0:
                pool = list(map(add, pool, map(max, beyond, repeat(0))))
            else:
                self._suspects.remove(node)
        for member in self.stranded:
            if member.stance is BOUND and member.pod.key not in self.outsiders:
                for resource, amount in member.request:
                    pool[resource] += amount
        return pool

    def candidates(self, pods: list[Pod], node_groups: Queue | None) -> list[Candidate]:
        """For pods of one shape and namespace. `node_groups` is the nearest queue that names any."""
        shape, queue = pods[0].shape, node_groups.name if node_groups else ""
        if node_groups:
            self._node_groups[queue] = node_groups
        need, found = self._need_of_shape(shape, pods[0].namespace if shape.volume_claims else "", queue), []
        for alike, tallies in self._by_tallies(pods):
            rules = self._peers.rules_of(alike[0]) if self.has_rules and self._peers.concern(alike[0]) else None
            profile = self._profile(need, rules, tallies)
            found += [Candidate(pod, need.request, WAITING, NO_NODE, tallies, profile=profile) for pod in alike]
        return found

    def add(self, pods: list[Pod], stance: Stance, gang: Gang | None) -> list[Member]:
        """Puts pods of one shape and namespace on their nodes, as of the next `settle`. Outsiders have no gang."""
        request = self._request(pods[0].shape)
        nodes = list(map(self._room.nodes.index.get, map(_node, pods), repeat(NO_NODE)))
        members = list(
            map(
                Member,
                pods,
                repeat(request),
                repeat(stance),
                nodes,
                repeat(()),
                map(self._room.nodes.lost.__getitem__, nodes),
            )
        )
        if NO_NODE in nodes:
            self.stranded.update(member for member in members if member.node == NO_NODE)
            nodes = [node for node in nodes if node != NO_NODE]
        self._arrivals[request, stance] += nodes
        if self.has_rules:
            self._tally(pods, members)
        if gang and self._tenants:
            self._house(gang, members)
        elif not gang:
            for member in members:
                self.outsiders[member.pod.key] = member
                self._count_foreign(member, 1)
        return members

    def tenants(self, node: int, gangs: Iterable[Gang]) -> dict[Member, Gang]:
        """The pods that the snapshot has on a node. `gangs` are all that there are."""
        if not self._tenants:
            self._tenants = [{} for _ in self._room.nodes.nodes]
            for gang in gangs:
                self._house(gang, [m for m in gang.members if m.pod.node] if gang.candidates else gang.members)
        return self._tenants[node]

    def _house(self, gang: Gang, members: Iterable[Member]) -> None:
        tenants = self._tenants
        for member in members:
            if member.node != NO_NODE:
                tenants[member.node][member] = gang

    def settle(self) -> None:
        while self._arrivals:
            (request, stance), nodes = self._arrivals.popitem()
            self._room.add_many(request, nodes, stance)
            self._suspects.update(nodes)

    def remove(self, member: Member) -> None:
        if member.node == NO_NODE:
            self.stranded.discard(member)
        else:
            self._room.add(member.request, member.tallies, member.node, member.stance, -1)
            if self._tenants:
                self._tenants[member.node].pop(member, None)

    def remove_outsider(self, key: str) -> None:
        if member := self.outsiders.pop(key, None):
            self.remove(member)
            self._count_foreign(member, -1)

    def _by_tallies(self, pods: list[Pod]) -> Iterator[tuple[list[Pod], tuple[Tally, ...]]]:
        if not self.has_rules:
            yield pods, ()
            return
        for _, run in groupby(pods, _labels):
            alike = list(run)
            yield alike, self._peers.tallies_of(alike[0])

    def _tally(self, pods: list[Pod], members: list[Member]) -> None:
        start = 0
        for alike, tallies in self._by_tallies(pods):
            for member in members[start : start + len(alike)] if tallies else ():
                member.tallies = tallies
                for tally in tallies if member.node != NO_NODE else ():
                    tally.add(member.node, member.stance, 1)
            start += len(alike)

    def _count_foreign(self, member: Member, sign: int) -> None:
        if member.stance is BOUND and member.node != NO_NODE:
            for resource, amount in member.request:
                self._offered[resource] -= sign * amount

    def _find_need(self, shape: Shape, namespace: str, queue: str) -> Need:
        # These often name their own job, and make no difference to a node by itself.
        return self._need(replace(shape, anti_affinity=(), preferred_pods=(), host_ports=()), namespace, queue)

    def _make_need(self, shape: Shape, namespace: str, queue: str) -> Need:
        nodes = self._room.nodes
        rules = nodes.hard_rules(shape, namespace, self._node_groups.get(queue))
        if absent := [name for name, _ in shape.requests if name not in self._resources]:
            rules.append(Rule(f"with no {resource_label(display_order(absent)[0])}", np.zeros_like(nodes.pooled)))
        return self._room.need(self._request(shape), rules, nodes.penalties(shape))

    def _request_of(self, shape: Shape) -> Request:
        return tuple(
            sorted((self._resources.index(name), amount) for name, amount in shape.requests if name in self._resources)
        )
