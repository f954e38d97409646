"""Whom a step may take room from: other leaves that borrow (reclaim), or lower priorities in its own (preemption)."""

from collections.abc import Callable, Collection, Iterable, Sequence, Set
from functools import cache
from itertools import repeat, takewhile
from typing import Protocol

from scheduler_core.cache.gang import NO_NODE, Gang, Member, Step, pod_order
from scheduler_core.cycle.evictions.targets import Cause, Target, Targets, Victim
from scheduler_core.cycle.state import CycleState
from scheduler_core.model.pod_state import WAITING
from scheduler_core.nodes.capacity import EMPTY, LATER
from scheduler_core.queues.accounts import Account, Limit, levels_within_deserved, obstacles


class Right(Protocol):
    cause: Cause
    retries: int  # How often a search is worth repeating without the victims that it objects to.

    def reaches_below(self, account: Account) -> bool:
        """Whether any victim could come from this subtree."""

    def few_jobs(self) -> Iterable[Gang] | None:
        """All that it extends to, where those are few enough to go through for each step."""

    def targets(self, source: Targets) -> list[Target]:
        """Least harm first. It includes all that this right extends to."""

    def extends_to(self, gang: Gang) -> bool: ...

    def covers(self, target: Target, members: Sequence[Member]) -> bool:
        """Asked just before each removal."""

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        """Asked once they are all removed: those that must stay after all."""


