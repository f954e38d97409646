"""What taking a victim costs. Victims are tried cheapest first."""

from collections.abc import Sequence

from scheduler_core.cache.gang import Gang, Member
from scheduler_core.queues.accounts import QuotaCharge

Cost = tuple[bool, int, int, int, str, int]  # Only its order means anything.
_SIZE_STEPS = 2**32


class Costs:
    def __init__(self, pool: Sequence[int], now: int) -> None:
        self._pool, self._now = pool, now
        self._sizes: dict[QuotaCharge, int] = {}

    def of(self, gang: Gang, members: Sequence[Member], rank: int | None) -> Cost:
        """`rank` is a surplus pod's place among those of its job, and None for a whole job."""
        whole = rank is None
        if not any(member.pod.node for member in members):
            # Cancelling a placement of this same plan loses no work, so the last to have been placed goes first.
            return False, gang.priority, whole, -gang.workload.created, gang.key, rank or 0
        # A pod that has just started counts as a second old, so that its size still matters.
        work = sum([self._size(member.charge) * (member.pod.age_on_node(self._now) + 1) for member in members])
        return True, whole, gang.priority, work, gang.key, rank or 0

    def _size(self, charge: QuotaCharge) -> int:
        """Its largest share of any resource of the pool."""
        if (size := self._sizes.get(charge)) is None:
            shares = (amount * _SIZE_STEPS // max(self._pool[resource], 1) for resource, amount in charge)
            size = self._sizes[charge] = max(shares, default=0)
        return size
