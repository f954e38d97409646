"""One worker's cycles on one real cluster: finish what was begun, plan, bind, evict, and then report."""

import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from clusters import lease, mirror
from clusters.backends.base import Interrupted, Step, Workspace
from clusters.backends.kubernetes import autoscaling
from clusters.backends.kubernetes.actuate import intents
from clusters.backends.kubernetes.actuate.claims import ClaimKeeper
from clusters.backends.kubernetes.actuate.devices import clashing_jobs
from clusters.backends.kubernetes.actuate.dispatch import Dispatcher
from clusters.backends.kubernetes.actuate.gates import GateKeeper
from clusters.backends.kubernetes.actuate.intents import Intent
from clusters.backends.kubernetes.actuate.overlay import Overlay
from clusters.backends.kubernetes.client.api import Client
from clusters.backends.kubernetes.client.election import Election
from clusters.backends.kubernetes.client.outbox import Outbox
from clusters.backends.kubernetes.owner_wait import OwnerWait
from clusters.backends.kubernetes.planner import Decision, EngineInput, Planner
from clusters.backends.kubernetes.status.queue_statuses import QueueReporter
from clusters.backends.kubernetes.status.statuses import Reporter
from clusters.backends.kubernetes.status.timeline import Timeline
from clusters.backends.kubernetes.status.tracker import JobTracker
from clusters.metering.recorder import Moment
from clusters.models import Cluster, KeptSnapshot
from clusters.results import edits
from scheduler_core.explain.headroom import beyond_limits
from scheduler_core.model.objects import JobMemo, Pod, Queue, QueueMemo
from scheduler_core.model.plan import Eviction, Plan, Waiting
from scheduler_core.model.reasons import say_names
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox.events import Event, say_eviction, say_stopping
from scheduler_core.workloads.workload import Workload

MOST_FORESEEN = 200
RETRY_AFTER = 2  # Seconds until the next plan, after one that was dropped or cut down.


class Outside(NamedTuple):
    """A reason for waiting that the engine cannot know, such as a failed bind."""

    code: str
    message: str
    blocked: bool = False


