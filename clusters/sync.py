"""Follows every real cluster into its mirror, and is the timer of all clusters.

Its messages are hints that may be lost, so it repeats them while a cycle is due.
"""

import logging
import threading
import time
from datetime import datetime, timedelta

from django.db import DatabaseError, close_old_connections
from django.utils import timezone

from clusters import lease, tasks
from clusters.backends import backend_of
from clusters.models import Cluster

POLL = 0.2
REPEAT_AFTER = timedelta(seconds=1)
PRUNE_EVERY = timedelta(minutes=5)

logger = logging.getLogger(__name__)


class Timer:
    def __init__(self) -> None:
        self._sent: dict[str, tuple[datetime | None, datetime]] = {}  # The `as_of` that it saw, and when.
        self._pruned = timezone.now()
        self._holder, self._followers = lease.new_holder(), dict[int, threading.Thread]()
        self.mirrored = threading.Event()  # A mirror has been written, so a cycle may be due.

    def tick(self, now: datetime) -> None:
        clusters = list(Cluster.objects.defer("warnings", "foreseen"))
        self._follow(clusters)
        for cluster in clusters:
            seen, sent = self._sent.get(cluster.name, (None, None))
            unanswered = sent is not None and seen == cluster.as_of and abs(now - sent) < REPEAT_AFTER
            if cluster.cycle_due(now) and not unanswered:
                self._sent[cluster.name] = cluster.as_of, now
                tasks.send(tasks.run_cycle, cluster.name)
        if abs(now - self._pruned) >= PRUNE_EVERY:
            self._pruned = now
            tasks.send(tasks.prune)

    def _follow(self, clusters: list[Cluster]) -> None:
        """A follower ends by itself when its cluster is removed, or gets other credentials."""
        self._followers = {key: follower for key, follower in self._followers.items() if follower.is_alive()}
        for cluster in clusters:
            if cluster.pk in self._followers:
                continue
            if follower := backend_of(cluster).start_following(cluster, self._holder, self.mirrored):
                self._followers[cluster.pk] = follower


def run() -> None:
    timer = Timer()
    while True:
        try:
            timer.tick(timezone.now())
        except DatabaseError as error:
            logger.warning("The database does not answer: %s", error)
            close_old_connections()
            time.sleep(REPEAT_AFTER.total_seconds())
        timer.mirrored.wait(POLL)
        timer.mirrored.clear()
