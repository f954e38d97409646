"""Which waiting pods their queues would let run, were there nodes for all. An autoscaler must see only those."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from scheduler_core.model import reasons
from scheduler_core.model.amounts import in_node_pool
from scheduler_core.model.objects import Pod, PodPhase
from scheduler_core.model.plan import Plan, QueueFigures, Reason, Waiting
from scheduler_core.workloads.minimum import GangMinimum
from scheduler_core.workloads.workload import Workload, requests_of

# More nodes would help only with these.
NODES_ARE_SHORT = frozenset(("NoRoom", "ReclaimDeferred", "NoNodeMatches", "ExceedsCluster"))


def beyond_limits(plan: Plan, jobs: Mapping[str, Workload]) -> dict[str, Reason]:
    """By key, the pods that wait for nodes and would then wait for a limit, as those ahead of them had started."""
    short = [entry for entry in plan.pending if entry.reason.code in NODES_ARE_SHORT and entry.job in jobs]
    if not short or not any(_has_limits(queue) for queue in plan.queues):
        return {}
    headroom, found = _Headroom(plan, jobs), dict[str, Reason]()
    for entry in sorted(short, key=lambda entry: (entry.position is None, entry.position)):
        found.update(headroom.take(entry, jobs[entry.job]))
    return found


class _Headroom:
    def __init__(self, plan: Plan, jobs: Mapping[str, Workload]) -> None:
        self._queues = {queue.name: queue for queue in plan.queues}
        self._placed = {pod for pod, _ in (*plan.bindings, *plan.nominations)}
        self._added: Counter[tuple[str, str]] = Counter()  # By queue and resource.
        self._running: Counter[str] = Counter()
        if any(queue.spec.max_running_jobs is not None for queue in plan.queues):
            started = (job for job in jobs.values() if any(map(self._has_a_place, job.pods)))
            self._running.update(queue.name for job in started for queue in self._path(job.queue))

    def take(self, entry: Waiting, job: Workload) -> Iterator[tuple[str, Reason]]:
        """Counts the job's minimum, and then each further pod that fits. Gives the others."""
        if not (path := list(filter(_has_limits, self._path(job.queue)))):
            return
        placed, minimum = list(filter(self._has_a_place, job.pods)), GangMinimum(job)
        for pod in (*placed, *(pod for pod in job.pods if pod.phase is PodPhase.SUCCEEDED)):
            minimum.add(pod, 1)
        waiting = [pod for pod in job.pods if pod.live and not (self._has_a_place(pod) or pod.shape.gates)]
        waiting.sort(key=lambda pod: (pod.created or 0, pod.name))
        first = minimum.choose(waiting, lambda pod: pod)
        names, held, least = {pod.name for pod in first}, _requests(placed), Counter(job.min_resources)
        pool, started = entry.home if len(entry.node_pools) == 1 else "", bool(placed)
        for step in filter(None, [first, *([pod] for pod in waiting if pod.name not in names)]):
            more = ((held + _requests(step)) | least) - (held | least if started else held)
            if reason := self._obstacle(path, more, pool, starts=not started):
                yield from ((pod.key, reason) for pod in (waiting if step is first else step))
                if step is first:
                    return
                continue
            for queue in path:
                self._running[queue.name] += not started
                for resource, amount in more.items():
                    self._added.update(
                        {(queue.name, name): amount for name in {resource, in_node_pool(pool, resource)}}
                    )
            held, started = held + _requests(step), True

    def _obstacle(self, path: Sequence[QueueFigures], more: Counter[str], pool: str, *, starts: bool) -> Reason | None:
        for queue in path:
            if starts and (most := queue.spec.max_running_jobs) is not None and self._running[queue.name] >= most:
                return reasons.AtJobLimit(queue.name, self._running[queue.name], most)
            for where in dict.fromkeys(("", pool)):
                figures = queue.node_pools.get(where, queue)
                for resource, limit in (queue.spec.in_node_pool(where) if where else queue.spec).capability.items():
                    name, own = in_node_pool(where, resource), (figures.allocated, figures.reserved)
                    claimed = sum(amounts.get(resource, 0) for amounts in own) + self._added[queue.name, name]
                    if more[resource] and claimed + more[resource] > limit:
                        return reasons.AtCapability(queue.name, name, more[resource], claimed, limit)
        return None

    def _has_a_place(self, pod: Pod) -> bool:
        return pod.live and (bool(pod.node) or pod.key in self._placed)

    def _path(self, name: str | None) -> Iterator[QueueFigures]:
        while name in self._queues:
            yield self._queues[name]
            name = self._queues[name].parent


def _has_limits(queue: QueueFigures) -> bool:
    return bool(queue.spec.capability or queue.spec.node_pools) or queue.spec.max_running_jobs is not None


def _requests(pods: Sequence[Pod]) -> Counter[str]:
    return Counter(requests_of(pods))
