"""How much room each node has, and how well it suits a pod."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from scheduler_core.model.amounts import is_gpu, resource_label
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, TRIAL, Stance
from scheduler_core.nodes.pod_rules import PeerRules, Tally
from scheduler_core.nodes.rules import Mask, NodeRules, Numbers, Rule

# (position of the resource, amount), with no zeros.
Request = tuple[tuple[int, int], ...]

NOW, LATER, EMPTY = range(3)
UNSUITABLE = 2**63 - 1
_TAKES_FROM = {BOUND: (NOW, LATER), NOMINATED: (LATER,), LEAVING: (NOW,), TRIAL: (EMPTY,)}
_NO_POD_LIMIT = 2**31

# A cost holds, from its highest bits down: the pod's own preferences, an unwanted GPU, and the fit.
PREFERENCE_BITS = 33
FIT_BITS = 32
_FIT_STEPS = 2**22
_SCALE_BITS = 30
_RANKINGS_KEPT = 512
_RANKED_ONE_BY_ONE = 28
_ADDED_ONE_BY_ONE = 48
_CHANGES_KEPT = 20_000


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
    total: int  # Of the slots.
    seen: int  # How much of the room's log of changes it reflects,
    undone: list[int]  # but for these nodes, whose changes have since been undone.


@dataclass(slots=True, eq=False)
class Withholding:
    """Room that is made to look taken later."""

    nodes: Numbers
    amounts: Numbers  # A column for each of those.


class Room:
    """Its matrices have a column for each node, and a row for each resource and, last, for the count of pods."""

    def __init__(self, nodes: NodeRules, resources: Sequence[str], *, tightest: bool) -> None:
        self.nodes, self._resources, self._tightest = nodes, resources, tightest
        rows = [[node.allocatable.get(resource, 0) for node in nodes.nodes] for resource in resources]
        rows.append([_NO_POD_LIMIT if node.max_pods is None else node.max_pods for node in nodes.nodes])
        self.allocatable = np.array(rows, dtype=np.int64).reshape(len(rows), len(nodes.nodes))
        self.free = np.stack([self.allocatable] * 3)
        # Views of the same memory, whose single cells are much quicker to reach than through NumPy.
        self._cells = [[row.data for row in layer] for layer in self.free]
        self._taken_from = {stance: [self._cells[layer] for layer in layers] for stance, layers in _TAKES_FROM.items()}
        self._scales = [_scale(int(row.max(initial=0)), tightest) for row in self.allocatable]
        self._gpus = [position for position, resource in enumerate(resources) if is_gpu(resource)]
        self.leaving = 0
        self._changed: list[int] = []
        self._withheld: frozenset[Withholding] = frozenset()
        # In the order of `seen`. Each is only ever brought up to date while the same room is withheld.
        self._rankings: dict[tuple[Need, Stance, frozenset[Withholding]], Ranking] = {}

    def need(self, request: Request, rules: list[Rule], penalties: Numbers) -> Need:
        # The fit is added to this, or taken from it, and stays within its bits.
        cost = (penalties << PREFERENCE_BITS) + (1 << FIT_BITS - 1)
        if not any(position in self._gpus for position, _ in request):
            cost += self.allocatable[self._gpus].any(axis=0).astype(np.int64) << FIT_BITS
        return Need(request, rules, self.nodes.passing(rules), cost)

    def add(self, request: Request, tallies: Sequence[Tally], node: int, stance: Stance, pods: int) -> None:
        """Counts pods on one node, or takes them off if `pods` is negative."""
        for rows in self._taken_from[stance]:
            rows[-1][node] -= pods
            for position, amount in request:
                rows[position][node] -= amount * pods
        for tally in tallies:
            tally.add(node, stance, pods)
        if stance is LEAVING:
            self.leaving += pods
        self._changed.append(node)

    def add_many(self, request: Request, nodes: Sequence[int], stance: Stance, sign: int = 1) -> None:
        """Counts one pod for each of `nodes`, and in no tally."""
        if len(nodes) < _ADDED_ONE_BY_ONE:
            for node, same in groupby(nodes):
                self.add(request, (), node, stance, sign * len(list(same)))
            return
        where, pods = np.unique(nodes, return_counts=True)
        for position, amount in (*request, (-1, 1)):
            taken = sign * amount * pods
            for layer in _TAKES_FROM[stance]:
                self.free[layer, position][where] -= taken
        self.leaving += sign * len(nodes) * (stance is LEAVING)
        self._changed += where.tolist()

    def withhold(self, wanted: frozenset[Withholding]) -> None:
        """These, and no others."""
        for item in self._withheld ^ wanted:
            self.free[LATER][:, item.nodes] += item.amounts if item in self._withheld else -item.amounts
        self._withheld = wanted

    @property
    def mark(self) -> int:
        return len(self._changed)

    def forget_changes_since(self, mark: int) -> None:
        """Call it once they have all been undone. A ranking that never saw them has nothing to catch up on."""
        for ranking in reversed(self._rankings.values()):
            if ranking.seen <= mark:
                break
            ranking.undone += self._changed[mark : ranking.seen]
            ranking.seen = mark
        del self._changed[mark:]

    def has_room(self, request: Request, node: int, layer: int, pods: int = 1) -> bool:
        rows = self._cells[layer]
        for position, amount in request:
            if rows[position][node] < amount * pods:
                return False
        return bool(rows[-1][node] >= pods)

    def free_on(self, node: int, layer: int) -> list[int]:
        return [row[node] for row in self._cells[layer]]

    def slots_with(self, need: Need, pods: Iterable[tuple[int, Request]], sign: int) -> int:
        """How many such pods there would be room for later, were these gone from their nodes (1), or back (-1)."""
        free: dict[int, list[int]] = {}
        allowed = need.allowed.data
        for node, request in pods:
            if allowed[node]:
                amounts = free[node] = free.get(node) or self.free_on(node, LATER)
                amounts[-1] += sign
                for position, amount in request:
                    amounts[position] += sign * amount
        ranking = self.ranking(need, NOMINATED)
        slots, wanted = ranking.slots.data, (*need.request, (-1, 1))
        return ranking.total + sum(
            max(min([amounts[position] // amount for position, amount in wanted]), 0) - slots[node]
            for node, amounts in free.items()
        )

    @contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        """Whatever is counted meanwhile is taken back, but for the tallies."""
        mark, leaving, free = self.mark, self.leaving, self.free.copy()
        try:
            yield
        finally:
            self.leaving, self.free[:] = leaving, free
            self.forget_changes_since(mark)

    def forget_old_changes(self) -> None:
        """Keeps a room that lives for many cycles from growing."""
        # What is withheld is made anew in each cycle.
        for key in [(need, stance, withheld) for need, stance, withheld in self._rankings if withheld]:
            del self._rankings[key]
        if len(self._changed) > _CHANGES_KEPT:
            self._changed.clear()
            self._rankings.clear()

    def ranking(self, need: Need, stance: Stance) -> Ranking:
        # With no pod leaving, what is free later is free now.
        stance = NOMINATED if stance is BOUND and not self.leaving else stance
        key, rankings, changed = (need, stance, self._withheld), self._rankings, self._changed
        ranking = rankings.get(key)
        if ranking is None:
            slots, cost = self._rank(need, stance, None)
            ranking = rankings[key] = Ranking(slots, cost, int(slots.sum()), len(changed), [])
            if len(rankings) > _RANKINGS_KEPT:
                del rankings[next(iter(rankings))]
        elif ranking.seen < len(changed) or ranking.undone:
            self._catch_up(need, stance, ranking)
            rankings[key] = rankings.pop(key)
        return ranking

    def _catch_up(self, need: Need, stance: Stance, ranking: Ranking) -> None:
        # NumPy takes as long to start as Python does for a few nodes, and to gather as to do all nodes.
        if (len(self._changed) - ranking.seen + len(ranking.undone)) * 5 > len(self.nodes.nodes) + 500:
            ranking.slots, ranking.cost = self._rank(need, stance, None)
            ranking.total = int(ranking.slots.sum())
        elif len(nodes := {*ranking.undone, *self._changed[ranking.seen :]}) <= _RANKED_ONE_BY_ONE:
            self._rank_each(need, stance, ranking, nodes)
        else:
            where = np.fromiter(nodes, np.int64, len(nodes))
            slots, ranking.cost[where] = self._rank(need, stance, where)
            ranking.total += int((slots - ranking.slots[where]).sum())
            ranking.slots[where] = slots
        ranking.seen, ranking.undone = len(self._changed), []

    def costs(self, profile: Profile, stance: Stance) -> Numbers:
        """For one more pod: lower is better, and UNSUITABLE where it cannot go. The caller must not change it."""
        cost = self.ranking(profile.need, stance).cost
        if profile.peers is None:
            return cost
        if (ruled_out := profile.peers.few_nodes_ruled_out(stance)) is not None:
            if ruled_out:
                cost = cost.copy()
                cost[ruled_out] = UNSUITABLE
            return cost
        rules, penalties = list(profile.peers.hard_rules(stance)), list(profile.peers.penalties())
        if not (rules or penalties):
            return cost
        passing, cost = cost != UNSUITABLE, cost.copy()
        for rule in rules:
            passing &= rule.passes
        for penalty in penalties:
            cost += penalty << PREFERENCE_BITS
        np.putmask(cost, ~passing, UNSUITABLE)
        return cost

    def all_rules(self, profile: Profile, stance: Stance) -> Iterator[Rule]:
        yield from profile.need.rules
        free = self._usable(stance, None)
        # GPUs first: a node that lacks them usually lacks more, and they are what the reader must hear about.
        for position, amount in sorted(profile.need.request, key=lambda item: item[0] not in self._gpus):
            name = self._resources[position]
            label = name if name == "memory" else resource_label(name)
            yield Rule(f"with no {label}", self.allocatable[position] > 0)
            yield Rule(f"short of {label}", free[position] >= amount)
        yield Rule("at the pod limit", free[-1] >= 1)
        if profile.peers:
            yield from profile.peers.hard_rules(stance)

    @property
    def fills_nodes(self) -> bool:
        """Whether the best node stays the best until it is full."""
        return self._tightest

    def _usable(self, stance: Stance, where: Numbers | None) -> Numbers:
        layers = [self.free[layer] for layer in _TAKES_FROM[stance]]
        if where is not None:
            layers = [layer.take(where, axis=1) for layer in layers]
        return np.asarray(layers[0] if len(layers) == 1 else np.minimum(*layers))

    def _rank(self, need: Need, stance: Stance, where: Numbers | None) -> tuple[Numbers, Numbers]:
        free = self._usable(stance, where)
        slots = free[-1] * (need.allowed if where is None else need.allowed[where])
        cost = need.base_cost.copy() if where is None else need.base_cost[where]
        for position, amount in need.request:
            row, (shift, scale) = free[position], self._scales[position]
            np.minimum(slots, row // amount, out=slots)
            cost += (row >> shift if shift else row) * scale >> _SCALE_BITS
        full = slots <= 0
        np.putmask(slots, full, 0)
        np.putmask(cost, full, UNSUITABLE)
        return slots, cost

    def _rank_each(self, need: Need, stance: Stance, ranking: Ranking, nodes: Iterable[int]) -> None:
        """The same as `_rank`."""
        layers, scales = self._taken_from[stance], self._scales
        one, other = layers[0], layers[-1]
        all_slots, all_costs, allowed, base_cost = (
            ranking.slots.data,
            ranking.cost.data,
            need.allowed.data,
            need.base_cost.data,
        )
        for node in nodes:
            if allowed[node]:
                slots, cost = one[-1][node], base_cost[node]
                if one is not other and other[-1][node] < slots:
                    slots = other[-1][node]
                # Calls of `min` would take a third of the time.
                for position, amount in need.request:
                    free = one[position][node]
                    if one is not other and other[position][node] < free:
                        free = other[position][node]
                    if free < slots * amount:
                        slots = free // amount
                    shift, scale = scales[position]
                    cost += (free >> shift) * scale >> _SCALE_BITS
                if slots <= 0:
                    slots, cost = 0, UNSUITABLE
                ranking.total += slots - all_slots[node]
                all_slots[node], all_costs[node] = slots, cost


def _scale(largest: int, tightest: bool) -> tuple[int, int]:
    """A shift and a factor that measure room against the largest node, with every product within 64 bits."""
    shift = max(largest.bit_length() - _SCALE_BITS, 0)
    return shift, (1 if tightest else -1) * ((_FIT_STEPS << _SCALE_BITS) // max(largest >> shift, 1))
