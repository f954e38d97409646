"""The simulated cluster: its clock, and the loop of controllers and scheduling cycles that runs at each instant."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from scheduler_core import scheduler as engine
from scheduler_core.devices.claims import granted
from scheduler_core.model.objects import (
    Command,
    DormantPod,
    Job,
    JobMemo,
    Object,
    Owner,
    Pod,
    PodGroup,
    PriorityClass,
    QueueMemo,
)
from scheduler_core.model.plan import Eviction, Plan
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import claim_controller, kubelet
from scheduler_core.sandbox.controllers import Controllers
from scheduler_core.sandbox.events import Event, Loss, say_eviction, say_requeue, say_stopping
from scheduler_core.sandbox.lifecycle import Action, commands, say_refusal
from scheduler_core.sandbox.owner_controller import controls
from scheduler_core.sandbox.store import Family, Store, family_of
from scheduler_core.sandbox.updates import Refused, revised, stamped, templates
from scheduler_core.workloads.protection import Protection
from scheduler_core.workloads.workload import Workload

Scheduler = Callable[[Snapshot, int, SchedulerSettings], Plan]

# Past this, the rest of an instant's work moves to the next second, so that run times of zero cannot stop the clock.
_ROUNDS_IN_AN_INSTANT = 100


class Changes(NamedTuple):
    put: list[Object]
    deleted: list[Object]  # As they last were. Nothing is both put and deleted.
    events: list[Event]
    evictions: list[tuple[int, Eviction]]  # With the time of each.
    binds: int = 0
    losses: Sequence[Loss] = ()


class Sandbox:
    """A cluster that is wholly described by `snapshot` and `now`: one built from those two goes on just as this would.

    So it can be changed in two ways: through these methods, or by editing the stored objects and building a new one.
    For the second, add an object with no uid (it counts as just submitted), replace one with `revised(old, new)`, or
    add a `Command`. Nothing reacts to either kind of change until `advance`.
    """

    def __init__(
        self, snapshot: Snapshot, now: int, policy: SchedulerSettings | None = None, scheduler: Scheduler | None = None
    ) -> None:
        """The snapshot is copied. `scheduler` lets a caller watch every plan."""
        self.policy = policy or SchedulerSettings()
        self._scheduler = scheduler or engine.Scheduler()
        self._store = Store(snapshot)
        self._controllers = Controllers(self._store, self.policy, now)
        self._plan: Plan | None = None
        self._wake_at: int | None = None
        self._not_before = now
        self._evictions: list[tuple[int, Eviction]] = []
        self._binds = 0
        self._submit_unstamped(snapshot)

    @property
    def now(self) -> int:
        return self._controllers.now

    @property
    def snapshot(self) -> Snapshot:
        """Every object, `Command`s and `DormantPod`s included. It is live: read it, and do not change it."""
        return self._store.everything

    @property
    def plan(self) -> Plan:
        """The last cycle's plan. After `advance` it has nothing left to do, and so describes the cluster as it is."""
        if self._plan is None:
            raise RuntimeError("There is no plan before the first advance.")
        return self._plan

    @property
    def next_at(self) -> int | None:
        """When anything can next happen by itself: `now` if a change awaits `advance`, and None for never."""
        store, now = self._store, self._controllers.now
        if store.dirty or store.unscheduled or store.everything[Command]:
            return max(now, self._not_before)
        timer, wake_at = self._controllers.next_timer(), self._wake_at
        at = timer if wake_at is None else wake_at if timer is None else min(timer, wake_at)
        return None if at is None else max(at, now, self._not_before)

    def next_timer(self) -> int | None:
        """When a pod or a job will next change by itself."""
        return self._controllers.next_timer()

    def explain(self) -> Plan:
        """A plan with figures and reasons, for a sandbox whose own scheduler leaves those out."""
        return engine.schedule(self._store.active, self.now, self.policy)

    def workload(self, job: str) -> Workload | None:
        """One job by its key, without a scan. Its `priority` and `created` are not filled in."""
        family = self._store.family_named(job)
        return self._store.workload(family) if family else None

    def job_of(self, item: Object) -> str | None:
        family = family_of(item)
        return self._store.job_key(family) if family else None

    def jobs_in(self, changes: Changes) -> dict[str, Workload | None]:
        """Our jobs that these changes reach, with `priority` and `created`. None for one that is gone."""
        store, jobs = self._store, dict[str, Workload | None]()
        for family in filter(None, set(map(family_of, chain(changes.put, changes.deleted)))):
            if family not in store.families:
                jobs.setdefault(store.job_key(family), None)
            elif self._controllers.is_ours(job := store.workload(family)):
                created = job.created or min(item.created or self.now for item in store.members(family))
                jobs[job.key] = replace(job, created=created, priority=store.priorities.of_job(job))
        return jobs

    def fork(
        self, scheduler: Scheduler, policy: SchedulerSettings | None = None, replaced: Iterable[Object] = ()
    ) -> "Sandbox":
        """An independent copy, far cheaper than a new sandbox. `replaced` are stored as they are, with no checks."""
        twin = copy.copy(self)
        twin.policy, twin._scheduler, twin._evictions = policy or self.policy, scheduler, []
        twin._store = self._store.fork()
        twin._controllers = self._controllers.fork(twin._store)
        twin._store.unscheduled |= twin.policy != self.policy
        for item in replaced:
            twin._store.put(item)
        return twin

    def follow(self, snapshot: Snapshot, now: int) -> None:
        """Becomes like a sandbox that is built from these two, with work only for the objects that differ."""
        store = self._store
        store.unscheduled |= now < self.now
        self._controllers.now = self._not_before = now
        differences = self.snapshot.differences(snapshot)
        for old, new in differences:
            if new:
                store.put(new)
            elif old:
                store.delete(old)
        self.snapshot.note_equal(snapshot)
        store.retry_over_quota(store.freed)
        store.freed.clear()  # Their statuses have come with them.
        for item in (new or old for old, new in differences):
            if isinstance(item, PriorityClass):
                store.dirty.update(store.families)
            elif isinstance(item, JobMemo) and (family := store.family_named(item.key)):
                store.dirty.add(family)
        self._controllers.accept_standings()
        self.drain()
        self._submit_unstamped(new for _, new in differences if new)

    def stop_timers(self) -> None:
        """For a copy of a real cluster, whose pods do not end just because their expected run time is over."""
        self._controllers.timers_stopped = True

    def expect(self, run_time: Callable[[Pod, Workload], int | None]) -> None:
        """From now on, pods end by these run times. The engine goes on seeing only those that are declared."""
        self._controllers.run_time, self._controllers.timers_stopped = run_time, False
        self._store.dirty |= self._store.families.keys() - self._store.ended.keys()

    def jobs_with_timers(self) -> set[str]:
        """The jobs that will change in time even if the scheduler does nothing."""
        return set(map(self._store.job_key, self._controllers.timers))

    def apply(self, objects: Iterable[Object]) -> None:
        """Creates or updates objects, as `revised` describes. If it raises `Refused`, nothing has changed."""
        accepted, updated_jobs, outdated = [], [], list[Object]()
        for item in Snapshot(objects):
            old = self.snapshot[type(item)].get(item.key)
            accepted.append(revised(old, item) if old else stamped(item, self.now))
            if isinstance(old, Job | Owner) and accepted[-1] != old and (family := family_of(old)):
                updated_jobs.append(family)
                # A new template rolls out, and one that has no replicas left has no controller to remove its pods.
                if isinstance(old, Owner) and isinstance(item, Owner) and templates(old) != templates(item):
                    outdated += (pod for pod in self._store.workload(family).pods if pod.live and controls(old, pod))
        for pod in outdated:
            self._store.delete(pod)
        for item in accepted:
            if isinstance(item, Pod) and (dormant := self.snapshot[DormantPod].get(item.key)):
                self._store.put(replace(dormant, pod=revised(dormant.pod, item)))
        awake = [item for item in accepted if not (isinstance(item, Pod) and item.key in self.snapshot[DormantPod])]
        self._submit(awake, is_known=self._store.families.__contains__)
        for family in updated_jobs:
            self._controllers.emit(self._store.workload(family), "Updated", "Its spec was changed.")

    def command(self, job: str, action: Action) -> None:
        """Suspends, resumes, restarts or deletes (with its dependents) a job of any kind, at the next `advance`.

        Raises `Refused` unless `commands` offers that action for the job.
        """
        workload = self.workload(job)
        if workload is None:
            raise Refused(f"There is no job {job}.")
        if action not in commands(workload):
            raise Refused(f"{say_refusal(workload, action)}.")
        name = f"{len(self.snapshot[Command]):06}-{action}-{job}"
        self._store.put(Command(name=name, created=self.now, job=job, action=action))

    def vacate(self, pods: Sequence[Pod]) -> None:
        """Evicts pods as a drain of their nodes does. Those that their jobs then stop count as evicted too."""
        going, jobs = {pod.key for pod in pods}, set(filter(None, map(self.job_of, pods)))
        workloads = filter(None, map(self.workload, sorted(jobs)))
        at_stake = [job.eviction(pod, "drained", None, self.now) for job in workloads for pod in job.running]
        self._evict([eviction for eviction in at_stake if eviction.pod in going])
        self._controllers.reconcile()
        self._controllers.write_group_statuses()
        for eviction in at_stake:
            pod = self.snapshot[Pod].get(eviction.pod)
            if eviction.pod not in going and not (pod and pod.node and pod.live):
                self._evictions.append((self.now, eviction))

    def react(self) -> None:
        """Lets the controllers answer the changes and commands so far, with no cycle and no time passing."""
        self._controllers.reconcile()
        if orders := self.snapshot[Command]:
            for command in sorted(orders.values(), key=lambda item: (item.created or 0, item.name)):
                self._controllers.obey(command)

    def advance(self, to: int, arrivals: Iterable[Object] = ()) -> None:
        """Moves the clock, jumping from event to event, and leaves the cluster settled. `to` may be `now`.

        `arrivals` are applied at `to`, in time to compete for the room that is freed in that same second.
        """
        if to < self.now:
            raise ValueError(f"The clock cannot go back from {self.now} to {to}.")
        while (at := self.next_at) is not None and at < to:
            self._controllers.now = at
            self._settle()
        self._controllers.now = to
        if arrivals:
            self.apply(arrivals)
        self._settle()

    def prune(self, *, max_age: int = 6 * 3600, keep: int = 200) -> None:
        """Removes, without events, jobs that ended over `max_age` ago or are not among the last `keep` to end.

        A suspended job has not ended, and stays.
        """
        ended = sorted(((at, family) for family, at in self._store.ended.items()), reverse=True)
        for place, (at, family) in enumerate(ended):
            if place >= keep or at < self.now - max_age:
                self._store.delete_family(family)
                self._controllers.forget(family)

    def drain(self) -> Changes:
        """What has changed and happened since the last drain, or since the sandbox was built."""
        controllers = self._controllers
        changes = Changes(*self._store.drain(), controllers.events, self._evictions, self._binds, controllers.losses)
        controllers.events, self._evictions, self._binds, controllers.losses = [], [], 0, []
        return changes

    def _submit_unstamped(self, stored: Iterable[Object]) -> None:
        new = [
            stamped(item, self.now)
            for item in stored
            if not item.uid and not isinstance(item, JobMemo | QueueMemo | Command)
        ]
        self._submit(new, is_known=lambda family: any(item.uid for item in self._store.members(family)))

    def _submit(self, objects: Sequence[Object], is_known: Callable[[Family], bool]) -> None:
        new = [family for family in set(map(family_of, objects)) if family and not is_known(family)]
        for item in objects:
            self._store.put(item)
        for family in sorted(new):
            workload = self._store.workload(family)
            self._controllers.emit(workload, "Submitted", f"Submitted to queue {workload.queue}.")

    def _settle(self) -> None:
        for _ in range(_ROUNDS_IN_AN_INSTANT):
            if self.next_at != self.now:
                break
            self.react()
            self._controllers.fire_timers()
            if self._store.unscheduled or (self._wake_at is not None and self._wake_at <= self.now):
                self._cycle()
        else:
            if self.next_at == self.now:
                self._not_before = self.now + 1
                return
        self._controllers.end_instant()

    def _cycle(self) -> None:
        store = self._store
        if store.claims and (given := claim_controller.for_running_pods(store.active, store.claims.take_unallocated())):
            self._write(given)
            self._controllers.reconcile()
        plan = self._plan = self._scheduler(store.active, self.now, self.policy)
        for name, memo in plan.queue_memos.items():
            store.put(memo) if memo else store.delete(QueueMemo(name=name))
        store.unscheduled = False  # Those memos change nothing at this instant.
        self._wake_at = None if plan.wake_at is None else max(plan.wake_at, self.now + 1)
        admitted = [store.active[PodGroup][key] for key in plan.admitted]
        for group in admitted:
            store.put(replace(group, phase="Inqueue"))
            self._emit(group, "Admitted", f"Admitted to queue {group.queue}.")
        # Let those Jobs make their pods first, or their room would be given away and taken back in the same second.
        if any(group.owner_job for group in admitted):
            return
        pods, nominations = store.active[Pod], dict(plan.nominations)
        for key in sorted(store.nominated | nominations.keys()):
            if (pod := store.everything[Pod][key]).scheduler_name in self.policy.scheduler_names:
                store.put(replace(pod, nominated_node=nominations.get(key, "")))
        self._write(granted(plan.grants, pods) if plan.grants else ())
        for key, node in plan.bindings:
            pod = replace(pods[key], node=node, nominated_node="", bound_at=self.now)
            # It would start in a moment anyway, unless its owner or its job is about to lose its place.
            store.put(pod if pod.owner_pod or plan.evictions else kubelet.start(pod, self.now))
        self._binds += len(plan.bindings)
        if plan.evictions:
            self._evict(plan.evictions)
        self._remember(plan.memos)
        self._controllers.reconcile()
        self._controllers.write_group_statuses()

    def _write(self, objects: Iterable[Object]) -> None:
        for item in objects:
            self._store.put(stamped(item, self.now))

    def _evict(self, evictions: list[Eviction]) -> None:
        victims = defaultdict(list)
        for eviction in evictions:
            pod = self.snapshot[Pod][eviction.pod]
            self._evictions.append((self.now, eviction))
            self._controllers.events.append(
                Event(self.now, eviction.job, eviction.queue, "Evicted", say_eviction(eviction), pod.key)
            )
            if family := family_of(pod):
                victims[family].append(pod)
        for budget in Protection(self.snapshot, self.now).budgets_after(chain(*victims.values())):
            self._store.put(budget)
        for family, pods in victims.items():
            self._controllers.evict(family, pods)

    def _remember(self, memos: list[JobMemo]) -> None:
        old = dict(self.snapshot[JobMemo])
        for memo in memos:
            if (before := old.pop(memo.key, None)) == memo:
                continue
            self._store.put(memo)
            if (warning := say_stopping(before, memo, self.now)) and (workload := self.workload(memo.key)):
                self._controllers.emit(workload, *warning)
            if (
                memo.retry_at
                and memo.requeues > (before.requeues if before else 0)
                and (workload := self.workload(memo.key))
            ):
                self._controllers.emit(workload, *say_requeue(memo.requeues, memo.retry_at - self.now))
        for memo in old.values():
            self._store.delete(memo)

    def _emit(self, item: Object, kind: str, message: str) -> None:
        if family := family_of(item):
            self._controllers.emit(self._store.workload(family), kind, message)
