"""The reservations that stand in a cycle, and whom each one binds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import add, sub

from scheduler_core.cache.gang import Gang, Member, Step
from scheduler_core.nodes.capacity import Room, Withholding
from scheduler_core.queues.accounts import Account, first_overuse


@dataclass(eq=False)
class Hold:
    """What must stay free now, so that a step fits once the pods that it waits for have ended."""

    step: Step
    nodes: list[int]  # One for each of the step's pods.
    at: int | None  # None where one of those pods has no known end.
    room: Withholding
    quota: dict[Account, list[int]]
    job_slots: list[Account]
    passed_by: set[str] = field(default_factory=set)  # The jobs that backfilled it.
    has_refused: bool = False
    gang: Gang = field(init=False)

    def __post_init__(self) -> None:
        self.gang = self.step.gang


def end_of(gang: Gang, member: Member, now: int) -> int | None:
    """When a pod is expected to end, if it has no node yet by starting now. It may be in the past."""
    pod = member.pod
    if member.lost:
        return None
    if (run_time := gang.run_time if pod.run_time is None else pod.run_time) is not None:
        return (now if pod.bound_at is None or not pod.node else pod.bound_at) + run_time
    # A Spark executor ends with its driver.
    owner = next((other for other in gang.members if other.pod.name == pod.owner_pod), None) if pod.owner_pod else None
    return end_of(gang, owner, now) if owner and not owner.pod.owner_pod else None


def last_end(gang: Gang, members: Sequence[Member], now: int) -> int | None:
    ends = []
    for member in members:
        if (end := end_of(gang, member, now)) is None:
            return None
        ends.append(end)
    return max(ends, default=None)


class Book:
    def __init__(self, room: Room, now: int) -> None:
        self._room, self._now = room, now
        self.holds: dict[Account, Hold] = {}  # At most one for a leaf; the most senior first.
        self.in_force: frozenset[Hold] = frozenset()
        self._ends: dict[Step, int | None] = {}

    def hold_of(self, gang: Gang) -> Hold | None:
        hold = self.holds.get(gang.account)
        return hold if hold and hold.gang is gang else None

    def binding(self, step: Step) -> list[Hold]:
        """Those that the step must stay clear of, unless it backfills."""
        gang, found = step.gang, []
        borrows = bool(self.holds) and first_overuse(gang.account, step.ask) is not None
        own = self.holds.get(gang.account)
        for hold in self.holds.values() if borrows else [own] if own else ():
            # Two holders that each kept the other's room would both wait, so the senior one goes first.
            if hold.gang is gang:
                break
            if gang.order > hold.gang.order if hold is own else _is_below_deserved(hold):
                found.append(hold)
        return found

    def in_the_way(self, step: Step) -> list[Hold]:
        return self._delayed(step, self.binding(step)) if self.holds else []

    def delayed_on(self, step: Step, nodes: Sequence[int]) -> list[Hold]:
        """All that the step could delay, whether they bind it or not, if it might delay one on these nodes."""
        others, chosen = [hold for hold in self.holds.values() if hold.gang is not step.gang], set(nodes)
        touched = [hold for hold in others if hold not in self.in_force and not chosen.isdisjoint(hold.nodes)]
        return self._delayed(step, others) if self._delayed(step, touched) else []

    def gaps_for(self, step: Step) -> list[int]:
        """The reserved nodes that the step would leave in time."""
        end = self._end(step)
        holds = (hold for hold in self.holds.values() if end is not None and hold.at is not None and end <= hold.at)
        return [node for hold in holds for node in hold.nodes]

    def _delayed(self, step: Step, holds: list[Hold]) -> list[Hold]:
        end = self._end(step) if holds else None
        return [hold for hold in holds if end is None or hold.at is None or end > hold.at]

    def _end(self, step: Step) -> int | None:
        if step not in self._ends:
            self._ends[step] = last_end(step.gang, step.members, self._now)
        return self._ends[step]

    def keep(self, holds: Sequence[Hold]) -> None:
        """Makes the nodes and the limits look as if these, and no others, had taken what they keep."""
        if (holds or self.in_force) and (changed := self.in_force.symmetric_difference(holds)):
            for hold in changed:
                self._keep_limits(hold, -1 if hold in self.in_force else 1)
            self._room.withhold(frozenset(hold.room for hold in holds))
            self.in_force = frozenset(holds)

    def _keep_limits(self, hold: Hold, sign: int) -> None:
        for account, amounts in hold.quota.items():
            account.limit = list(map(sub if sign > 0 else add, account.limit, amounts))
        for account in hold.job_slots:
            account.job_limit -= sign


def _is_below_deserved(hold: Hold) -> bool:
    leaf = hold.gang.account
    return all(leaf.inside[resource] < leaf.deserved[resource] for resource, _ in hold.step.ask.touches)
