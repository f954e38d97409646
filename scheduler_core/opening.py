"""Builds a cycle's state from a snapshot: pods onto nodes, the pool, each job's demand, and the shares."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cache

import numpy as np

from scheduler_core.amounts import display_order
from scheduler_core.gangs import NO_NODE, Candidate, Gang, Member, pod_order
from scheduler_core.jobs import Priorities, Workload
from scheduler_core.ledger import open_accounts
from scheduler_core.nodes.peers import PeerRules, Peers
from scheduler_core.nodes.room import Need, Profile, Request, Room
from scheduler_core.nodes.rules import NodeRules
from scheduler_core.objects import Node, Pod, PodGroup, Queue
from scheduler_core.screening import Screen
from scheduler_core.shapes import Shape
from scheduler_core.shares import divide
from scheduler_core.snapshot import Policy, Snapshot
from scheduler_core.stance import BOUND, LEAVING, WAITING, Stance
from scheduler_core.state import CycleState
from scheduler_core.tree import Branch, Tree


def build_tree(snapshot: Snapshot, workloads: Collection[Workload]) -> Tree:
    running_in = {item.queue for item in workloads if any(pod.node and not pod.finished for pod in item.pods)}
    return Tree(snapshot[Queue], in_use={item.queue for item in workloads}, running_in=running_in)


def open_cycle(
    snapshot: Snapshot, now: int, policy: Policy, tree: Tree, workloads: Iterable[Workload], evicted: Collection[str]
) -> CycleState:
    """`evicted` names pods that this plan has already decided to evict."""
    resources = _resources(snapshot)
    room = Room(NodeRules(snapshot, policy), resources, tightest=policy.node_choice == "tightest")
    priorities = Priorities(snapshot)
    roll = _Roll(snapshot, room, resources, evicted, overdue_before=now - policy.nomination_timeout)

    leaves: dict[Gang, Branch | None] = {}
    for workload in sorted(workloads, key=lambda item: item.key):
        least = workload.group.min_resources if workload.group else {}
        gang = Gang(workload, [least.get(name, 0) for name in resources], may_evict=priorities.may_evict(workload))
        leaves[gang] = (
            None if workload.missing_group else tree.hidden.get(workload.queue, tree.named.get(workload.queue))
        )
        roll.enrol(gang, leaves[gang], priorities)
    outsiders = roll.finish(leaves)

    pool = _pool(room, len(resources), [member for gang in leaves for member in gang.members], outsiders)
    state = CycleState(snapshot, policy, now, resources, pool, tree, room, priorities, list(leaves), outsiders)
    screen = Screen(state)
    for gang in state.gangs:
        screen.examine(gang)
    _open_accounts(state, {gang: leaf for gang, leaf in leaves.items() if leaf})
    return state


def _resources(snapshot: Snapshot) -> list[str]:
    names = {name for node in snapshot[Node].values() for name, amount in node.allocatable.items() if amount}
    names.update(name for shape in {pod.shape for pod in snapshot[Pod].values()} for name, _ in shape.requests)
    names.update(name for group in snapshot[PodGroup].values() for name in group.min_resources)
    return display_order(names)


class _Roll:
    """Makes a member of every pod that takes room or wants it."""

    def __init__(
        self, snapshot: Snapshot, room: Room, resources: list[str], evicted: Collection[str], overdue_before: int
    ) -> None:
        self._snapshot, self._room, self._evicted, self._overdue_before = snapshot, room, evicted, overdue_before
        self._peers = Peers(snapshot, room.nodes)
        position = {name: index for index, name in enumerate(resources)}
        self._request = cache(lambda shape: tuple(sorted((position[name], n) for name, n in shape.requests)))
        self._needs: dict[tuple[Shape, str, str], Need] = {}
        self._waiting: list[tuple[Gang, Pod, Need, PeerRules | None]] = []
        self._enrolled: set[int] = set()

    def enrol(self, gang: Gang, leaf: Branch | None, priorities: Priorities) -> None:
        waiting = []
        for pod in gang.workload.pods:
            if not pod.node:
                if pod.live:
                    waiting.append(pod)
            elif leaf and not pod.finished and not self._is_stuck(pod):
                self._enrolled.add(id(pod))
                gang.enrol(self._on_node(pod))
        if waiting:
            above = leaf.path if leaf else ()
            queue = next((b.spec for b in above if b.spec.node_groups or b.spec.forbidden_node_groups), None)
            waiting.sort(key=lambda pod: pod_order(pod, priorities.of_pod(pod)))
            self._waiting += [(gang, pod, self._need(pod, queue), self._peers.rules_of(pod)) for pod in waiting]

    def finish(self, gangs: Iterable[Gang]) -> list[Member]:
        """Puts the bound pods on their nodes, and gives those that belong to no queue."""
        outsiders = [
            self._on_node(pod)
            for pod in self._snapshot[Pod].values()
            if pod.node and id(pod) not in self._enrolled and not pod.finished
        ]
        alike: defaultdict[tuple[Request, Stance], list[int]] = defaultdict(list)
        for members in (outsiders, *(gang.members for gang in gangs)):
            for member in members:
                if member.node != NO_NODE:
                    alike[member.request, member.stance].append(member.node)
                    member.tallies = self._peers.tallies_of(member.pod)
                    for tally in member.tallies:
                        tally.add(member.node, member.stance, 1)
        for (request, stance), nodes in alike.items():
            self._room.occupy(request, nodes, stance)

        profile_of = cache(Profile)
        for gang, pod, need, peers in self._waiting:
            profile = profile_of(need, peers, self._peers.tallies_of(pod))
            candidate = Candidate(pod, need.request, WAITING, tallies=profile.tallies, profile=profile)
            gang.candidates.append(candidate)
            gang.enrol(candidate)
        return outsiders

    def _is_stuck(self, pod: Pod) -> bool:
        # No job is nominated to the room of a pod that should have ended long ago.
        return pod.terminating and pod.gone_by is not None and pod.gone_by <= self._overdue_before

    def _on_node(self, pod: Pod) -> Member:
        leaving = (pod.terminating and not self._is_stuck(pod)) or (self._evicted and pod.key in self._evicted)
        node = self._room.nodes.index.get(pod.node, NO_NODE)
        return Member(pod, self._request(pod.shape), LEAVING if leaving else BOUND, node)

    def _need(self, pod: Pod, queue: Queue | None) -> Need:
        key = (pod.shape, pod.namespace if pod.shape.volume_claims else "", queue.name if queue else "")
        if key not in self._needs:
            nodes = self._room.nodes
            rules = nodes.hard_rules(pod, queue)
            self._needs[key] = self._room.need(self._request(pod.shape), rules, nodes.penalties(pod.shape))
        return self._needs[key]


def _pool(room: Room, size: int, ours: list[Member], outsiders: list[Member]) -> list[int]:
    def held(members: list[Member]) -> np.ndarray:
        # The last column, which NO_NODE indexes, stands for the nodes that have gone.
        totals = [[0] * (len(room.nodes.nodes) + 1) for _ in range(size)]
        for member in members:
            if member.stance is BOUND:
                for resource, amount in member.request:
                    totals[resource][member.node] += amount
        return np.array(totals, dtype=object).reshape(size, len(room.nodes.nodes) + 1)

    offered = -held(outsiders)
    offered[:, :-1] += room.allocatable[:size] * room.nodes.pooled
    return list(np.maximum(held(ours), offered).sum(axis=1))


def _open_accounts(state: CycleState, leaves: Mapping[Gang, Branch]) -> None:
    for position, resource in enumerate(state.resources):
        demand: defaultdict[Branch, int] = defaultdict(int)
        for gang, leaf in leaves.items():
            demand[leaf] += gang.demand[position]
        state.shares.append(divide(state.tree, resource, state.pool[position], demand))
    state.accounts = open_accounts(state.tree, state.resources, state.pool, state.shares)
    for gang, leaf in leaves.items():
        gang.account = state.accounts[leaf]
        state.by_leaf.setdefault(gang.account, []).append(gang)
        if len(gang.members) > len(gang.candidates):
            gang.post()
