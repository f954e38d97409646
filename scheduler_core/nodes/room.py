"""How much room each node has, and how well it suits a pod."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from scheduler_core.amounts import is_gpu, resource_label
from scheduler_core.nodes.peers import PeerRules, Tally
from scheduler_core.nodes.rules import Mask, NodeRules, Numbers, Rule
from scheduler_core.stance import BOUND, LEAVING, NOMINATED, TRIAL, Stance

# (position of the resource, amount), with no zeros.
Request = tuple[tuple[int, int], ...]

NOW, LATER, EMPTY = range(3)
UNSUITABLE = np.iinfo(np.int64).max
_TAKES_FROM = {BOUND: (NOW, LATER), NOMINATED: (LATER,), LEAVING: (NOW,), TRIAL: (EMPTY,)}
_NO_POD_LIMIT = 2**31

# A cost holds, from its highest bits down: the pod's own preferences, an unwanted GPU, and the fit.
PREFERENCE_BITS = 33
_GPU_BITS = 32
_FIT_STEPS = 2**22
_RANKINGS_KEPT = 512


@dataclass(eq=False)
class Need:
    """What the pods of one shape ask of a node by itself."""

    request: Request
    rules: list[Rule]
    allowed: Mask
    base_cost: Numbers


@dataclass(eq=False)
class Profile:
    """Pods with the same profile are interchangeable."""

    need: Need
    peers: PeerRules | None
    tallies: tuple[Tally, ...]


@dataclass(slots=True)
class Ranking:
    slots: Numbers  # How many such pods each node could take.
    cost: Numbers
    seen: int = 0  # How much of the room's log of changes it reflects.


class Room:
    def __init__(self, nodes: NodeRules, resources: Sequence[str], *, tightest: bool) -> None:
        self.nodes, self._resources, self._tightest = nodes, resources, tightest
        rows = [[node.allocatable.get(resource, 0) for node in nodes.nodes] for resource in resources]
        rows.append([_NO_POD_LIMIT if node.max_pods is None else node.max_pods for node in nodes.nodes])
        self.allocatable = np.array(rows, dtype=np.int64).reshape(len(rows), len(nodes.nodes))
        self.free = np.stack([self.allocatable] * 3)
        self._pods = len(resources)
        # Room left is measured against the largest node, in steps that keep the product within 64 bits.
        self._largest = [max(int(row.max(initial=0)), 1) for row in self.allocatable]
        self._gpus = [position for position, resource in enumerate(resources) if is_gpu(resource)]
        self._changed: list[int] = []
        self._cached_ranking = lru_cache(_RANKINGS_KEPT)(self._fresh_ranking)

    def need(self, request: Request, rules: list[Rule], penalties: Numbers) -> Need:
        cost = penalties << PREFERENCE_BITS
        if not any(position in self._gpus for position, _ in request):
            cost += self.allocatable[self._gpus].any(axis=0).astype(np.int64) << _GPU_BITS
        return Need(request, rules, self.nodes.passing(rules), cost)

    def occupy(self, request: Request, nodes: Sequence[int], stance: Stance) -> None:
        """Counts many pods at once, before any ranking is made."""
        pods = np.bincount(nodes, minlength=len(self.nodes.nodes))
        for layer in _TAKES_FROM[stance]:
            for position, amount in (*request, (self._pods, 1)):
                self.free[layer, position] -= amount * pods

    def add(self, request: Request, tallies: Sequence[Tally], node: int, stance: Stance, pods: int) -> None:
        """Counts pods on one node, or takes them off if `pods` is negative."""
        free = self.free
        for layer in _TAKES_FROM[stance]:
            free[layer, self._pods, node] -= pods
            for position, amount in request:
                free[layer, position, node] -= amount * pods
        for tally in tallies:
            tally.add(node, stance, pods)
        self._changed.append(node)

    def has_room(self, request: Request, node: int, layer: int) -> bool:
        free = self.free[layer, :, node].tolist()
        return free[self._pods] >= 1 and all(free[position] >= amount for position, amount in request)

    def ranking(self, need: Need, stance: Stance) -> Ranking:
        ranking = self._cached_ranking(need, stance)
        behind = len(self._changed) - ranking.seen
        if behind:
            few = behind * 8 < len(self.nodes.nodes)
            where = np.array(self._changed[ranking.seen :]) if few else slice(None)
            ranking.slots[where], ranking.cost[where] = self._rank(need, stance, where)
            ranking.seen = len(self._changed)
        return ranking

    def costs(self, profile: Profile, stance: Stance) -> Numbers:
        """For one more pod: lower is better, and UNSUITABLE where it cannot go. The caller must not change it."""
        cost = self.ranking(profile.need, stance).cost
        if profile.peers is None:
            return cost
        passing = cost != UNSUITABLE
        for rule in profile.peers.hard_rules(stance):
            passing &= rule.passes
        for penalty in profile.peers.penalties():
            cost = cost + (penalty << PREFERENCE_BITS)
        return np.where(passing, cost, UNSUITABLE)

    def all_rules(self, profile: Profile, stance: Stance) -> Iterator[Rule]:
        yield from profile.need.rules
        free = self._usable(stance, slice(None))
        # GPUs first: a node that lacks them usually lacks more, and they are what the reader must hear about.
        for position, amount in sorted(profile.need.request, key=lambda item: item[0] not in self._gpus):
            name = self._resources[position]
            label = name if name == "memory" else resource_label(name)
            yield Rule(f"with no {label}", self.allocatable[position] > 0)
            yield Rule(f"short of {label}", free[position] >= amount)
        yield Rule("at the pod limit", free[self._pods] >= 1)
        if profile.peers:
            yield from profile.peers.hard_rules(stance)

    @property
    def fills_nodes(self) -> bool:
        """Whether the best node stays the best until it is full."""
        return self._tightest

    def _usable(self, stance: Stance, where: Numbers | slice) -> Numbers:
        if stance is BOUND:
            return np.minimum(self.free[NOW][:, where], self.free[LATER][:, where])
        return np.asarray(self.free[EMPTY if stance is TRIAL else LATER][:, where])

    def _fresh_ranking(self, need: Need, stance: Stance) -> Ranking:
        return Ranking(*self._rank(need, stance, slice(None)), seen=len(self._changed))

    def _rank(self, need: Need, stance: Stance, where: Numbers | slice) -> tuple[Numbers, Numbers]:
        free = self._usable(stance, where)
        slots, cost = free[self._pods] * need.allowed[where], need.base_cost[where]
        for position, amount in need.request:
            slots = np.minimum(slots, free[position] // amount)
            step = self._largest[position] // 2**40 + 1
            left = free[position] // step * _FIT_STEPS // (self._largest[position] // step)
            cost = cost + (left if self._tightest else _FIT_STEPS - left)
        return np.maximum(slots, 0), np.where(slots > 0, cost, UNSUITABLE)
