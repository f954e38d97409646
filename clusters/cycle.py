"""One cluster's cycles in one worker: catch up with the mirror, take a step, and store it if it still holds."""

import logging
import threading
import time
from datetime import datetime

from django.utils import timezone

from clusters import counters, lease, mirror
from clusters.backends import kubernetes, sandbox
from clusters.backends.base import Driver, Step
from clusters.journal import Journal
from clusters.metering.recorder import Moment, Recorder
from clusters.models import Cluster
from clusters.quarantine import Quarantine
from clusters.results import activity, edits
from clusters.results.writer import Writer
from scheduler_core.memory import collector_paused
from scheduler_core.model.objects import Queue
from scheduler_core.model.plan import Plan

MOST_WARNINGS = 200
MOST_FORESEEN = 200

logger = logging.getLogger(__name__)


class _OvertakenByEdit(Exception):
    pass


class _Warm:
    """What a worker keeps between cycles. It is true only while the fence stands and every step has been stored."""

    def __init__(self, cluster: Cluster, quarantine: Quarantine) -> None:
        self.term = cluster.pk, cluster.fence
        self.journal = Journal(cluster.pk)
        self.agent = kubernetes.Agent(cluster, quarantine, self.journal) if cluster.real else None
        self.reader = mirror.Reader()
        self.writer = Writer(cluster.pk)
        self.recorder = Recorder(cluster)
        self.driver: Driver | None = None
        self.plan: Plan | None = None
        self.began = 0.0

    def catch_up(self, cluster: Cluster) -> dict[str, set[str]]:
        changed = self.reader.catch_up(cluster)
        self.recorder.notice(self.reader.snapshot, changed)
        return changed


class Runner:
    def __init__(self, name: str) -> None:
        self.name = name
        self.holder = lease.new_holder()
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

    @collector_paused()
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
            if not lease.leaving.is_set():
                logger.warning("Another worker has taken over cluster %s.", self.name)
            self._warm = None
        except Cluster.DoesNotExist:
            self._warm = None
        except Exception:
            self._warm = None
            raise

    def _cycle(self, cluster: Cluster, fence: int) -> None:
        if self._warm is None or self._warm.term != (cluster.pk, fence):
            self._warm = _Warm(cluster, self._quarantine)
        warm, began = self._warm, timezone.now()
        warm.began = time.monotonic()
        if warm.agent:
            self._real_cycle(cluster, fence, warm, warm.agent)
            return
        if edited := warm.reader.revision != cluster.revision:
            warm.writer.edited(warm.catch_up(cluster))
        step = self._step(cluster, warm, cluster.clock_at(began), edited)
        if edited or step.changes or step.plan is not warm.plan:
            warm.writer.prepare(cluster, warm.reader.snapshot, step.plan, step.events, step.changes)
        with lease.fenced(cluster, fence):
            if cluster.revision != warm.reader.revision:
                raise _OvertakenByEdit
            if step.changes:
                mirror.write(cluster, step.changes)
            warm.journal.store()
            self._store(cluster, warm, step, began, cluster.revision)
        mirror.apply(warm.reader.snapshot, step.changes)
        warm.reader.revision, warm.plan = cluster.revision, step.plan

    def _real_cycle(self, cluster: Cluster, fence: int, warm: _Warm, agent: kubernetes.Agent) -> None:
        """Sync writes on meanwhile, so the results are stored as of the revision that was read."""
        if "Queue" in warm.catch_up(cluster):
            warm.writer.queues_edited()
        step = agent.step(cluster, warm.reader, warm.writer.job_rows)
        step.moments = [Moment(int(step.clock), step.plan)]
        if step.snapshot:
            warm.writer.prepare(cluster, step.snapshot, step.plan, step.events)
        with lease.fenced(cluster, fence):
            cluster.cycle_alerts, cluster.foreseen_count = step.alerts, len(step.foreseen)
            cluster.foreseen = step.foreseen[:MOST_FORESEEN]
            self._store(cluster, warm, step, timezone.now(), warm.reader.revision)
            # An edit that came meanwhile is on the pages already, and must not vanish from them for a cycle.
            if step.snapshot and cluster.mirror.filter(revision__gt=warm.reader.revision, kind="Queue").exists():
                edits.show_queues(cluster, mirror.read_kind(cluster, Queue)[Queue])

    def _step(self, cluster: Cluster, warm: _Warm, until: float, edited: bool) -> Step:
        snapshot = warm.reader.snapshot
        while True:
            warm.journal.abandon()
            try:
                if warm.driver is None:
                    warm.driver = sandbox.driver(cluster, self._quarantine.without_culprits(snapshot), warm.journal)
                elif edited:
                    warm.driver.follow(cluster, self._quarantine.without_culprits(snapshot))
                return warm.driver.step(until)
            except Exception:
                warm.driver = None
                if not self._quarantine.find_culprit(snapshot, lambda part: sandbox.driver(cluster, part).step(until)):
                    raise
                logger.exception(self._quarantine.warnings[-1])

    def _store(self, cluster: Cluster, warm: _Warm, step: Step, began: datetime, revision: int) -> None:
        warm.writer.store()
        activity.record(cluster, step.events, step.evictions)
        warm.recorder.record(cluster, step.moments, step.events)
        set_aside = [*warm.reader.unreadable.values(), *self._quarantine.warnings]
        cluster.warnings = [*set_aside, *step.plan.warnings, *cluster.sync_warnings][:MOST_WARNINGS]
        cluster.pool, cluster.allocated = step.plan.pool, step.plan.queues[0].allocated
        cluster.clock, cluster.ticked_at, cluster.wake_at = step.clock, began, step.wake_at
        cluster.planned_revision, cluster.as_of = revision, timezone.now()
        cluster.lease_expires = cluster.as_of + lease.TERM
        if step.snapshot if cluster.real else step.plan is not warm.plan:
            counters.count_cycle(cluster, time.monotonic() - warm.began, step.binds)
        cluster.save()
