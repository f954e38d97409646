"""What taking a victim costs: its size, times the run time that it loses. Victims are tried cheapest first."""

from collections.abc import Sequence

from msgspec import Struct

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import Member
from scheduler_core.cache.stakes import Stake, stakes_of
from scheduler_core.cycle.session import Session
from scheduler_core.model.node_pools import QuotaCharge
from scheduler_core.workloads.fallout import redone_after, would_fail_it
from scheduler_core.workloads.workload import FREE_RUN_TIME

SURPLUS, WHOLE, FATAL = range(3)  # The last is for a job that its eviction would fail, or put out of service.
_SIZE_STEPS = 2**32


class Cost(Struct, frozen=True, order=True, gc=False):
    """Only its order means anything. For a placement of this same plan, the last to have been made goes first."""

    runs: bool
    whole: int  # One of those.
    work_in_line: int  # Its work, or that of a lower priority of its leaf if that is more: those go before it.
    priority: int
    work: int
    job: str
    rank: int  # Among its job's surplus pods.
    size: int = 0

    @property
    def least_loss(self) -> int:
        """Its work, less the first minute of each pod, which may be free."""
        return max(self.work - self.size * (FREE_RUN_TIME + 1), 0)


class Costs:
    def __init__(self, session: Session) -> None:
        self._pool, self._now, self._amounts = session.pool, session.now, session.cache.occupancy.amounts
        self._sizes: dict[QuotaCharge, int] = {}

    def of_whole(self, gang: Gang) -> Cost:
        holding = gang.holding
        size, work = self._size_and_work(holding.stakes)
        if size is None:
            return Cost(False, gang.priority, True, 0, -gang.workload.created, gang.key, 0)
        if holding.is_fatal is None:
            running = [member.pod for member in holding.members if member.pod.node]
            holding.is_fatal = would_fail_it(running, gang.workload) or gang.is_outage(set(holding.members))
        work += self.redone(gang, holding.members)
        return Cost(True, FATAL if holding.is_fatal else WHOLE, work, gang.priority, work, gang.key, 0, size)

    def of_surplus(self, gang: Gang, members: Sequence[Member], rank: int) -> Cost:
        size, work = self._size_and_work(stakes_of(members, gang.workload))
        if size is None:
            return Cost(False, gang.priority, False, 0, -gang.workload.created, gang.key, rank)
        return Cost(True, SURPLUS, work, gang.priority, work, gang.key, rank, size)

    def _size_and_work(self, stakes: Sequence[Stake]) -> tuple[int | None, int]:
        """The size is None if no pod runs."""
        size, work, runs = 0, 0, False
        for stake in stakes:
            size += (own := self.size(stake.charge) * len(stake.members))
            # A pod that has just started counts as a second old, so that its size still matters.
            work += own * (stake.seconds(self._now) + 1)
            runs |= stake.runs
        return size if runs else None, work

    def redone(self, gang: Gang, members: Sequence[Member]) -> int:
        """The work of a job's finished pods, where evicting these restarts it or ends it."""
        if len(gang.workload.pods) == len(gang.members):
            return 0
        done = redone_after([member.pod for member in members], gang.workload)
        charges = ((self._amounts(pod.shape, members[0].node)[1], seconds) for pod, seconds in done)
        return sum(self.size(charge) * seconds for charge, seconds in charges if seconds > FREE_RUN_TIME)

    def size(self, charge: QuotaCharge) -> int:
        """Its largest share of any resource of the pool."""
        if (size := self._sizes.get(charge)) is None:
            shares = (amount * _SIZE_STEPS // max(self._pool[resource], 1) for resource, amount in charge)
            size = self._sizes[charge] = max(shares, default=0)
        return size
