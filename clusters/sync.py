"""The timer of every cluster. Its messages are hints that may be lost, so it repeats them while a cycle is due."""

import logging
import time
from datetime import datetime, timedelta

from django.db import DatabaseError, close_old_connections
from django.utils import timezone

from clusters import tasks
from clusters.models import Cluster

POLL = 0.2
REPEAT_AFTER = timedelta(seconds=1)
PRUNE_EVERY = timedelta(minutes=5)

logger = logging.getLogger(__name__)


class Timer:
    def __init__(self) -> None:
        self._sent: dict[str, tuple[datetime | None, datetime]] = {}  # The `as_of` that it saw, and when.
        self._pruned = timezone.now()

    def tick(self, now: datetime) -> None:
        for cluster in Cluster.objects.defer("warnings"):
            seen, sent = self._sent.get(cluster.name, (None, None))
            unanswered = sent is not None and seen == cluster.as_of and abs(now - sent) < REPEAT_AFTER
            if cluster.cycle_due(now) and not unanswered:
                self._sent[cluster.name] = cluster.as_of, now
                tasks.send(tasks.run_cycle, cluster.name)
        if abs(now - self._pruned) >= PRUNE_EVERY:
            self._pruned = now
            tasks.send(tasks.prune)


def run() -> None:
    timer = Timer()
    while True:
        time.sleep(POLL)
        try:
            timer.tick(timezone.now())
        except DatabaseError as error:
            logger.warning("The database does not answer: %s", error)
            close_old_connections()
            time.sleep(REPEAT_AFTER.total_seconds())
