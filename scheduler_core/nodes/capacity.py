"""How much room each node has, and how well it suits a pod."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import groupby
from operator import or_, sub
from typing import NewType

import numpy as np

from scheduler_core.devices.demand import Demand
from scheduler_core.model.amounts import MILLI, resource_label
from scheduler_core.model.node_pools import Columns
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, TRIAL, PodState
from scheduler_core.nodes.counters import PodCounter
from scheduler_core.nodes.devices import DeviceRoom, DeviceUse
from scheduler_core.nodes.domains import Level
from scheduler_core.nodes.pod_rules import PodRules
from scheduler_core.nodes.rules import Mask, NodeRules, Numbers, Rule

# What a pod takes from its node, as (position of the resource, amount) with no zeros.
NodeRequest = NewType("NodeRequest", tuple[tuple[int, int], ...])

# Free room is kept three times: as it is now, once the leaving pods have gone, and on empty nodes.
NOW, LATER, EMPTY = range(3)
UNSUITABLE = 2**63 - 1
_TAKES_FROM = {BOUND: (NOW, LATER), NOMINATED: (LATER,), LEAVING: (NOW,), TRIAL: (EMPTY,)}
_NO_POD_LIMIT = 2**31

# A cost holds, from its highest bits down: the pod's own preferences, an unwanted GPU, and the fit.
PREFERENCE_BITS = 33
FIT_BITS = 32
_FIT_STEPS = 2**22
_ACCELERATOR_STEPS = 2**28  # One accelerator outweighs all other resources, so that whole nodes stay free.
_WHOLE_RACK, _RACK_STEPS = 2**30, 2**24  # The second outweighs all resources but an accelerator.
_SCALE_BITS = 30
_RANKINGS_KEPT = 512
_RANKED_ONE_BY_ONE = 28
_ADDED_ONE_BY_ONE = 24
_CHANGES_KEPT = 20_000


@dataclass(eq=False)
class NodeNeeds:
    """What the pods of one shape ask of a node by itself."""

    request: NodeRequest
    rules: list[Rule]
    allowed: Mask
    base_cost: Numbers
    devices: Demand | None = None

    @property
    def is_wide(self) -> bool:
        """Then its nodes' slots are not independent, so their sum is only an upper bound."""
        return self.devices is not None and self.devices.is_wide


@dataclass(eq=False)
class Profile:
    """Pods with the same profile are interchangeable."""

    needs: NodeNeeds
    pod_rules: PodRules | None
    counters: tuple[PodCounter, ...]

    @cached_property
    def has_preferences(self) -> bool:
        liking = self.needs.base_cost[self.needs.allowed] >> PREFERENCE_BITS
        return bool((liking != liking[:1]).any() or (self.pod_rules and any(True for _ in self.pod_rules.penalties())))


@dataclass(slots=True)
class Ranking:
    """How each node suits one kind of pod. It is brought up to date from the log of changed nodes when it is read."""

    slots: Numbers  # How many such pods each node could take.
    cost: Numbers
    total: int  # Of the slots.
    seen: int  # How much of that log it reflects.
    undone: list[int]  # Nodes whose changes it saw before they were undone and left the log.
    wide_version: int = 0


@dataclass(slots=True, eq=False)
class ReservedRoom:
    """Room that a reservation keeps. While it is withheld, it looks taken later."""

    nodes: Numbers
    amounts: Numbers  # A column for each of those.
    devices: dict[int, int] = field(default_factory=dict)  # A view of them, by node.
    _cells: Numbers | None = None

    def cells(self, nodes: int) -> Numbers:
        """Where each amount is in a flattened matrix of so many nodes. NumPy reaches those much sooner."""
        if self._cells is None:
            self._cells = np.arange(len(self.amounts))[:, None] * nodes + self.nodes
        return self._cells


