"""Jobs that run far past their run times. A declared time is only a claim, and these cast doubt on their fellows'."""

from functools import cached_property

from scheduler_core.cache.expected_ends import ExpectedEnds
from scheduler_core.cache.gang import Gang
from scheduler_core.queues.accounts import Account

# A pod's run time does not count pulling its image or starting up.
OVERRUN_GRACE = 60


class Overruns:
    def __init__(self, ends: ExpectedEnds, now: int) -> None:
        self._ends, self._now = ends, now

    def beside(self, gang: Gang) -> str:
        """A job of its leaf and namespace that has run for over twice its run time, if there is one."""
        return self.found.get((gang.account, gang.workload.namespace), "") if self.found else ""

    @cached_property
    def found(self) -> dict[tuple[Account, str], str]:
        """One for each leaf and namespace: not each user, since anyone can name another."""
        return {
            (gang.account, gang.workload.namespace): gang.key
            for end, *_, gang, member in reversed(self._ends.passed(self._now - OVERRUN_GRACE))
            if member.pod.live and self._now - end > end - (member.pod.bound_at or 0)
        }
