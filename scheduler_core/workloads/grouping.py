"""Groups pods into jobs."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import attrgetter

from scheduler_core.model.objects import DEFAULT_QUEUE, Job, JobMemo, Pod, PodGroup
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.workloads.priorities import Priorities
from scheduler_core.workloads.workload import Workload

_home = attrgetter("scheduler_name", "namespace", "group")


def workloads(snapshot: Snapshot, settings: SchedulerSettings) -> dict[str, Workload]:
    """Every job of ours, by key. Where names collide, the later kind's key gains `:podgroup` or `:pod`."""
    jobs, groups, pods = snapshot[Job].values(), snapshot[PodGroup].values(), snapshot[Pod].values()
    return group_into_jobs(jobs, groups, pods, snapshot[JobMemo], Priorities(snapshot), settings)


def group_into_jobs(
    jobs: Iterable[Job],
    groups: Iterable[PodGroup],
    pods: Iterable[Pod],
    memos: Mapping[str, JobMemo],
    priorities: Priorities,
    settings: SchedulerSettings,
) -> dict[str, Workload]:
    found = {(key := job.key): Workload(key, job.queue, job.created or 0, job=job) for job in jobs}
    by_group = _attach_groups(found, groups)
    loners: list[Pod] = []
    others_groups = set()
    for (scheduler, namespace, group), alike in groupby(pods, _home):
        if scheduler not in settings.scheduler_names:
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