class NodeCapacity:
    """Its matrices have a column for each node, and a row for each resource and, last, for the count of pods."""

    def __init__(
        self,
        nodes: NodeRules,
        columns: Columns,
        pool_at: Sequence[int],
        racks: Level | None,
        devices: DeviceRoom | None = None,
        *,
        tightest: bool,
    ) -> None:
        """Pods fill the `racks` that are in use first."""
        self.racks, self.devices = racks, devices
        resources = columns.resources
        self.nodes, self._resources, self.pool_at = nodes, resources, np.array(pool_at, dtype=np.int64)
        self._pools = [np.flatnonzero(self.pool_at == pool) for pool in range(len(columns.pools))]
        self.tightest = tightest  # If so, the best node for a pod stays the best until it is full.
        rows = [[node.allocatable.get(resource, 0) for node in nodes.nodes] for resource in resources]
        rows.append([_NO_POD_LIMIT if node.max_pods is None else node.max_pods for node in nodes.nodes])
        self.allocatable = np.array(rows, dtype=np.int64).reshape(len(rows), len(nodes.nodes))
        self._unoffered = self.allocatable[:-1] * ~nodes.pooled
        self.total = self._by_column(self.allocatable[:-1])
        self._offered = self._by_column(self.allocatable[:-1] * nodes.pooled)
        self._recounted = self._count_shared_devices(devices) if devices and devices.inventory.shared else []
        self.free = np.stack([self.allocatable] * 3)
        self._later = self.free[LATER].reshape(-1)
        # Views of the same memory, whose single cells are much quicker to reach than through NumPy.
        self._cells = [[row.data for row in layer] for layer in self.free]
        self._taken_from = {state: [self._cells[layer] for layer in layers] for state, layers in _TAKES_FROM.items()}
        self._gpus = [position for position in range(len(resources)) if position in columns.accelerators]
        self._scales = [
            _scale(int(row.max(initial=0)), _ACCELERATOR_STEPS if position in self._gpus else _FIT_STEPS, tightest)
            for position, row in enumerate(self.allocatable)
        ]
        self.leaving = 0
        self._changed: list[int] = []
        self._withheld: frozenset[ReservedRoom] = frozenset()
        # In the order of `seen`. Withholding is not logged, so each set of withheld room has rankings of its own.
        self._rankings: dict[tuple[NodeNeeds, PodState, frozenset[ReservedRoom]], Ranking] = {}

    def _count_shared_devices(self, devices: DeviceRoom) -> list[int]:
        """Each counts on every node that reaches it, but once in a sum. Gives what `_by_column` counts too often."""
        inventory, everyone = devices.inventory, np.arange(len(self.nodes.nodes))
        for resource, usable in inventory.usable_by_class().items():
            if resource in self._resources and usable & inventory.shared:
                row, views = self._resources.index(resource), inventory.views(usable & inventory.shared)
                self.allocatable[row] += [view.bit_count() * MILLI for view in views]
                for pool, nodes in enumerate([*self._pools, everyone]):
                    column = pool * len(self._resources) + row
                    for figures, own in ((self.total, nodes), (self._offered, nodes[self.nodes.pooled[nodes]])):
                        figures[column] += reduce(or_, map(views.__getitem__, own.tolist()), 0).bit_count() * MILLI
        self._unoffered = self.allocatable[:-1] * ~self.nodes.pooled
        return list(map(sub, self._by_column(self.allocatable[:-1] * self.nodes.pooled), self._offered))

    def needs(self, request: NodeRequest, rules: list[Rule], penalties: Numbers) -> NodeNeeds:
        # The fit is added to this, or taken from it, and stays within its bits.
        cost = (penalties << PREFERENCE_BITS) + (1 << FIT_BITS - 1)
        if not any(position in self._gpus for position, _ in request):
            cost += self.allocatable[self._gpus].any(axis=0).astype(np.int64) << FIT_BITS
        demand = request.demand if isinstance(request, DeviceUse) else None
        if demand and self.devices:
            rules = [*rules, *self.devices.hard_rules(demand)]
        return NodeNeeds(request, rules, self.nodes.passing(rules), cost, demand)

    def add(self, request: NodeRequest, counters: Sequence[PodCounter], node: int, state: PodState, pods: int) -> None:
        """Counts pods on one node, or takes them off if `pods` is negative."""
        for rows in self._taken_from[state]:
            rows[-1][node] -= pods
            for position, amount in request:
                rows[position][node] -= amount * pods
        for counter in counters:
            counter.add(node, state, pods)
        if state is LEAVING:
            self.leaving += pods
        if self.devices and isinstance(request, DeviceUse):
            self.devices.add(request, node, state, pods)
        self._changed.append(node)

    def note_changes(self, nodes: Iterable[int]) -> None:
        self._changed += nodes

    @property
    def is_any_leaving(self) -> bool:
        """If not, what is free later is free now."""
        return bool(self.leaving or (self.devices and self.devices.leaving))

    def add_many(self, request: NodeRequest, nodes: Sequence[int], state: PodState, sign: int = 1) -> None:
        """Counts `sign` pods on each of `nodes`, and in no PodCounter."""
        if len(nodes) == 1:
            self.add(request, (), nodes[0], state, sign)
            return
        if isinstance(request, DeviceUse):
            for node, same in groupby(nodes):
                self.add(request, (), node, state, sign * len(list(same)))
            return
        where = np.array(nodes) if len(nodes) >= _ADDED_ONE_BY_ONE else None
        for position, amount in (*request, (-1, 1)):
            taken = sign * amount
            for layer in _TAKES_FROM[state]:
                if where is not None:
                    np.subtract.at(self.free[layer, position], where, taken)
                    continue
                row = self._cells[layer][position]
                for node in nodes:
                    row[node] -= taken
        self.leaving += sign * len(nodes) * (state is LEAVING)
        self._changed += set(nodes)

    def withhold(self, wanted: frozenset[ReservedRoom]) -> None:
        """From now on these are withheld, and no others."""
        for item in self._withheld ^ wanted:
            self._later[item.cells(len(self.nodes.nodes))] += item.amounts if item in self._withheld else -item.amounts
        self._withheld = wanted
        if self.devices:
            self.devices.withhold(devices_kept_by(wanted))

    @property
    def mark(self) -> int:
        """The place in the log of changed nodes, for `forget_changes_since`."""
        return len(self._changed)

    def forget_changes_since(self, mark: int) -> None:
        """Shortens the log once these changes have been undone, so that rankings need not catch up on them."""
        if self.devices and self.devices.has_pins:
            return  # A pod that is put back may be pinned to other devices than it had.
        for ranking in reversed(self._rankings.values()):
            if ranking.seen <= mark:
                break
            ranking.undone += self._changed[mark : ranking.seen]
            ranking.seen = mark
        del self._changed[mark:]

    def has_room(self, request: NodeRequest, node: int, layer: int, pods: int = 1) -> bool:
        rows = self._cells[layer]
        for position, amount in request:
            if rows[position][node] < amount * pods:
                return False
        if (
            self.devices
            and isinstance(request, DeviceUse)
            and not self.devices.has_room(request, node, pods, now=layer == NOW)
        ):
            return False
        return bool(rows[-1][node] >= pods)

    def free_on(self, node: int, layer: int) -> list[int]:
        return [row[node] for row in self._cells[layer]]

    def slots_without(self, needs: NodeNeeds, pods: Iterable[tuple[int, NodeRequest]]) -> int:
        """How many such pods there would be room for later, were these gone from their nodes."""
        if needs.is_wide:
            return _NO_POD_LIMIT  # It is an upper bound, and a device that one node frees may serve any other.
        free: dict[int, list[int]] = {}
        for node, request in (pod for pod in pods if needs.allowed[pod[0]]):
            amounts = free[node] = free.get(node) or self.free_on(node, LATER)
            for position, amount in (*request, (-1, 1)):
                amounts[position] += amount
        ranking, wanted = self.ranking(needs, NOMINATED), (*needs.request, (-1, 1))
        after = (max(min([amounts[position] // amount for position, amount in wanted]), 0) for amounts in free.values())
        return ranking.total + sum(after) - sum(map(ranking.slots.data.__getitem__, free))

    def saved(self) -> Callable[[], None]:
        """Gives a function that restores the free room of all nodes, which beats undoing thousands of changes."""
        leaving, free = self.leaving, self.free.copy()
        restore_devices = self.devices.saved() if self.devices else None

        def restore() -> None:
            self.leaving, self.free[:] = leaving, free
            if restore_devices:
                restore_devices()
                self._changed += range(len(self.nodes.nodes)) if self.devices and self.devices.has_pins else ()

        return restore

    def take_over(self, old: "NodeCapacity") -> None:
        """Counts the pods that its predecessor had, for nodes of the same names."""
        self.free -= old.allocatable - old.free
        self.leaving = old.leaving
        if self.devices and old.devices:
            self.devices.take_over_pods(old.devices)

    def offered_or_held(self) -> list[int]:
        """By column, summed over the nodes: what each offers to the pool, or what stays on it if that is more."""
        free = self.free[LATER, :-1]
        if not (free < self._unoffered).any():
            return self._offered
        found = self._by_column(self.allocatable[:-1] - np.minimum(free, self._unoffered))
        return list(map(sub, found, self._recounted)) if self._recounted else found

    def _by_column(self, rows: Numbers) -> list[int]:
        return [amount for nodes in self._pools for amount in _sums(rows[:, nodes])] + _sums(rows)

    def forget_old_changes(self) -> None:
        """Call it between cycles, or the log and the rankings would grow without end."""
        # Reserved room is made anew in each cycle, so its rankings are never read again.
        for key in [(needs, state, withheld) for needs, state, withheld in self._rankings if withheld]:
            del self._rankings[key]
        if self.devices:
            self.devices.forget_old_loads()
        if len(self._changed) > _CHANGES_KEPT:
            self._changed.clear()
            self._rankings.clear()

    def ranking(self, needs: NodeNeeds, state: PodState) -> Ranking:
        # With no pod leaving, what is free later is free now.
        if state is BOUND and not (self.leaving or (self.devices and (self.devices.leaving or needs.is_wide))):
            state = NOMINATED
        key, rankings, changed = (needs, state, self._withheld), self._rankings, self._changed
        ranking, version = rankings.get(key), self.devices.wide_version if self.devices and needs.is_wide else 0
        if ranking is None or ranking.wide_version != version:
            slots, cost = self._rank(needs, state, None)
            rankings.pop(key, None)
            ranking = rankings[key] = Ranking(slots, cost, int(slots.sum()), len(changed), [], version)
            if len(rankings) > _RANKINGS_KEPT:
                del rankings[next(iter(rankings))]
        elif ranking.seen < len(changed) or ranking.undone:
            self._catch_up(needs, state, ranking)
            rankings[key] = rankings.pop(key)
        return ranking

    def _catch_up(self, needs: NodeNeeds, state: PodState, ranking: Ranking) -> None:
        # Python is quicker for a few nodes, and ranking all nodes is quicker than picking out many.
        if (len(self._changed) - ranking.seen + len(ranking.undone)) * 5 > len(self.nodes.nodes) + 500:
            ranking.slots, ranking.cost = self._rank(needs, state, None)
            ranking.total = int(ranking.slots.sum())
        elif len(nodes := {*ranking.undone, *self._changed[ranking.seen :]}) <= _RANKED_ONE_BY_ONE:
            self._rank_each(needs, state, ranking, nodes)
        else:
            where = np.fromiter(nodes, np.int64, len(nodes))
            slots, ranking.cost[where] = self._rank(needs, state, where)
            ranking.total += int((slots - ranking.slots[where]).sum())
            ranking.slots[where] = slots
        ranking.seen, ranking.undone = len(self._changed), []

    def costs(self, profile: Profile, state: PodState) -> Numbers:
        """For one more pod: lower is better, and UNSUITABLE where it cannot go. The caller must not change it."""
        cost = self.ranking(profile.needs, state).cost
        if profile.pod_rules is None:
            return cost
        rules, penalties = list(profile.pod_rules.hard_rules(state)), list(profile.pod_rules.penalties())
        if not (rules or penalties):
            return cost
        passing, cost = cost != UNSUITABLE, cost.copy()
        for rule in rules:
            passing &= rule.passes
        for penalty in penalties:
            cost += penalty << PREFERENCE_BITS
        np.putmask(cost, ~passing, UNSUITABLE)
        return cost

    def rack_costs(self, needs: NodeNeeds, state: PodState) -> Numbers | int:
        """To add to `costs`: most for a rack that is still whole, and else a little for the room that it has left."""
        if self.racks is None or state is TRIAL:
            return 0
        room, most = (self.racks.sums(self.ranking(needs, own).slots) for own in (state, TRIAL))
        cost = (room == most) * _WHOLE_RACK + (room / max(room.max(), 1) * _RACK_STEPS).astype(np.int64)
        cost[-1] = 0
        return np.asarray(cost[self.racks.topology.domains])

    def all_rules(self, profile: Profile, state: PodState) -> Iterator[Rule]:
        yield from profile.needs.rules
        if self.devices and profile.needs.devices:
            yield from self.devices.room_rules(profile.needs.devices, state)
        free = self._usable(state, None)
        # GPUs first: a node that lacks them usually lacks more, and they are what the reader must hear about.
        for position, amount in sorted(profile.needs.request, key=lambda item: item[0] not in self._gpus):
            name = self._resources[position]
            label = name if name == "memory" else resource_label(name)
            yield Rule(f"with no {label}", self.allocatable[position] > 0)
            yield Rule(f"short of {label}", free[position] >= amount)
        yield Rule("at the pod limit", free[-1] >= 1)
        if profile.pod_rules:
            yield from profile.pod_rules.hard_rules(state)

    def _usable(self, state: PodState, where: Numbers | None) -> Numbers:
        layers = [self.free[layer] for layer in _TAKES_FROM[state]]
        if where is not None:
            layers = [layer.take(where, axis=1) for layer in layers]
        return np.asarray(layers[0] if len(layers) == 1 else np.minimum(*layers))

    def _rank(self, needs: NodeNeeds, state: PodState, where: Numbers | None) -> tuple[Numbers, Numbers]:
        free = self._usable(state, where)
        slots = free[-1] * (needs.allowed if where is None else needs.allowed[where])
        cost = needs.base_cost.copy() if where is None else needs.base_cost[where]
        for position, amount in needs.request:
            row, (shift, scale) = free[position], self._scales[position]
            np.minimum(slots, row // amount, out=slots)
            cost += (row >> shift if shift else row) * scale >> _SCALE_BITS
        if self.devices and (demand := needs.devices):
            (open_,), on = (slots > 0).nonzero(), self.devices.slots
            nodes = (open_ if where is None else where[open_]).tolist()
            slots[open_] = np.minimum(slots[open_], [on(demand, node, state) for node in nodes])
        full = slots <= 0
        np.putmask(slots, full, 0)
        np.putmask(cost, full, UNSUITABLE)
        return slots, cost

    def _rank_each(self, needs: NodeNeeds, state: PodState, ranking: Ranking, nodes: Iterable[int]) -> None:
        """The same as `_rank`, without the cost of starting NumPy. docs/performance.md says what that saves."""
        layers, scales = self._taken_from[state], self._scales
        one, other, demand = layers[0], layers[-1], needs.devices
        all_slots, all_costs, allowed, base_cost = (
            ranking.slots.data,
            ranking.cost.data,
            needs.allowed.data,
            needs.base_cost.data,
        )
        for node in nodes:
            if allowed[node]:
                slots, cost = one[-1][node], base_cost[node]
                if one is not other and other[-1][node] < slots:
                    slots = other[-1][node]
                # Calls of `min` would take a third of the time.
                for position, amount in needs.request:
                    free = one[position][node]
                    if one is not other and other[position][node] < free:
                        free = other[position][node]
                    if free < slots * amount:
                        slots = free // amount
                    shift, scale = scales[position]
                    cost += (free >> shift) * scale >> _SCALE_BITS
                if demand and slots > 0 and self.devices:
                    slots = min(slots, self.devices.slots(demand, node, state))
                if slots <= 0:
                    slots, cost = 0, UNSUITABLE
                ranking.total += slots - all_slots[node]
                all_slots[node], all_costs[node] = slots, cost


def devices_kept_by(rooms: Iterable[ReservedRoom]) -> dict[int, int]:
    """A node serves one reservation at a time."""
    return {node: view for room in rooms for node, view in room.devices.items()}


def _scale(largest: int, steps: int, tightest: bool) -> tuple[int, int]:
    """A shift and a factor that measure room against the largest node, with every product within 64 bits."""
    shift = max(largest.bit_length() - _SCALE_BITS, 0)
    return shift, (1 if tightest else -1) * ((steps << _SCALE_BITS) // max(largest >> shift, 1))


def _sums(rows: Numbers) -> list[int]:
    return [sum(row) for row in rows.tolist()]  # In Python, as the bytes of thousands of nodes can exceed 64 bits.
