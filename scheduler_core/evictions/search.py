"""Finds the fewest and least harmful victims after which a step fits. If there are none, nobody is touched."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from scheduler_core.evictions.rights import Right
from scheduler_core.evictions.victims import Target, Targets, Victim
from scheduler_core.gangs import NO_NODE, Gang, Member, Step
from scheduler_core.ledger import obstacles, within_limits
from scheduler_core.nodes.room import UNSUITABLE
from scheduler_core.stance import NOMINATED
from scheduler_core.state import CycleState

# How often a search is repeated without victims that turned out to be off limits.
_RETRIES = 4
_STARTING_NODES = 16


class Search:
    def __init__(self, state: CycleState, targets: Targets, step: Step, right: Right) -> None:
        self._state, self._targets, self._step, self._right = state, targets, step, right
        self._profiles = list(dict.fromkeys(step.profiles))
        self._barred: set[tuple[Gang, Member | None]] = set()
        self._taken: list[Victim] = []

    def run(self) -> list[Victim] | None:
        """On success the victims stay removed, and the step fits."""
        leaves = self._right.leaves
        in_the_way = {obstacle.account for obstacle in obstacles(self._step.gang.account, self._step.ask)}
        if not leaves or not all(any(account in leaf.path for leaf in leaves) for account in in_the_way):
            return None
        self._usable = np.logical_or.reduce([profile.need.allowed for profile in self._profiles])
        if self._attempt(None):
            return self._taken
        nodes = list(self._by_node().items())
        for start in range(min(len(nodes), _STARTING_NODES)):
            if self._attempt(nodes[start:]):
                return self._taken
            if not self._barred:
                break
        return None

    def _attempt(self, nodes: Sequence[tuple[int, list[Target]]] | None) -> bool:
        self._barred = set()
        for _ in range(_RETRIES):
            self._taken = []
            with self._state.tentative() as transaction:
                if not (self._take_anywhere() if nodes is None else self._take_node_by_node(nodes)):
                    return False
                self._spare_the_unneeded()
                objections = self._right.objections(self._taken)
                if not objections:
                    transaction.commit()
                    return True
            self._barred.update((victim.gang, victim.target.member) for victim in objections)
        return False

    def _take_anywhere(self) -> bool:
        helpful = (target for target in self._right.targets(self._targets) if self._could_help(target))
        return any(self._state.fits_later(self._step) for _ in self._take(helpful))

    def _take_node_by_node(self, nodes: Sequence[tuple[int, list[Target]]]) -> bool:
        """Keeps a node's victims only as far as they make room there for one more of the step's pods."""
        for node, targets in nodes:
            left = iter(targets)
            while self._gain_on(node, left):
                if self._state.fits_later(self._step):
                    return True
        return False

    def _gain_on(self, node: int, targets: Iterator[Target]) -> bool:
        mark, before = len(self._taken), self._slots_on(node)
        with self._state.tentative() as transaction:
            for _ in self._take(targets):
                if self._slots_on(node) > before or self._state.fits_later(self._step):
                    transaction.commit()
                    return True
        del self._taken[mark:]
        return False

    def _slots_on(self, node: int) -> int:
        room = self._state.room
        return sum(
            min(int(room.ranking(profile.need, NOMINATED).slots[node]), len(self._step.members))
            for profile in self._profiles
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
                victim = Victim(target, [(m, m.stance, m.node) for m in members], self._right.cause, self._step)
                self._state.move(victim.gang, victim.removal)
                self._taken.append(victim)
                yield victim

    def _could_help(self, target: Target) -> bool:
        return (
            any(member.node != NO_NODE and self._usable[member.node] for member in target.members)
            or any(profile.peers for profile in self._profiles)
            or not within_limits(self._step.gang.account, self._step.ask)
        )

    def _by_node(self) -> dict[int, list[Target]]:
        """The nodes that the step may use, those with the least harmful target first."""
        by_node = defaultdict(list)
        for target in self._right.targets(self._targets):
            for node in dict.fromkeys(member.node for member in target.members):
                if node != NO_NODE and self._usable[node]:
                    by_node[node].append(target)
        return by_node

    def _spare_the_unneeded(self) -> None:
        needed, gone = [], set()
        for victim in reversed(self._taken):
            # The last one taken is what made it fit, and a pod cannot stay without its job's minimum.
            if needed and victim.gang not in gone:
                with self._state.tentative() as transaction:
                    self._state.move(victim.gang, victim.places)
                    if self._state.fits_later(self._step):
                        transaction.commit()
                        continue
            needed.append(victim)
            if victim.whole:
                gone.add(victim.gang)
        self._taken = needed[::-1]