class Agent:
    """A real cluster's `Driver`."""

    def __init__(self, cluster: Cluster, workspace: Workspace) -> None:
        self._reader, self._writer, self._journal, self._quarantine = workspace
        client = Client(cluster.kubeconfig, cluster.context)
        self._election = election = Election(client, cluster.identity)
        self._fence = cluster.fence

        def permit() -> bool:
            lease.renew(cluster, self._fence)
            return election.hold()

        self._outbox = Outbox(cluster.name, client, permit)
        self._dispatcher = Dispatcher(cluster, self._outbox)
        self._reporter, self._queues = Reporter(self._outbox, cluster.identity), QueueReporter(self._outbox)
        self._overlay, self._tracker, self._timeline = Overlay(), JobTracker(), Timeline()
        self._owner_wait, self._gates, self._claims = OwnerWait(), GateKeeper(self._outbox), ClaimKeeper(self._outbox)
        self._planner = Planner(cluster.name, self._quarantine)
        self._nominations: dict[str, str] | None = None  # The last plan's, which the mirror may not show yet.
        self._unreported: set[str] = set()  # Jobs whose statuses may differ from what they should be.
        self._unannounced: list[tuple[Intent, Workload]] = []  # The first binds of groups.
        self._held_back: list[Eviction] = []  # By the rate limit, or because evictions are off.
        self._last: tuple[object, Step] | None = None  # The last step, and the inputs that it was made from.

    def step(self, cluster: Cluster, changed: Mapping[str, Collection[str]]) -> Step:
        """While nothing changes, this only renews the Lease."""
        if "Queue" in changed:
            self._writer.queues_edited()
        wanted = cluster.schedules or bool(self._dispatcher.intents)
        acting = wanted and self._election.hold()
        basis = self._reader.revision, acting, self._quarantine.version
        if self._last and self._last[0] == basis and time.time() < (self._last[1].wake_at or math.inf):
            step = dataclasses.replace(self._last[1], events=[], binds=0, had_work=False)
        else:
            step = self._cycle(cluster, self._reader.snapshot, acting)
            self._last = basis, step
        obstacle = self._election.obstacle if wanted else ""
        step.alerts = [f"{obstacle} This installation schedules nothing."] if obstacle else self._outbox.alerts
        step.alerts += self._planner.alerts
        step.clock = time.time()
        step.moments = [Moment(int(step.clock), step.plan, is_wall_clock=True)]
        return step

    @contextmanager
    def storing(self, cluster: Cluster, step: Step) -> Iterator[None]:
        """Sync keeps writing the mirror meanwhile, so the results are stored as of the revision that was read."""
        cluster.foreseen, cluster.foreseen_count = self._held_back[:MOST_FORESEEN], len(self._held_back)
        yield
        # A queue edit that came meanwhile is on the pages already, and must not vanish from them for a cycle.
        if step.had_work and cluster.mirror.filter(revision__gt=self._reader.revision, kind="Queue").exists():
            edits.show_queues(cluster, mirror.read_kind(cluster, Queue)[Queue])

    def interrupted(self, cluster: Cluster) -> Interrupted:
        last = self._planner.last_input or EngineInput(self._reader.snapshot, int(time.time()), cluster.policy)
        given, policy = self._quarantine.without_culprits(last.view), self._quarantine.restrict(last.policy)
        return Interrupted(given, last.now, policy, last.view, self._planner.replay(last))

    def _cycle(self, cluster: Cluster, snapshot: Snapshot, acting: bool) -> Step:
        """`acting` says that the Kubernetes Lease is held, so calls may be sent."""
        dispatcher, policy = self._dispatcher, cluster.policy
        dispatcher.settle(cluster, snapshot[Pod], int(time.time()))
        if acting:
            dispatcher.resume(cluster, snapshot)
        now = int(time.time())
        view, jobs = self._view(snapshot, now, policy)
        dispatcher.doubt_stored(cluster, jobs, now)
        if deciding := acting and cluster.schedules and not cluster.paused:
            decision = self._decide(cluster, view, jobs, now)
        else:
            decision = self._planner.imagine(view, now, policy)
        plan, retry_at = decision.plan, now + RETRY_AFTER if deciding and (decision.fault or decision.held) else None
        deciding = deciding and not decision.fault
        if deciding and not self._gates.lift(plan, jobs, map(view[Pod].__getitem__, self._tracker.owners)):
            deciding, retry_at = False, now
        # Past use is a record of the cluster, so it is kept whether or not the plan is carried out.
        memos = [mirror.Change(QueueMemo, name, memo) for name, memo in plan.queue_memos.items()]
        memos += _memo_changes(snapshot[JobMemo], plan.memos) if deciding else ()
        new = self._intents(plan, jobs, view, snapshot, now) if deciding else []
        self._journal.note(decision.snapshot, now, decision.policy, decision.wanted, _cause(decision, deciding))
        committed = self._commit(cluster, new, memos)
        deciding = deciding and committed
        if deciding:
            self._send(cluster, new, snapshot, jobs)
            dispatcher.free_stuck_claims(self._left_waiting(plan, view), view)
        self._announce_binds()
        warnings = list(self._warn_of_stops(snapshot[JobMemo], plan.memos if deciding else [], jobs, now))
        self._nominations = dict(plan.nominations) if deciding else None
        if acting:
            dispatcher.release(cluster, snapshot, jobs, plan if deciding else None)
        self._held_back, foresee_at = (
            (decision.held, None) if policy.evictions else self._planner.foresee(view, now, policy)
        )

        intents.lay_over(shown := self._overlay.reset(snapshot), dispatcher.intents, now, accepted_only=True)
        mirror.apply(shown, memos if committed else ())
        jobs, changed = self._tracker.follow(shown, policy), self._tracker.take_changed()
        self._unreported |= changed
        plan = self._as_it_stands(cluster, plan, jobs, deciding)
        times = [plan.wake_at, retry_at, foresee_at, now + 1 if dispatcher.intents else None, dispatcher.wake_at]
        times += [self._owner_wait.wake_at, self._gates.wake_at]
        binds = dispatcher.take_binds()
        self._reporter.note_binds((target.pod, target.uid, target.node) for target in binds)
        if acting and cluster.schedules:
            self._claims.restore(shown, policy.scheduler_names)
            self._report(cluster, shown, plan, jobs)
            times += [self._reporter.wake_at, self._queues.wake_at, self._claims.wake_at]
        self._unreported &= jobs.keys()
        wake_at = min((int(at) if at <= time.time() else math.ceil(at) for at in times if at is not None), default=None)
        awaited = self._owner_wait.awaited.keys()
        events = self._timeline.events(self._writer.job_rows, jobs, changed, awaited, now) + warnings
        self._overlay.nominate(self._nominations, policy.scheduler_names)
        self._writer.prepare(cluster, shown, plan, events)
        return Step(plan, now, wake_at, events=events, binds=len(binds))

    def _view(self, snapshot: Snapshot, now: int, policy: SchedulerSettings) -> tuple[Snapshot, Mapping[str, Workload]]:
        """The mirror with what is under way, and with gates on the pods that must wait. Also its jobs."""
        self._dispatcher.lay_over(view := self._overlay.reset(snapshot), now)
        self._overlay.nominate(self._nominations, policy.scheduler_names)
        self._gates.lay_over(view)
        self._owner_wait.hold(view, self._tracker.follow(view, policy), self._tracker.owners, time.time())
        return view, self._tracker.follow(view, policy)

    def _decide(self, cluster: Cluster, view: Snapshot, jobs: Mapping[str, Workload], now: int) -> Decision:
        allowance = partial(self._dispatcher.allowance, cluster, now)
        decision = self._planner.decide(view, jobs, now, cluster.policy, allowance)
        if decision.fault or not (cluster.autoscaled and (groups := autoscaling.drivers_to_start(decision.plan, jobs))):
            return decision
        for group in groups:
            view.put(group)
        return self._planner.decide(view, self._tracker.follow(view, cluster.policy), now, cluster.policy, allowance)

    def _intents(
        self, plan: Plan, jobs: Mapping[str, Workload], view: Snapshot, snapshot: Snapshot, now: int
    ) -> list[Intent]:
        stops = {
            job.key: "its job is suspended"
            for job in jobs.values()
            if job.group and job.group.suspended and job.started
        }
        # A bind that is still under way is given up instead.
        busy = {item.job for item in self._dispatcher.intents} | {item.job for item in plan.evictions}
        for job, device in clashing_jobs(jobs, view, now):
            if job.key not in busy:
                stops[job.key] = f"another scheduler has also given out the device {device}"
        planned = intents.of_plan(plan, jobs, self._tracker.owners, snapshot)
        self._dispatcher.doubt_new(planned, snapshot[Pod], now)
        return planned + [intents.to_stop(jobs[key], jobs[key].running, cause) for key, cause in stops.items()]

    def _left_waiting(self, plan: Plan, view: Snapshot) -> Iterator[Pod]:
        """Without those that share a claim with a pod that the plan binds."""
        placed, granted = {pod for pod, _ in (*plan.bindings, *plan.nominations)}, {g.claim.name for g in plan.grants}
        pods = (view[Pod][key] for key in self._tracker.owners if key not in placed)
        yield from (pod for pod in pods if granted.isdisjoint(ref.claim for ref in pod.shape.claims))

    def _commit(self, cluster: Cluster, new: list[Intent], memos: list[mirror.Change]) -> bool:
        """Stores the plan's intents. False, and none is stored, if the settings changed or the mirror went stale.

        The journal is stored here too, since intents are carried out even if the rest of the cycle is lost.
        """
        planned_under = cluster.mode, cluster.paused, cluster.stored_policy
        with lease.fenced(cluster, self._fence):
            stands = planned_under == (cluster.mode, cluster.paused, cluster.stored_policy) and cluster.mirror_current
            if outdated := bool(new or memos) and not stands:
                self._journal.abandon()
            else:
                self._dispatcher.commit(cluster, new, memos)
            self._journal.store()
        return not outdated

    def _send(self, cluster: Cluster, new: list[Intent], snapshot: Snapshot, jobs: Mapping[str, Workload]) -> None:
        self._dispatcher.send(cluster, new, snapshot)
        for intent in new:
            job = jobs[intent.job]
            if intent.action == "bind" and job.group and not job.started:
                self._unannounced.append((intent, job))
            elif intent.action == "evict" and intent.accepted:
                self._reporter.announce(job, *_announcement(intent))

    def _announce_binds(self) -> None:
        """Pods with resource claims are bound a cycle after their plan, or later."""
        for intent, job in self._unannounced:
            if intent.accepted and intent.targets:
                self._reporter.announce(job, *_announcement(intent))
        self._unannounced = [pair for pair in self._unannounced if pair[0].targets and not pair[0].accepted]

    def _warn_of_stops(
        self, stored: Mapping[str, JobMemo], memos: list[JobMemo], jobs: Mapping[str, Workload], now: int
    ) -> Iterator[Event]:
        for memo in (memo for memo in memos if memo.warned_of):
            if (warning := say_stopping(stored.get(memo.key), memo, now)) and (job := jobs.get(memo.key)):
                self._reporter.announce(job, "Warning", *warning)
                yield Event(now, job.key, job.queue, *warning)

    def _as_it_stands(self, cluster: Cluster, plan: Plan, jobs: Mapping[str, Workload], deciding: bool) -> Plan:
        """The plan as pages show it. What was not carried out is left out of its figures, and becomes a reason."""
        pending = {entry.job: entry for entry in plan.pending}
        if not deciding:
            pending |= {entry.job: entry for entry in _undone(cluster, plan, jobs, self._tracker.owners)}
            plan = dataclasses.replace(plan, queues=plan.queues_before, admitted=[])
        for key, owner in self._owner_wait.awaited.items():
            if key in jobs:
                message = (
                    f"Its owner, {owner.kind} {owner.name}, is not known yet, and so neither are its queue and minimum."
                )
                pending[key] = Waiting(key, jobs[key].queue, Outside("OwnerNotFound", message), None)
        for key, failure in self._dispatcher.failures.items():
            if key in jobs:
                pending[key] = Waiting(
                    key, jobs[key].queue, Outside("SchedulerError", f"A bind failed: {failure}"), None
                )
        return dataclasses.replace(plan, pending=list(pending.values()))

    def _report(self, cluster: Cluster, shown: Snapshot, plan: Plan, jobs: Mapping[str, Workload]) -> None:
        reasons, admitted = {entry.job: entry.reason for entry in plan.pending}, set(plan.admitted)
        if cluster.autoscaled and not cluster.paused:
            admitted |= autoscaling.groups_to_admit(plan, jobs, shown)
        # Skip gangs whose binds are being retried: a status write would change the resourceVersions that those quote.
        busy = {item.job for item in self._dispatcher.intents if item.action == "bind" and item.failing_since}
        due = [jobs[key] for key in sorted(self._unreported.union(reasons) - busy) if key in jobs]
        unfinished = self._reporter.report(due, reasons, beyond_limits(plan, jobs), admitted, self._nominations)
        self._unreported = unfinished | busy | reasons.keys()
        self._queues.report(shown[Queue], plan.queues, jobs)


