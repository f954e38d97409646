"""What taking a victim costs: its size, times the run time that it loses. Victims are tried cheapest first."""

from collections.abc import Sequence
from typing import NamedTuple

from scheduler_core.cache.gang import Gang, Member
from scheduler_core.queues.accounts import QuotaCharge
from scheduler_core.workloads.protection import would_fail_it

_SIZE_STEPS = 2**32


class Cost(NamedTuple):
    """Only its order means anything. For a placement of this same plan, the last to have been made goes first."""

    runs: bool
    whole: int  # 0 for a surplus pod, 1 for a job, and 2 for a Job that its eviction would fail.
    work_in_line: int  # Its work, or that of a lower priority of its leaf if that is more: those go before it.
    priority: int
    work: int
    job: str
    rank: int  # Among its job's surplus pods.


class Costs:
    def __init__(self, pool: Sequence[int], now: int) -> None:
        self._pool, self._now = pool, now
        self._sizes: dict[QuotaCharge, int] = {}

    def of(self, gang: Gang, members: Sequence[Member], rank: int | None) -> Cost:
        """`rank` is None for a whole job."""
        whole = rank is None
        if not any(member.pod.node for member in members):
            return Cost(False, gang.priority, whole, 0, -gang.workload.created, gang.key, rank or 0)
        # A pod that has just started counts as a second old, so that its size still matters.
        work = sum([self.size(m.charge) * (gang.workload.at_stake(m.pod, self._now) + 1) for m in members])
        fails = whole and would_fail_it(members[0].pod, gang.workload)
        return Cost(True, whole + fails, work, gang.priority, work, gang.key, rank or 0)

    def size(self, charge: QuotaCharge) -> int:
        """Its largest share of any resource of the pool."""
        if (size := self._sizes.get(charge)) is None:
            shares = (amount * _SIZE_STEPS // max(self._pool[resource], 1) for resource, amount in charge)
            size = self._sizes[charge] = max(shares, default=0)
        return size
