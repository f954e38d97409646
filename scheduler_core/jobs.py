"""Groups pods into the jobs that the scheduler, the pages and the API all speak of."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from scheduler_core.objects import DEFAULT_QUEUE, Job, JobMemo, Pod, PodGroup, PriorityClass
from scheduler_core.snapshot import Policy, Snapshot

# Every API server has these, so a file need not.
CRITICAL_CLASSES = {
    name: PriorityClass(name=name, value=value)
    for name, value in (("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000))
}
_NO_CLASS = PriorityClass(name="")
_home = attrgetter("scheduler_name", "namespace", "group")
_standing = attrgetter("priority", "priority_class")


class Workload(Struct):
    """A PodGroup with its pods, or one pod with no group.

    A Volcano Job that has no group at the moment (it is new, or has ended) is one too, as are pods whose group is
    missing.
    """

    key: str
    queue: str
    created: int
    group: PodGroup | None = None
    job: Job | None = None
    missing_group: str = ""
    pods: list[Pod] = []  # In no particular order.
    priority: int = 0
    memo: JobMemo | None = None

    @property
    def kind(self) -> Literal["Job", "Spark", "PodGroup", "Pod"]:
        if self.job:
            return "Job"
        if any(pod.is_spark_driver for pod in self.pods):
            return "Spark"
        return "PodGroup" if self.group or self.missing_group else "Pod"

    @property
    def min_member(self) -> int:
        return max(1, self.group.min_member if self.group else self.job.min_available if self.job else 1)

    @property
    def run_time(self) -> int | None:
        """For its pods that declare none."""
        if self.group and self.group.run_time is not None:
            return self.group.run_time
        return self.job.run_time if self.job else None

    @property
    def started(self) -> bool:
        return any(pod.live for pod in self.pods if pod.node)

    @property
    def finished(self) -> bool:
        return bool(self.pods) and not any(pod.live for pod in self.pods)

    @property
    def suspended(self) -> bool:
        return bool((self.group and self.group.suspended) or (self.memo and self.memo.suspended))


def memo_of(workload: Workload) -> JobMemo:
    namespace, _, name = workload.key.partition("/")
    return workload.memo or JobMemo(namespace=namespace, name=name)


class Priorities:
    """Looks up priority classes, as the API server does when it admits a pod."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._classes = {**CRITICAL_CLASSES, **snapshot[PriorityClass]}
        defaults = [item for item in self._classes.values() if item.global_default]
        self._default = min(defaults, key=lambda item: (item.value, item.name), default=_NO_CLASS)

    def knows(self, name: str) -> bool:
        return not name or name in self._classes

    def of_pod(self, pod: Pod) -> int:
        return self._classes.get(pod.priority_class, self._default).value if pod.priority is None else pod.priority

    def of_job(self, workload: Workload) -> int:
        if own := self._own_class(workload):
            return own.value
        priorities = [self.of_pod(next(alike)) for _, alike in groupby(workload.pods, _standing)]
        return max(priorities) if priorities else self._default.value

    def may_evict(self, workload: Workload) -> bool:
        own = self._own_class(workload)
        return (own is None or own.preempts) and all(
            pod.preempts and self._classes.get(pod.priority_class, own or self._default).preempts
            for pod in workload.pods
            if pod.live and not pod.node
        )

    def _own_class(self, workload: Workload) -> PriorityClass | None:
        owner = workload.group or workload.job
        return self._classes.get(owner.priority_class) if owner else None


def workloads(snapshot: Snapshot, policy: Policy) -> dict[str, Workload]:
    """Every job of ours, by key. Where names collide, the later kind's key gains `:podgroup` or `:pod`."""
    jobs, groups, pods = snapshot[Job].values(), snapshot[PodGroup].values(), snapshot[Pod].values()
    return group_into_jobs(jobs, groups, pods, snapshot[JobMemo], Priorities(snapshot), policy)


def group_into_jobs(
    jobs: Iterable[Job],
    groups: Iterable[PodGroup],
    pods: Iterable[Pod],
    memos: Mapping[str, JobMemo],
    priorities: Priorities,
    policy: Policy,
) -> dict[str, Workload]:
    found = {(key := job.key): Workload(key, job.queue, job.created or 0, job=job) for job in jobs}
    by_group = _attach_groups(found, groups)
    loners: list[Pod] = []
    others_groups = set()
    for (scheduler, namespace, group), alike in groupby(pods, _home):
        if scheduler not in policy.scheduler_names:
            others_groups.add((namespace, group))
        elif not group:
            loners += alike
        elif workload := by_group.get((namespace, group)):
            workload.pods += alike
        else:
            for pod in alike:
                _attach_orphan(found, pod)
    for pod in loners:
        key = _free_key(found, pod.key, "pod")
        found[key] = Workload(key, pod.queue or DEFAULT_QUEUE, pod.created or 0, pods=[pod])
    # A group whose pods all name another scheduler is that scheduler's to admit.
    for name in others_groups & by_group.keys():
        if not by_group[name].pods:
            del found[by_group[name].key]

    for workload in found.values():
        workload.priority = priorities.of_job(workload)
        workload.memo = memos.get(workload.key)
        if workload.missing_group and not workload.job:
            first = min(workload.pods, key=lambda pod: (pod.created or 0, pod.name))
            workload.queue, workload.created = first.queue or DEFAULT_QUEUE, first.created or 0
    return found


def _attach_groups(found: dict[str, Workload], groups: Iterable[PodGroup]) -> dict[tuple[str, str], Workload]:
    by_group = {}
    # Newest first: a Job that was made again under its old name can overlap with its old group.
    for group in sorted(groups, key=lambda g: (not g.owner_job, -(g.created or 0), g.key)):
        key = f"{group.namespace}/{group.owner_job}"
        if not group.owner_job or (key in found and found[key].group):
            key = _free_key(found, group.key, "podgroup")
        workload = found[key] = found.get(key) or Workload(key, group.queue, group.created or 0)
        workload.group, workload.queue = group, group.queue
        by_group[group.namespace, group.name] = workload
    return by_group


def _attach_orphan(found: dict[str, Workload], pod: Pod) -> None:
    workload = found.get(f"{pod.namespace}/{pod.owner_job}")
    if workload is None or workload.group:
        key = f"{pod.namespace}/{pod.group}"
        if key in found and (found[key].group or found[key].job):
            key = f"{key}:podgroup"
        workload = found.setdefault(key, Workload(key, DEFAULT_QUEUE, 0))
    workload.missing_group = max(workload.missing_group, pod.group)
    workload.pods.append(pod)


def _free_key(found: dict[str, Workload], key: str, kind: str) -> str:
    return f"{key}:{kind}" if key in found else key