def _cause(decision: Decision, deciding: bool) -> KeptSnapshot.Cause:
    if decision.fault:
        return KeptSnapshot.Cause.DROPPED
    return KeptSnapshot.Cause.EVICTED if deciding and decision.plan.evictions else KeptSnapshot.Cause.PLANNED


def _memo_changes(stored: Mapping[str, JobMemo], memos: list[JobMemo]) -> Iterator[mirror.Change]:
    wanted: dict[str, JobMemo | None] = dict.fromkeys(stored) | {memo.key: memo for memo in memos}
    return (mirror.Change(JobMemo, key, memo) for key, memo in wanted.items() if memo != stored.get(key))


def _undone(
    cluster: Cluster, plan: Plan, jobs: Mapping[str, Workload], owners: Mapping[str, Workload]
) -> Iterator[Waiting]:
    nodes, admitted = defaultdict[str, list[str]](list), set(plan.admitted)
    for pod, node in plan.bindings:
        if pod in owners:
            nodes[owners[pod].key].append(node)
    code, lead = ("SchedulingPaused", "Scheduling is paused. Otherwise ") if cluster.paused else ("WouldStart", "")
    for key, job in jobs.items():
        if chosen := nodes.get(key):
            deed = f"bind {len(chosen):,} of its pods now, on {say_names(sorted(set(chosen)))}"
        elif not job.pods and job.group and job.group.key in admitted:
            deed = "admit it now, so that its pods are made"
        else:
            continue
        yield Waiting(key, job.queue, Outside(code, f"{lead}Apportion would {deed}."), None)


def _announcement(intent: Intent) -> tuple[str, str, str]:
    first, more = intent.targets[0], len(intent.targets) - 1
    if intent.action == "bind":
        return "Normal", "Scheduled", f"Bound to {say_names(sorted({target.node for target in intent.targets}))}."
    message = say_eviction(first.eviction) if first.eviction else f"{first.pod} was evicted: {intent.cause}."
    return "Warning", "Evict", f"{message} So were {more:,} more of its pods." if more else message
