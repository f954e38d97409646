"""Finds the fewest and least harmful victims after which a step fits. If there are none, nobody is touched."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from scheduler_core.cache.gang import NO_NODE, Gang, Member, Step
from scheduler_core.cycle.evictions.policy import Right
from scheduler_core.cycle.evictions.targets import Target, Targets, Victim
from scheduler_core.cycle.state import CycleState
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.nodes.capacity import LATER, UNSUITABLE
from scheduler_core.queues.accounts import obstacles

# Bounds that only a large cluster reaches. Victims in a row that free no slot, before the search turns to single nodes:
_FRUITLESS_VICTIMS = 32
# Nodes that look promising and yield nothing, before it gives up:
_FRUITLESS_NODES = 64
_STARTING_NODES = 8
# Targets looked at, from which on a search is costly:
_COSTLY = 1000


class Search:
    def __init__(self, state: CycleState, targets: Targets, step: Step, right: Right) -> None:
        self._state, self._targets, self._step, self._right = state, targets, step, right
        self._barred: set[tuple[Gang, Member | None]] = set()
        self._taken: list[Victim] = []
        self._looked_at = 0
        self.passed = 0  # How far into the right's targets it has come.

    @property
    def was_costly(self) -> bool:
        return self._looked_at > _COSTLY

    def run(self) -> list[Victim] | None:
        """On success the victims stay removed, and the step fits."""
        state, step = self._state, self._step
        in_the_way = {obstacle.account for obstacle in obstacles(step.gang.account, step.ask)} or {state.root}
        if not all(map(self._right.reaches_below, in_the_way)) or self._is_hopeless():
            return None
        self._usable = np.logical_or.reduce([profile.need.allowed for profile, _ in step.runs]).data
        self._has_peers = any(profile.peers for profile, _ in step.runs)
        self._candidates = self._right.targets(self._targets)
        if self._attempt(None):
            return self._taken
        for start in range(_STARTING_NODES):
            if self._attempt(start):
                return self._taken
            if not self._barred or self.was_costly:
                break
        return None

    def _is_hopeless(self) -> bool:
        """Whether the nodes would be short even if all went that the right extends to."""
        if (gangs := self._right.few_jobs()) is None:
            return False
        members = (member for gang in gangs for member in gang.members if member.stance in (BOUND, NOMINATED))
        freed = [(member.node, member.request) for member in members if member.node != NO_NODE]
        return any(self._state.room.slots_with(profile.need, freed, 1) < count for profile, count in self._step.runs)

    def _attempt(self, first_node: int | None) -> bool:
        self._barred = set()
        for _ in range(self._right.retries):
            self._taken = []
            with self._state.tentative() as transaction:
                if not (self._take_anywhere() if first_node is None else self._take_node_by_node(first_node)):
                    return False
                self._spare_the_unneeded()
                objections = self._right.objections(self._taken)
                if not objections:
                    transaction.commit()
                    return True
            self._barred.update((victim.gang, victim.target.member) for victim in objections)
        return False

    def _in_order(self, is_wanted: Callable[[Target], bool] | None = None) -> Iterator[Target]:
        extends_to, counted = self._right.extends_to, 0
        for place, target in enumerate(self._candidates, 1):
            if (is_wanted is None or is_wanted(target)) and extends_to(target.gang):
                self._pass(place - counted, place)
                counted = place
                yield target
        self._pass(len(self._candidates) - counted, len(self._candidates))

    def _pass(self, targets: int, place: int) -> None:
        self._looked_at += targets
        self.passed = max(self.passed, place)

    def _take_anywhere(self) -> bool:
        fruitless, slots = 0, self._slots()
        self._any_node_helps = self._lacks_more_than_room()
        for _ in self._take(self._in_order(self._could_help)):
            if self._state.fits_later(self._step):
                return True
            self._any_node_helps = self._lacks_more_than_room()
            slots, before = self._slots(), slots
            fruitless = 0 if slots > before or slots == len(self._step.members) else fruitless + 1
            if fruitless > _FRUITLESS_VICTIMS:
                break
        return False

    def _take_node_by_node(self, first: int) -> bool:
        """Keeps a node's victims only as far as they make room there for one more of the step's pods."""
        fruitless = 0
        for node, targets in islice(self._promising_nodes(), first, None):
            mark, left = len(self._taken), iter(targets)
            while self._gain_on(node, left):
                if self._state.fits_later(self._step):
                    return True
            fruitless += len(self._taken) == mark
            if fruitless > _FRUITLESS_NODES:
                break
        return False

    def _promising_nodes(self) -> Iterator[tuple[int, list[Target]]]:
        """Those where a pod would fit if all targets went, with the least harmful target first."""
        seen = {NO_NODE}
        for target in self._in_order():
            for node in sorted({member.node for member in target.members} - seen):
                seen.add(node)
                if self._usable[node]:
                    targets = [other for other in self._targets.on_node(node) if self._right.extends_to(other.gang)]
                    if self._could_clear(node, targets):
                        yield node, targets

    def _could_clear(self, node: int, targets: Iterable[Target]) -> bool:
        free = self._state.room.free_on(node, LATER)
        for member in {member for target in targets for member in target.members if member.node == node}:
            for resource, amount in member.request:
                free[resource] += amount
        requests = (profile.need.request for profile, _ in self._step.runs)
        return any(all(free[resource] >= amount for resource, amount in request) for request in requests)

    def _gain_on(self, node: int, targets: Iterator[Target]) -> bool:
        mark, before = len(self._taken), self._slots_on(node)
        with self._state.tentative() as transaction:
            for _ in self._take(targets):
                if self._slots_on(node) > before or self._state.fits_later(self._step):
                    transaction.commit()
                    return True
        del self._taken[mark:]
        return False

    def _slots(self) -> int:
        ranking = self._state.room.ranking
        return sum(min(ranking(profile.need, NOMINATED).total, count) for profile, count in self._step.runs)

    def _slots_on(self, node: int) -> int:
        room = self._state.room
        return sum(
            min(int(room.ranking(profile.need, NOMINATED).slots[node]), count)
            for profile, count in self._step.runs
            if room.costs(profile, NOMINATED)[node] != UNSUITABLE
        )

    def _take(self, targets: Iterable[Target]) -> Iterator[Victim]:
        for target in targets:
            members = target.members
            if (
                members
                and (target.gang, target.member) not in self._barred
                and self._right.covers(target, members)
                and self._targets.may_take(target, members, self._taken)
            ):
                victim = Victim(target, members, self._right.cause, self._step)
                self._state.move(victim.gang, victim.removal)
                self._taken.append(victim)
                self._looked_at += len(members)
                yield victim

    def _could_help(self, target: Target) -> bool:
        """A search may pass thousands that cannot, so this is kept short."""
        usable = self._usable
        if member := target.member:
            is_useful = self._any_node_helps or (member.node != NO_NODE and usable[member.node])
            return is_useful and target.gang.is_surplus(member)
        if self._any_node_helps:
            return True
        return any(map(usable.__getitem__, target.nodes)) and any(
            member.node != NO_NODE and usable[member.node] for member in target.members
        )

    def _lacks_more_than_room(self) -> bool:
        return self._has_peers or bool(obstacles(self._step.gang.account, self._step.ask))

    def _plainly_needs(self, victim: Victim) -> bool:
        """Whether one pod's return would leave the step short of room. It is far cheaper than trying."""
        (member, _, node), *others = victim.places
        if others or node == NO_NODE:
            return False
        room = self._state.room
        return any(
            room.slots_with(profile.need, [(node, member.request)], -1) < count for profile, count in self._step.runs
        )

    def _spare_the_unneeded(self) -> None:
        needed: list[Victim] = []
        gone = set()
        for victim in reversed(self._taken):
            # The last one taken is what made it fit, and a pod cannot stay without its job's minimum.
            if needed and victim.gang not in gone and not self._plainly_needs(victim):
                self._state.move(victim.gang, victim.places)
                if self._state.fits_later(self._step):
                    continue
                self._state.move(victim.gang, victim.removal)
            needed.append(victim)
            if victim.whole:
                gone.add(victim.gang)
        self._taken = needed[::-1]
