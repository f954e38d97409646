"""The reservations that stand in a cycle, and which steps each one binds. `reserving/` makes them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.step import Step
from scheduler_core.cycle.overruns import Overruns
from scheduler_core.nodes.capacity import ReservedRoom
from scheduler_core.queues.accounts import Account, first_overuse, floor_covering
from scheduler_core.workloads.fallout import would_fail_it
from scheduler_core.workloads.protection import Protection

Line = tuple[Account, int]  # A leaf and a node pool. Each has at most one reservation.


def line_of(gang: Gang) -> Line:
    return gang.account, gang.home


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
    turn_at: int | None = None  # From then on, it binds other leaves' entitled jobs too.
    passed_by: set[str] = field(default_factory=set)  # The jobs that backfilled it.
    has_refused: bool = False  # A step that had to stay clear of it found no room.

    def lower_limits(self, sign: int) -> None:
        for account, resource, amount in self._kept:
            account.limit[resource] -= sign * amount
        for account in self.job_slots:
            account.job_limit -= sign

    @cached_property
    def _kept(self) -> list[tuple[Account, int, int]]:
        return [(account, *item) for account, amounts in self.quota.items() for item in enumerate(amounts) if item[1]]

    @cached_property
    def pools(self) -> frozenset[int] | None:
        """The only node pools in which it could hold a step up. None for any, as under a limit on their sum."""
        specs = [account.branch.spec for account in self.gang.account.path]
        if not self.step.seats or any(spec.capability or spec.max_running_jobs is not None for spec in specs):
            return None
        return frozenset(self.step.pools)

    def is_below_deserved(self) -> bool:
        leaf = self.gang.account
        for resource, _ in self.step.ask.touches:  # noqa: SIM110 - with `all` it takes three times as long.
            if leaf.inside[resource] >= leaf.deserved[resource]:
                return False
        return True


class Reservations:
    def __init__(
        self, now: int, pool: Sequence[int], protection: Protection, overruns: Overruns, *, evictions: bool
    ) -> None:
        self.overruns = overruns
        self.standing: dict[Line, Reservation] = {}  # In the order of their turns.
        self._now, self._pool, self._protection, self._evictions = now, pool, protection, evictions
        self._ends: dict[Step, int | None] = {}

    def of(self, gang: Gang) -> Reservation | None:
        reservation = self.standing.get(line_of(gang))
        return reservation if reservation and reservation.gang is gang else None

    def binding(self, step: Step) -> list[Reservation]:
        """Those that the step must stay clear of, unless it backfills."""
        if not self.standing:
            return []
        gang, pools, found = step.gang, step.pools, []
        borrows = first_overuse(gang.account, step.ask) is not None
        for (leaf, _), other in self.standing.items():
            # Two holders that each kept clear of the other's room would both wait, so the earlier one goes first.
            if other.gang is gang:
                break
            if other.pools is not None and other.pools.isdisjoint(pools):
                continue
            if leaf is gang.account:
                binds = gang.order > other.gang.order
            elif other.turn_at == self._now:
                binds = floor_covering(gang.account, step.ask, self._pool) is None
            else:
                binds = borrows and other.is_below_deserved()
            if binds:
                found.append(other)
        return found

    def in_the_way(self, step: Step, binding: list[Reservation] | None = None) -> list[Reservation]:
        """Those that bind the step, and that it cannot backfill: by ending in time, or at no cost to evict."""
        binding = self.binding(step) if binding is None else binding
        found = [other for other in binding if not self._ends_before(step, other)]
        if found and step.gang.saves_often:
            return [other for other in found if not self.is_free_to_evict(step.gang, other.gang)]
        return found

    def is_free_to_evict(self, gang: Gang, holder: Gang) -> bool:
        """Whether the holder of a reservation could take this job's room at any moment, and no work would be lost."""
        return gang.saves_often and self._could_evict(gang, holder)

    def is_as_good_as_gone(self, gang: Gang, holder: Gang) -> bool:
        """For a job that backfilled its reservation: whether it is free to evict, or has had the time it asked for."""
        end = gang.last_end(gang.placed, self._now)
        return (gang.saves_often or (end is not None and end <= self._now)) and self._could_evict(gang, holder)

    def _could_evict(self, gang: Gang, holder: Gang) -> bool:
        if not (self._evictions and holder.may_evict):
            return False
        pods = [member.pod for member in gang.members]
        is_spared = gang.account.branch.setting("min_run_time") or would_fail_it(pods, gang.workload)
        return not (is_spared or any(map(self._protection.could_protect, pods)))

    def delayed_on(self, step: Step, nodes: Sequence[int], kept_clear: Collection[Reservation]) -> list[Reservation]:
        """If it could delay a reservation on these nodes: all that it could delay anywhere, binding or not."""
        others = [item for item in self.standing.values() if item.gang is not step.gang]
        delayed, chosen = [item for item in others if not self._ends_before(step, item)], set(nodes)
        return delayed if any(item not in kept_clear and not chosen.isdisjoint(item.nodes) for item in delayed) else []

    def gaps_for(self, step: Step) -> list[int]:
        """The reserved nodes that the step would leave in time."""
        return [node for other in self.standing.values() if self._ends_before(step, other) for node in other.nodes]

    def _ends_before(self, step: Step, reservation: Reservation) -> bool:
        if step not in self._ends:
            self._ends[step] = None if self.overruns.beside(step.gang) else step.gang.last_end(step.members, self._now)
        return (end := self._ends[step]) is not None and reservation.at is not None and end <= reservation.at
