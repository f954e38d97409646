"""Sees each intent through: sends it until the mirror shows it, or gives it up safely."""

import time
from collections.abc import Iterable, Mapping, Sequence
from copy import copy

from msgspec.structs import replace

from clusters import lease, mirror
from clusters.backends.kubernetes.actuate import evictions, intents
from clusters.backends.kubernetes.actuate.binds import Binder, without_room
from clusters.backends.kubernetes.actuate.intents import Intent, Target
from clusters.backends.kubernetes.client.outbox import Outbox
from clusters.models import Cluster
from clusters.results import activity
from scheduler_core.model.objects import Pod
from scheduler_core.model.plan import Plan
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox.events import Event, say_eviction
from scheduler_core.workloads.grouping import workloads
from scheduler_core.workloads.minimum import is_whole
from scheduler_core.workloads.workload import Workload

LEFT_ALONE_FOR = 60  # Seconds for which a pod is not tried again, after the cluster refused to bind or evict it.
RELEASE_AFTER = 15  # Seconds that a half-bound gang has to become whole, as by its controller remaking a lost pod.
_GATE = "apportion/bind-refused"


class Dispatcher:
    def __init__(self, cluster: Cluster, outbox: Outbox) -> None:
        self.intents = intents.load(cluster)
        self._fence, self._outbox = cluster.fence, outbox
        self._binder = Binder(outbox, cluster.identity)
        self._refused: dict[str, tuple[float, Intent]] = {}  # By pod: when to try it again, and the failed intent.

    @property
    def wake_at(self) -> float | None:
        times = [until for until, _ in self._refused.values()]
        return min([*times, *(item.retry_at for item in self.intents if item.failing_since)], default=None)

    @property
    def failures(self) -> dict[str, str]:
        """Why each of these jobs cannot be bound."""
        tried = (*(intent for _, intent in self._refused.values()), *self.intents)
        return {intent.job: intent.failure for intent in tried if intent.action == "bind" and intent.failure}

    def take_binds(self) -> list[Target]:
        """Those that the cluster has accepted since the last call."""
        bound, self._binder.bound = self._binder.bound, []
        return bound

    def allowance(self, cluster: Cluster, now: int) -> int:
        """How many more pods the rate limit lets a plan evict. It counts stored evictions, to outlast restarts."""
        rate = cluster.policy.eviction_rate
        made = sum(at > now - 60 for at in cluster.evictions.values_list("at", flat=True)[:rate])
        return rate - made - sum(bool(target.eviction) for intent in self.intents for target in intent.targets)

    def lay_over(self, view: Snapshot, now: int) -> None:
        """Applies the intents to `view`, and gates or protects the pods whose bind or eviction was just refused."""
        self._binder.devices.lay_over(view)
        binding = self._in_doubt(view[Pod])
        intents.lay_over(view, self.intents, now)
        # To evict a pod whose bind may yet fail would delete it, though it never ran.
        for key in binding:
            view.put(replace(view[Pod][key], eviction_refused=True))
        self._refused = {key: case for key, case in self._refused.items() if case[0] > now and key in view[Pod]}
        for key in self._refused:
            pod = view[Pod][key]
            gated = replace(pod.shape, gates=(*pod.shape.gates, _GATE))
            view.put(replace(pod, eviction_refused=True) if pod.node else replace(pod, shape=gated))

    def settle(self, cluster: Cluster, pods: Mapping[str, Pod], now: int) -> None:
        """Drops the targets that the mirror now shows as done, and records those that were evicted.

        A pod that must go for two causes is in both intents, since either may be called off. It counts for the first.
        """
        changed, gone = [], dict[str, tuple[Intent, Target]]()
        for intent in self.intents:
            left = intent.unconfirmed(pods)
            if intent.action == "bind":
                if _settle_bind(intent, bool(left), pods, now):
                    changed.append(intent)
            elif len(left) < len(intent.targets):
                done = sorted(set(intent.targets) - set(left), key=lambda target: target.pod)
                done = [item for item in done if item.uid in intent.accepted or _has_gone(item, pods.get(item.pod))]
                for target in done:
                    gone.setdefault(target.uid, (intent, target))
                intent.targets, intent.begun = left, intent.begun or bool(done)
                changed.append(intent)
        if changed:
            events = [_evicted(intent, target, now) for intent, target in gone.values()]
            evicted = [(now, target.eviction) for _, target in gone.values() if target.eviction]
            with lease.fenced(cluster, self._fence):
                self._store(cluster, changed)
                activity.record(cluster, events, evicted)

    def resume(self, cluster: Cluster, snapshot: Snapshot) -> None:
        """Sends again what is unconfirmed, unless it has become unsafe, hopeless or unwanted."""
        pods, now = snapshot[Pod], time.time()
        unwanted = _unwanted(cluster, self.intents, snapshot)
        self._drop(cluster, evictions.call_off(self._outbox, unwanted))
        not_called_off = {intent.id for intent in unwanted if not intent.begun}
        due = [
            item for item in self.intents if (item.retry_at <= now or item.awaits_its_claims) and item.unconfirmed(pods)
        ]
        due = [intent for intent in due if intent.id not in not_called_off]
        for intent in due:
            if not intent.failing_since:
                intent.accepted.clear()
        hopeless = [item for item in due if item.action == "bind" and item.is_hopeless(now)]
        doomed = {target: item for item in hopeless for target in item.unsent(pods)}
        unsafe = {target: item for item, target in without_room(self.intents, snapshot)}
        unsafe |= {target: item for item, target in self._binder.devices.without_devices(self.intents, snapshot)}
        for item in {item.id: item for item in unsafe.values()}.values():
            if len(unsent := item.unsent(pods)) == len(item.targets):  # Nothing is bound yet, so drop the whole gang.
                unsafe |= dict.fromkeys(unsent, item)
        doomed |= unsafe
        given_up = self._binder.give_up([(item, target) for target, item in doomed.items()])
        for intent, target in given_up:
            intent.targets.remove(target)
            intent.broken_at = intent.broken_at or int(now)
            if intent.failure:
                self._refused[target.pod] = now + LEFT_ALONE_FOR, copy(intent)
        self._save(cluster, {intent.id: intent for intent, _ in given_up}.values())
        held = {item.id for target, item in unsafe.items() if target in item.targets}
        self.send(cluster, [item for item in due if item.id not in held], snapshot)

    def doubt_stored(self, cluster: Cluster, jobs: Mapping[str, Workload], now: int) -> None:
        """Has `release` judge the binds whose gangs have lost other pods meanwhile. `jobs` count all binds as done."""
        trusted = (item for item in self.intents if item.action == "bind" and not item.watched_since)
        doubted = [item for item in trusted if (job := jobs.get(item.job)) and not is_whole(job, job.running)]
        for intent in doubted:
            intent.doubted_at = now
        self._save(cluster, doubted)

    def doubt_new(self, new: Iterable[Intent], pods: Mapping[str, Pod], now: int) -> None:
        """A plan counts a job's earlier binds as done. If those may yet be undone, `release` judges the new too."""
        shaky = {item.job for item in self._in_doubt(pods).values()}
        shaky.update(item.job for item in self.intents if item.watched_since)
        for intent in new:
            if intent.action == "bind" and intent.job in shaky:
                intent.doubted_at = now

    def commit(self, cluster: Cluster, new: list[Intent], memos: list[mirror.Change]) -> None:
        """Stores a plan's intents and memos. The caller holds the fence."""
        self.intents += new
        self._store(cluster, new)
        if memos:
            mirror.write(cluster, memos)

    def send(self, cluster: Cluster, batch: Sequence[Intent], snapshot: Snapshot) -> None:
        self._binder.send(
            [intent for intent in batch if intent.action == "bind"], snapshot, cluster.policy.scheduler_names
        )
        refused = evictions.send(self._outbox, [intent for intent in batch if intent.action == "evict"], snapshot[Pod])
        for intent in refused:
            self._refused |= {target.pod: (time.time() + LEFT_ALONE_FOR, intent) for target in intent.targets}
        self._drop(cluster, refused)

    def release(self, cluster: Cluster, snapshot: Snapshot, jobs: Mapping[str, Workload], plan: Plan | None) -> None:
        """Evicts what a bind left of a gang, if `plan`, which is being carried out, does not make it whole either."""
        watched = [item for item in self.intents if item.watched_since and not item.unconfirmed(snapshot[Pod])]
        if not watched:
            return
        placed = {pod for pod, _ in (*plan.bindings, *plan.nominations)} if plan else set()
        in_doubt = self._in_doubt(snapshot[Pod])
        # A bind that has failed is not waited for, or a gang with spare pods could try one after another for ever.
        coming = placed.union(in_doubt).difference(pod for pod, item in in_doubt.items() if item.failure)
        ended, releases = [], []
        for intent in watched:
            job = jobs.get(intent.job)
            if job is None or is_whole(job, [pod for pod in job.running if pod.key not in in_doubt]):
                ended.append(intent)
            elif time.time() >= intent.watched_since + RELEASE_AFTER and coming.isdisjoint(p.key for p in job.pods):
                ours = {target.uid for target in intent.targets}
                bound = [pod for pod in job.pods if pod.uid in ours and pod.live]
                releases.append(intents.to_stop(job, bound, "the rest of its gang could not be bound"))
                ended.append(intent)
        for intent in ended:
            intent.targets = []
        self.intents += releases
        self._save(cluster, [*ended, *releases])
        self.send(cluster, releases, snapshot)

    def free_stuck_claims(self, waiting: Iterable[Pod], view: Snapshot) -> None:
        self._binder.devices.sweep(waiting, view)

    def _in_doubt(self, pods: Mapping[str, Pod]) -> dict[str, Intent]:
        """By pod, the binds that the cluster has not accepted yet, and that may so be given up."""
        return {target.pod: item for item in self.intents if item.action == "bind" for target in item.unsent(pods)}

    def _drop(self, cluster: Cluster, dropped: list[Intent]) -> None:
        for intent in dropped:
            intent.targets = []
        self._save(cluster, dropped)

    def _save(self, cluster: Cluster, changed: Iterable[Intent]) -> None:
        if changed := list(changed):
            with lease.fenced(cluster, self._fence):
                self._store(cluster, changed)

    def _store(self, cluster: Cluster, changed: list[Intent]) -> None:
        intents.store(cluster, changed)
        self.intents = [intent for intent in self.intents if intent.targets]


