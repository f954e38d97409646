"""One cluster's cycles in one worker: catch up with the mirror, take a step, and store it if it still holds."""

import logging
import os
import socket
import threading
import uuid
from datetime import datetime

from django.utils import timezone

from clusters import lease, mirror
from clusters.backends import backend_of
from clusters.backends.base import Driver, Step
from clusters.history import Sampler
from clusters.models import Cluster
from clusters.quarantine import Quarantine
from clusters.results import activity
from clusters.results.writer import Writer
from scheduler_core.plan import Plan

MOST_WARNINGS = 200

logger = logging.getLogger(__name__)


class _OvertakenByEdit(Exception):
    pass


class _Warm:
    """What a worker keeps between cycles. It is true only while the fence stands and every step has been stored."""

    def __init__(self, cluster: Cluster) -> None:
        self.fence = cluster.fence
        self.reader = mirror.Reader()
        self.writer = Writer(cluster.pk)
        self.sampler = Sampler(cluster.pk)
        self.driver: Driver | None = None
        self.plan: Plan | None = None


class Runner:
    def __init__(self, name: str) -> None:
        self.name = name
        self.holder = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:8]}"
        self._running = threading.Lock()
        self._quarantine = Quarantine()
        self._warm: _Warm | None = None

    def run_if_due(self) -> None:
        if not self._running.acquire(blocking=False):
            return
        try:
            cluster = lease.acquire(self.name, self.holder)
            if cluster is None:
                self._warm = None
            elif cluster.cycle_due(timezone.now()):
                self.run(cluster)
        finally:
            self._running.release()

    def run(self, cluster: Cluster) -> None:
        """`cluster` is as `lease.acquire` gave it."""
        fence = cluster.fence
        try:
            try:
                self._cycle(cluster, fence)
            except _OvertakenByEdit:
                # This time edits wait for the cycle, so that a stream of them cannot starve it.
                with mirror.locked(cluster):
                    self._cycle(cluster, fence)
        except lease.LeaseLost:
            logger.warning("Another worker has taken over cluster %s.", self.name)
            self._warm = None
        except Exception:
            self._warm = None
            raise

    def _cycle(self, cluster: Cluster, fence: int) -> None:
        if self._warm is None or self._warm.fence != fence:
            self._warm = _Warm(cluster)
        warm, began = self._warm, timezone.now()
        if warm.reader.revision != cluster.revision:
            warm.writer.edited(warm.reader.catch_up(cluster))
            warm.driver = None
        step = self._step(cluster, warm, cluster.clock_at(began))
        if step.changes or step.plan is not warm.plan:
            after = warm.reader.snapshot.copy()
            mirror.apply(after, step.changes)
            warm.writer.prepare(cluster, after, step.plan, step.events)
        self._store(cluster, fence, warm, step, began)

    def _step(self, cluster: Cluster, warm: _Warm, until: float) -> Step:
        backend, snapshot = backend_of(cluster), warm.reader.snapshot
        while True:
            try:
                warm.driver = warm.driver or backend.driver(cluster, self._quarantine.without_culprits(snapshot))
                return warm.driver.step(until, warm.sampler)
            except Exception:
                warm.driver = None
                if not self._quarantine.find_culprit(
                    snapshot, lambda part: backend.driver(cluster, part).step(until, Sampler(cluster.pk))
                ):
                    raise
                logger.exception(self._quarantine.warnings[-1])

    def _store(self, cluster: Cluster, fence: int, warm: _Warm, step: Step, began: datetime) -> None:
        with mirror.locked(cluster):
            if cluster.fence != fence:
                raise lease.LeaseLost
            if cluster.revision != warm.reader.revision:
                warm.sampler = Sampler(cluster.pk)
                raise _OvertakenByEdit
            if step.changes:
                mirror.write(cluster, step.changes)
            warm.writer.store()
            activity.record(cluster, step.events, step.evictions, step.samples)
            warnings = [*warm.reader.unreadable.values(), *self._quarantine.warnings, *step.plan.warnings]
            cluster.warnings = warnings[:MOST_WARNINGS]
            cluster.pool, cluster.allocated = step.plan.pool, step.plan.queues[0].allocated
            cluster.clock, cluster.ticked_at, cluster.wake_at = step.clock, began, step.wake_at
            cluster.planned_revision, cluster.as_of = cluster.revision, timezone.now()
            cluster.lease_expires = cluster.as_of + lease.TERM
            cluster.save()
        mirror.apply(warm.reader.snapshot, step.changes)
        warm.reader.revision, warm.plan = cluster.revision, step.plan