class Reclaim:
    cause: Cause = "reclaimed"
    retries = 4

    def __init__(self, state: CycleState, step: Step, levels: int, lenders: "Lenders") -> None:
        """`levels` is how many queues, from the step's leaf up, stay within deserved."""
        self._state, self._own, self._lenders = state, step.gang.account.path[: levels + 1], lenders
        self._step, self._lacking_on = step, cache(self._find_lacking)
        self._limited = {o.resource for o in obstacles(step.gang.account, step.ask) if o.limit is not Limit.JOBS}
        self._resources = frozenset([resource for resource, _ in step.ask.touches])
        # For each leaf that it extends to: the queues up to, but not including, the ancestor that the two share.
        self._paths: dict[Account, tuple[Account, ...]] = {}

    def reaches_below(self, account: Account) -> bool:
        own, top = self._own, account if self._own[-1] in account.path else self._own[-1]
        stack = [top] if top in own or self._lends(top) else []
        while stack:
            account = stack.pop()
            if not account.children and account is not own[0]:
                return True
            stack += self._lenders.below(account, self._resources)
            if account in own[1:] and (child := own[own.index(account) - 1]) not in stack:
                stack.append(child)
        return False

    def few_jobs(self) -> None:
        return None

    def targets(self, source: Targets) -> list[Target]:
        return source.borrowed_below(self._own[-1])

    def extends_to(self, gang: Gang) -> bool:
        leaf = gang.account
        if leaf not in self._paths:
            path = tuple(takewhile(lambda account: account not in self._own, leaf.path))
            self._paths[leaf] = path if self._own[-1] in leaf.path and all(map(self._lends, path)) else ()
        return bool(self._paths[leaf])

    def covers(self, target: Target, members: Sequence[Member]) -> bool:
        """A victim that holds what the step lacks must borrow that: borrowed CPUs cost no queue its share of GPUs."""
        shared = self._resources & _held_by(target, members)
        lacking = self._limited.union(*(self._lacking_on(member.node) for member in members))
        return all(map(_borrows, self._paths[target.gang.account], repeat(shared & lacking or shared)))

    def _find_lacking(self, node: int) -> set[int]:
        """What a node has too little of for all the step's pods that it could hold, before any victim leaves it."""
        room, lacking = self._state.room, set[int]()
        for profile, count in self._step.runs if node != NO_NODE else ():
            if profile.need.allowed[node]:
                free, whole = room.free_on(node, LATER), room.free_on(node, EMPTY)
                pods = min([count, *(whole[resource] // amount for resource, amount in profile.need.request)])
                lacking.update(resource for resource, amount in profile.need.request if free[resource] < pods * amount)
        return lacking

    def _lends(self, account: Account) -> bool:
        return _lends(account, self._resources)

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
            members.sort(key=lambda member: pod_order(member.pod, self._state.census.priorities.of_pod(member.pod)))
            members = gang.minimum_among(members) or members[:1]
        return levels_within_deserved(gang.account, gang.ask(members)) >= len(self._paths[gang.account])


class Preemption:
    cause: Cause = "preempted"
    retries = 1

    def __init__(self, state: CycleState, step: Step, is_contested: Callable[[Account], bool], *, cancels_only: bool):
        self._step, self._is_contested, self._cancels_only = step, is_contested, cancels_only
        self._neighbours = state.census.by_leaf[step.gang.account]

    def reaches_below(self, account: Account) -> bool:
        return True

    def few_jobs(self) -> Iterable[Gang]:
        return filter(self.extends_to, self._neighbours)

    def targets(self, source: Targets) -> list[Target]:
        return source.in_leaf(self._step.gang.account)

    def extends_to(self, gang: Gang) -> bool:
        return gang.account is self._step.gang.account and gang.priority < self._step.gang.priority

    def covers(self, target: Target, members: Sequence[Member]) -> bool:
        return not (self._cancels_only and any(member.pod.node for member in members))

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        """Otherwise a leaf could keep borrowed room for ever, by handing it from job to job."""
        leaf = self._step.gang.account
        if levels_within_deserved(leaf, self._step.ask) or not self._is_contested(leaf):
            return []
        return list(victims)


class Overrun:
    """A job that backfilled a reservation, and has not ended when it said that it would."""

    cause: Cause = "preempted"
    retries = 1

    def __init__(self, gangs: Collection[Gang]) -> None:
        self._gangs = gangs

    def reaches_below(self, account: Account) -> bool:
        return any(account in gang.account.path for gang in self._gangs)

    def few_jobs(self) -> Iterable[Gang]:
        return self._gangs

    def targets(self, source: Targets) -> list[Target]:
        leaves = {gang.account for gang in self._gangs}
        return sorted((target for leaf in leaves for target in source.in_leaf(leaf)), key=lambda target: target.harm)

    def extends_to(self, gang: Gang) -> bool:
        return gang in self._gangs

    def covers(self, target: Target, members: Sequence[Member]) -> bool:
        return True

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        return []


class Lenders:
    """Which children of a queue could be reclaimed from. Hundreds of steps in a row may ask the same."""

    def __init__(self) -> None:
        self._known: dict[Account, dict[frozenset[int], list[Account]]] = {}

    def note_change(self, leaf: Account) -> None:
        for account in leaf.path:
            self._known.pop(account, None)

    def below(self, parent: Account, resources: frozenset[int]) -> list[Account]:
        known = self._known.setdefault(parent, {})
        if resources not in known:
            known[resources] = [child for child in parent.children if _lends(child, resources)]
        return known[resources]


class Rivals:
    """Finds a leaf with a waiting step that stays within deserved up to the ancestor that it shares with another."""

    def __init__(self, state: CycleState) -> None:
        self._state = state
        self._leaves = dict.fromkeys(state.waiting_in)  # Those that may have a step within their own share.

    def note_change(self, leaf: Account) -> None:
        if leaf in self._state.waiting_in:
            self._leaves[leaf] = None

    def contest(self, leaf: Account) -> bool:
        for other in list(self._leaves):
            if other is not leaf:
                gangs = self._state.waiting_in[other]
                steps = (step for gang in gangs if gang.counts[WAITING] for step in gang.steps())
                levels = max((levels_within_deserved(other, step.ask) for step in steps), default=0)
                if not levels:
                    del self._leaves[other]
                elif other.path[levels] in leaf.path:
                    return True
        return False


def _lends(account: Account, resources: Set[int]) -> bool:
    return account.branch.spec.reclaimable and _borrows(account, resources)


def _borrows(account: Account, resources: Set[int]) -> bool:
    inside, deserved = account.inside, account.deserved
    for resource in resources:  # noqa: SIM110 - with `any` it takes three times as long.
        if inside[resource] > deserved[resource]:
            return True
    return False


def _held_by(target: Target, members: Sequence[Member]) -> set[int]:
    held = {resource for member in members for resource, _ in member.request}
    if target.member is None:
        held.update(resource for resource, amount in enumerate(target.gang.min_resources) if amount)
    return held
