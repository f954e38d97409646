import logging

from django.conf import settings as django_settings

from scheduler_core.cache.validation import StaleCache
from scheduler_core.model.plan import Plan
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.scheduler import DEFAULT_SETTINGS, Scheduler

logger = logging.getLogger(__name__)


class LiveScheduler(Scheduler):
    """The engine in a worker that runs for weeks. Now and then it checks its cache, and replaces one that is wrong."""

    _cycles = 0

    def __call__(
        self, snapshot: Snapshot, now: int, settings: SchedulerSettings = DEFAULT_SETTINGS, allowance: int | None = None
    ) -> Plan:
        self._cycles += 1
        if self._cycles % django_settings.VALIDATE_EVERY == 0:
            try:
                self.validate_state()
            except StaleCache:
                logger.exception("The engine's cache was wrong, and is made anew. This is a bug in Apportion.")
        return super().__call__(snapshot, now, settings, allowance)
