"""A last look at a plan before it is carried out. It adds up the pods afresh, and shares no books with the engine."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from scheduler_core.amounts import say_named, total
from scheduler_core.jobs import Workload
from scheduler_core.objects import Node, Pod, PodPhase
from scheduler_core.plan import Plan
from scheduler_core.snapshot import Policy, Snapshot

_JOBS = ""  # Running jobs are added up like one more resource.


def fault_in(plan: Plan, snapshot: Snapshot, jobs: Mapping[str, Workload], policy: Policy) -> str | None:
    """The first way in which it would break room, a gang or a limit, in words. `jobs` are the snapshot's."""
    if not (plan.bindings or plan.evictions):
        return None
    keys = {item.pod for item in (*plan.bindings, *plan.nominations)} | {item.pod for item in plan.evictions}
    names = {(pod.namespace, pod.group or pod.name) for key in keys if (pod := snapshot[Pod].get(key))}
    touched = [job for job in jobs.values() if job.pods and _is_among(job, names, keys)]
    faults = chain(
        _deeds(plan, {pod.key: pod for job in touched for pod in job.pods}, policy),
        _room(plan, snapshot),
        _gangs(plan, touched),
        _limits(plan, jobs.values(), touched),
    )
    return next(faults, None)


def _is_whole(job: Workload, staying: list[Pod]) -> bool:
    counted = staying + [pod for pod in job.pods if pod.phase is PodPhase.SUCCEEDED]
    by_task = Counter(job.group.min_task_member if job.group else {})
    tasks_met = by_task.total() > job.min_member or Counter(pod.task for pod in counted) >= by_task
    return len(counted) >= job.min_member and tasks_met


def _is_among(job: Workload, names: set[tuple[str, str]], keys: set[str]) -> bool:
    """Its first pod rules most jobs out, which spares a look at every pod of the cluster."""
    first = job.pods[0]
    likely = job.missing_group or (first.namespace, first.group or first.name) in names
    return bool(likely) and any(pod.key in keys for pod in job.pods)


def _deeds(plan: Plan, ours: dict[str, Pod], policy: Policy) -> Iterator[str]:
    placed, evicted = [key for key, _ in (*plan.bindings, *plan.nominations)], [item.pod for item in plan.evictions]
    for key, times in Counter(placed + evicted).items():
        if key not in ours or not ours[key].live:
            yield f"{key} is no live pod of this scheduler"
        elif times > 1:
            yield f"it names {key} {times} times"
    yield from (f"{key} is bound already" for key in placed if ours[key].node)
    for key in evicted:
        if not (policy.evictions and ours[key].node and ours[key].preemptable):
            yield f"{key} may not be evicted"


def _room(plan: Plan, snapshot: Snapshot) -> Iterator[str]:
    """A victim's room counts as taken, as it is until that pod has gone."""
    pods, arriving = snapshot[Pod], defaultdict[str, list[Pod]](list)
    for key, name in plan.bindings:
        arriving[name].append(pods[key])
    present = defaultdict[str, list[Pod]](list)
    for pod in pods.values() if arriving else ():
        if pod.node in arriving and not pod.finished:
            present[pod.node].append(pod)
    for name, newcomers in arriving.items():
        node, everyone = snapshot[Node].get(name), present[name] + newcomers
        if node is None:
            yield f"there is no node {name}"
            continue
        if node.max_pods is not None and len(everyone) > node.max_pods:
            yield f"node {name} would hold {len(everyone):,} pods, and takes {node.max_pods:,}"
        taken = _requests(everyone)
        for resource in _requests(newcomers):
            if taken[resource] > (most := node.allocatable.get(resource, 0)):
                held, has = say_named(resource, taken[resource]), say_named(resource, most)
                yield f"node {name} would hold {held}, and has {has}"


def _gangs(plan: Plan, touched: list[Workload]) -> Iterator[str]:
    bound, evicted = dict(plan.bindings), {item.pod for item in plan.evictions}
    for job in touched:
        if any(pod.key in bound or pod.key in evicted for pod in job.pods):
            staying = _staying(job, evicted) + [pod for pod in job.pods if pod.key in bound]
            if staying and not _is_whole(job, staying):
                yield f"{job.key} would be left with part of its minimum"


def _limits(plan: Plan, jobs: Iterable[Workload], touched: list[Workload]) -> Iterator[str]:
    """A queue that is above a limit already, as after that was lowered, only may not rise."""
    placed, evicted = dict((*plan.bindings, *plan.nominations)), {item.pod for item in plan.evictions}
    limits = {item.name: item.spec.capability | _job_limit(item.spec.max_running_jobs) for item in plan.queues}
    paths: dict[str | None, list[str]] = {None: []}
    for item in plan.queues:
        paths[item.name] = [item.name, *paths[item.parent]]
    watched = {name for job in touched for name in paths.get(job.queue, ()) if limits[name]}
    below = {name for name, path in paths.items() if watched.intersection(path)}
    before, after = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    moved, others = {job.key for job in touched}, defaultdict(list)
    for job in (job for job in jobs if job.queue in below and not job.missing_group) if below else ():
        staying = _staying(job, evicted)
        if job.key in moved:
            new = [pod for pod in job.pods if not pod.node and pod.key in placed]
            before[job.queue].update(_claims(job, staying + [pod for pod in new if pod.nominated_node]))
            after[job.queue].update(_claims(job, staying + new))
        else:
            others[job.queue].append(_claims(job, staying).items())
    for name, claims in others.items():
        before[name].update(unmoved := total(claims))
        after[name].update(unmoved)
    for item in (item for item in reversed(plan.queues) if item.name in below):
        for held in (before, after):
            held[item.name] |= Counter(item.guaranteed)
            held[item.parent or ""].update(held[item.name])
        for resource, limit in limits[item.name].items():
            if (amount := after[item.name][resource]) > max(limit, before[item.name][resource]):
                said = f"{amount:,} jobs" if resource == _JOBS else say_named(resource, amount)
                most = f"{limit:,}" if resource == _JOBS else say_named(resource, limit)
                yield f"queue {item.name} would hold {said}, and its limit is {most}"


def _job_limit(most: int | None) -> dict[str, int]:
    return {} if most is None else {_JOBS: most}


def _staying(job: Workload, evicted: set[str]) -> list[Pod]:
    return [pod for pod in job.pods if pod.node and pod.live and not (evicted and pod.key in evicted)]


def _claims(job: Workload, members: list[Pod]) -> dict[str, int]:
    if not members:
        return {}
    claims = _requests(members)
    for resource, least in job.group.min_resources.items() if job.group else ():
        claims[resource] = max(claims.get(resource, 0), least)
    return claims | {_JOBS: 1}


def _requests(pods: list[Pod]) -> dict[str, int]:
    return total(pod.shape.requests for pod in pods)