def _unwanted(cluster: Cluster, stored: list[Intent], snapshot: Snapshot) -> list[Intent]:
    """Evictions that have not begun, and are no longer allowed, or are for jobs that have gone or found other room."""
    unbegun = [intent for intent in stored if intent.action == "evict" and not intent.begun]
    if not unbegun or cluster.paused or not cluster.schedules or not cluster.policy.evictions:
        return unbegun
    jobs = workloads(snapshot, cluster.policy).values()
    waiting = {None} | {job.key for job in jobs if any(pod.live and not pod.node for pod in job.pods)}
    return [
        intent
        for intent in unbegun
        if waiting.isdisjoint(target.eviction.for_job for target in intent.targets if target.eviction)
    ]


def _has_gone(target: Target, pod: Pod | None) -> bool:
    """Whether the pod was deleted or is terminating. One that merely finished was not evicted."""
    return pod is None or pod.uid != target.uid or pod.terminating


def _settle_bind(intent: Intent, unconfirmed: bool, pods: Mapping[str, Pod], now: int) -> bool:
    """Whether the intent changed. One that has lost a pod is marked broken, and kept for `release` to judge."""
    if intent.broken_at is not None:
        return False
    if any(_is_lost(target, pods.get(target.pod)) for target in intent.targets if target.uid not in intent.accepted):
        intent.broken_at = now
    elif not (unconfirmed or intent.watched_since):
        intent.targets = []
    return intent.broken_at is not None or not intent.targets


def _is_lost(target: Target, pod: Pod | None) -> bool:
    return not (pod and pod.uid == target.uid and (pod.node or pod.live))


def _evicted(intent: Intent, target: Target, now: int) -> Event:
    unplanned = f"{target.pod} was evicted from {target.node}: {intent.cause}."
    message = say_eviction(target.eviction) if target.eviction else unplanned
    return Event(now, intent.job, intent.queue, "Evicted", message, target.pod)
