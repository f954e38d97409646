"""Whom a step may take room from: other leaves that borrow (reclaim), or lower priorities in its own (preemption)."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from scheduler_core.evictions.victims import Cause, Target, Targets, Victim
from scheduler_core.gangs import Member, Step, pod_order
from scheduler_core.ledger import Account, levels_within_deserved
from scheduler_core.stance import WAITING
from scheduler_core.state import CycleState


class Right(Protocol):
    cause: Cause

    @property
    def leaves(self) -> Sequence[Account]:
        """Where its victims could come from."""

    def targets(self, source: Targets) -> Iterator[Target]:
        """Least harm first. It may skip what has become pointless through removals on the way."""

    def covers(self, target: Target, members: Sequence[Member]) -> bool:
        """Asked just before each removal."""

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        """Asked once they are all removed: those that must stay after all."""


class Reclaim:
    cause: Cause = "reclaimed"

    def __init__(self, state: CycleState, step: Step) -> None:
        self._state, leaf, ask = state, step.gang.account, step.ask
        self._resources = ask.resources
        # For each leaf that borrows: its queues up to, but not including, the ancestor that it shares with the step.
        self._paths: dict[Account, tuple[Account, ...]] = {}
        for level in range(levels_within_deserved(leaf, ask)):
            own, common = leaf.path[level : level + 2]
            stack = [child for child in common.children if child is not own]
            while stack:
                account = stack.pop()
                if account.branch.spec.reclaimable and _borrows(account, self._resources):
                    stack += account.children
                    if not account.children:
                        self._paths[account] = account.path[: -len(common.path)]

    @property
    def leaves(self) -> Sequence[Account]:
        return list(self._paths)

    def targets(self, source: Targets) -> Iterator[Target]:
        def while_borrowing(leaf: Account) -> Iterator[Target]:
            for target in source.of(leaf):
                if not _borrows(leaf, self._resources):
                    return
                yield target

        return heapq.merge(*map(while_borrowing, self._paths), key=lambda target: target.harm)

    def covers(self, target: Target, members: Sequence[Member]) -> bool:
        contested = self._resources & _held_by(target, members)
        return all(_borrows(account, contested) for account in self._paths[target.gang.account])

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        """A victim that could come back entitled would take its room back, and so on for ever."""
        gone = {victim.gang for victim in victims if victim.whole}
        return [
            victim
            for victim in victims
            if (victim.whole or victim.gang not in gone) and self._returns_entitled(victim, victims)
        ]

    def _returns_entitled(self, victim: Victim, victims: Sequence[Victim]) -> bool:
        gang = victim.gang
        members = [member for member, _, _ in victim.places]
        if victim.whole:
            members += [
                member for other in victims if other.gang is gang and not other.whole for member, _, _ in other.places
            ]
            members.sort(key=lambda member: pod_order(member.pod, self._state.priorities.of_pod(member.pod)))
            members = gang.minimum_among(members) or members[:1]
        return levels_within_deserved(gang.account, gang.ask(members)) >= len(self._paths[gang.account])


class Preemption:
    cause: Cause = "preempted"

    def __init__(self, step: Step, is_contested: Callable[[Account], bool], *, cancels_only: bool) -> None:
        self._step, self._is_contested, self._cancels_only = step, is_contested, cancels_only

    @property
    def leaves(self) -> Sequence[Account]:
        return [self._step.gang.account]

    def targets(self, source: Targets) -> Iterator[Target]:
        gang = self._step.gang
        return (target for target in source.of(gang.account) if target.gang.priority < gang.priority)

    def covers(self, target: Target, members: Sequence[Member]) -> bool:
        return not (self._cancels_only and any(member.pod.node for member in members))

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        """Otherwise a leaf could keep borrowed room for ever, by handing it from job to job."""
        leaf = self._step.gang.account
        if levels_within_deserved(leaf, self._step.ask) or not self._is_contested(leaf):
            return []
        return list(victims)


def entitled_reach(state: CycleState) -> dict[Account, Account]:
    """For each leaf with a waiting step within its deserved share: the highest queue that also stays within its own."""
    reach = {}
    for leaf, gangs in state.by_leaf.items():
        steps = (step for gang in gangs if gang.counts[WAITING] for step in gang.steps())
        if levels := max((levels_within_deserved(leaf, step.ask) for step in steps), default=0):
            reach[leaf] = leaf.path[levels - 1]
    return reach


def _borrows(account: Account, resources: set[int]) -> bool:
    return any(account.is_above_deserved(resource) for resource in resources)


def _held_by(target: Target, members: Sequence[Member]) -> set[int]:
    held = {resource for member in members for resource, _ in member.request}
    if target.member is None:
        held.update(resource for resource, amount in enumerate(target.gang.min_resources) if amount)
    return held
