"""A simulated cluster, whose only state is its mirror and its clock."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from django.core.exceptions import ValidationError

from clusters import mirror
from clusters.backends.base import Driver, Editor, Step
from clusters.journal import Journal
from clusters.metering.recorder import Moment
from clusters.mirror import Change
from clusters.models import Cluster, KeptSnapshot
from clusters.results import activity, edits
from scheduler_core.model.objects import Object, Queue
from scheduler_core.model.plan import Plan
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Action, Changes, Refused, Sandbox, demo
from scheduler_core.scheduler import Scheduler
from scheduler_core.workloads.workload import Workload

# Seconds that a cycle may spend on moving the clock. A clock that is too fast for the machine falls behind.
TIME_BUDGET = 0.25
FINISHED_JOBS_KEPT = 2000
FINISHED_JOBS_KEPT_FOR = 7 * 24 * 3600


@contextmanager
def editing(cluster: Cluster, namespaces: Collection[str] = ()) -> Iterator[Editor]:
    with mirror.locked(cluster):
        yield _Editor(cluster, namespaces)


def driver(cluster: Cluster, snapshot: Snapshot, journal: Journal | None = None) -> Driver:
    return _Driver(cluster, snapshot, journal)


def mirror_changes(changes: Changes) -> list[Change]:
    put = [Change(type(item), item.key, item) for item in changes.put]
    return put + [Change(type(item), item.key, None) for item in changes.deleted]


class _Editor:
    """The controllers answer an edit at once, so that the next edit meets its outcome. The engine does not run."""

    def __init__(self, cluster: Cluster, namespaces: Collection[str]) -> None:
        self._cluster, self._namespaces = cluster, namespaces
        self.snapshot = mirror.read_part(cluster, namespaces)
        self._sandbox = Sandbox(self.snapshot, cluster.now, cluster.policy)

    def apply(self, objects: Sequence[Object]) -> None:
        try:
            self._sandbox.apply(objects)
        except Refused as refusal:
            raise ValidationError(str(refusal)) from None
        self._store()

    def delete_queue(self, name: str) -> None:
        mirror.write(self._cluster, [Change(Queue, name, None)])
        edits.show_queues(self._cluster, {key: queue for key, queue in self.snapshot[Queue].items() if key != name})

    def workload(self, job: str) -> Workload | None:
        return self._sandbox.workload(job)

    def command(self, job: str, action: Action) -> None:
        try:
            self._sandbox.command(job, action)
        except Refused as refusal:
            raise ValidationError(str(refusal)) from None
        self._store()

    def _store(self) -> None:
        self._sandbox.react()
        changes, snapshot = self._sandbox.drain(), self._sandbox.snapshot
        mirror.write(self._cluster, mirror_changes(changes))
        activity.record(self._cluster, changes.events)
        edits.show_jobs(self._cluster, snapshot, self._namespaces)
        of_queues = any(isinstance(item, Queue) for item in (*changes.put, *changes.deleted))
        edits.show_queues(self._cluster, snapshot[Queue], only_default=not of_queues)


def _noted_in(journal: Journal) -> Callable[[Snapshot, int, SchedulerSettings], Plan]:
    engine = Scheduler(for_sandbox=True)

    def cycle(snapshot: Snapshot, now: int, policy: SchedulerSettings) -> Plan:
        plan = engine(snapshot, now, policy)
        cause = KeptSnapshot.Cause.EVICTED if plan.evictions else KeptSnapshot.Cause.PLANNED
        journal.note(snapshot, now, policy, plan, cause)
        return plan

    return cycle


class _Driver:
    def __init__(self, cluster: Cluster, snapshot: Snapshot, journal: Journal | None) -> None:
        self._cycle = _noted_in(journal) if journal else None
        self._sandbox = Sandbox(snapshot, cluster.now, cluster.policy, self._cycle)
        self._demo = cluster.demo

    def follow(self, cluster: Cluster, snapshot: Snapshot) -> None:
        if cluster.policy == self._sandbox.policy:
            self._sandbox.follow(snapshot, cluster.now)
        else:
            self._sandbox = Sandbox(snapshot, cluster.now, cluster.policy, self._cycle)
        self._demo = cluster.demo

    def step(self, until: float) -> Step:
        sandbox, parts, moments = self._sandbox, [], []
        deadline = time.monotonic() + TIME_BUDGET

        def take_stock() -> None:
            """At every instant, or a pod that comes and goes within one step would not be metered."""
            parts.append(sandbox.drain())
            # Only an instant with more work than it may do ends on a plan with no figures.
            plan = sandbox.plan if sandbox.plan.queues else sandbox.explain()
            moments.append(Moment(sandbox.now, plan, mirror_changes(parts[-1])))

        sandbox.advance(sandbox.now)
        take_stock()
        while sandbox.now < int(until):
            at = min(self._next_at() or int(until), int(until))
            if self._demo:
                demo.advance(sandbox, at)
            else:
                sandbox.advance(at)
            take_stock()
            if at < int(until) and time.monotonic() > deadline:
                until = at
        if self._demo:
            sandbox.prune()
        else:
            sandbox.prune(max_age=FINISHED_JOBS_KEPT_FOR, keep=FINISHED_JOBS_KEPT)
        take_stock()
        latest = {(change.kind, change.key): change for moment in moments for change in moment.changes}
        events = [event for part in parts for event in part.events]
        evictions = [eviction for part in parts for eviction in part.evictions]
        binds = sum(part.binds for part in parts)
        plan = moments[-1].plan
        return Step(plan, until, self._next_at(), list(latest.values()), events, evictions, moments, binds)

    def _next_at(self) -> int | None:
        return demo.next_at(self._sandbox) if self._demo else self._sandbox.next_at
