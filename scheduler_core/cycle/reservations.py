"""The reservations that stand in a cycle, and which steps each one binds. `reserving/` makes them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from scheduler_core.cache.gang import Gang, Step
from scheduler_core.nodes.capacity import ReservedRoom
from scheduler_core.queues.accounts import Account, first_overuse


@dataclass(eq=False)
class Reservation:
    """What must stay free now, so that a step fits once the pods that it waits for have ended."""

    gang: Gang
    step: Step
    nodes: list[int]  # One for each of the step's pods.
    at: int | None  # When they will be free. None where a pod in the way has no known end.
    room: ReservedRoom
    quota: dict[Account, list[int]]
    job_slots: list[Account]  # The queues in which it keeps one of `max-running-jobs`.
    passed_by: set[str] = field(default_factory=set)  # The jobs that backfilled it.
    has_refused: bool = False  # A step that had to stay clear of it found no room.

    def lower_limits(self, sign: int) -> None:
        for account, amounts in self.quota.items():
            account.limit = [limit - sign * amount for limit, amount in zip(account.limit, amounts, strict=True)]
        for account in self.job_slots:
            account.job_limit -= sign

    def is_below_deserved(self) -> bool:
        leaf = self.gang.account
        return all(leaf.inside[resource] < leaf.deserved[resource] for resource, _ in self.step.ask.touches)


class Reservations:
    def __init__(self, now: int) -> None:
        self.by_leaf: dict[Account, Reservation] = {}  # At most one for a leaf; the oldest first.
        self._now = now
        self._ends: dict[Step, int | None] = {}

    def of(self, gang: Gang) -> Reservation | None:
        reservation = self.by_leaf.get(gang.account)
        return reservation if reservation and reservation.gang is gang else None

    def binding(self, step: Step) -> list[Reservation]:
        """Those that the step must stay clear of, unless it backfills."""
        gang, found, own = step.gang, [], self.by_leaf.get(step.gang.account)
        borrows = bool(self.by_leaf) and first_overuse(gang.account, step.ask) is not None
        for other in self.by_leaf.values() if borrows else [own] if own else ():
            # Two holders that each kept clear of the other's room would both wait, so the older one goes first.
            if other.gang is gang:
                break
            if gang.order > other.gang.order if other is own else other.is_below_deserved():
                found.append(other)
        return found

    def in_the_way(self, step: Step) -> list[Reservation]:
        """Those that bind the step, and that it cannot backfill."""
        return [other for other in self.binding(step) if not self._ends_before(step, other)] if self.by_leaf else []

    def delayed_on(self, step: Step, nodes: Sequence[int], kept_clear: Collection[Reservation]) -> list[Reservation]:
        """If it could delay a reservation on these nodes: all that it could delay anywhere, binding or not."""
        others = [item for item in self.by_leaf.values() if item.gang is not step.gang]
        delayed, chosen = [item for item in others if not self._ends_before(step, item)], set(nodes)
        return delayed if any(item not in kept_clear and not chosen.isdisjoint(item.nodes) for item in delayed) else []

    def gaps_for(self, step: Step) -> list[int]:
        """The reserved nodes that the step would leave in time."""
        return [node for other in self.by_leaf.values() if self._ends_before(step, other) for node in other.nodes]

    def _ends_before(self, step: Step, reservation: Reservation) -> bool:
        if step not in self._ends:
            self._ends[step] = step.gang.last_end(step.members, self._now)
        return (end := self._ends[step]) is not None and reservation.at is not None and end <= reservation.at
