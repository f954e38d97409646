"""The pods-ready timeout: a job that does not come up in time gives its room back, and tries again later."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from scheduler_core.amounts import total
from scheduler_core.evictions.protection import Protection
from scheduler_core.jobs import Workload
from scheduler_core.objects import Job, JobMemo, PodGroup, PodPhase, Queue
from scheduler_core.plan import Eviction
from scheduler_core.tree import Tree

FIRST_BACKOFF = 60
LONGEST_BACKOFF = 3600


@dataclass
class Timeouts:
    """Updates each workload's memo as it goes."""

    tree: Tree
    now: int
    protection: Protection
    may_evict: bool
    evictions: list[Eviction] = field(default_factory=list)
    deadlines: set[int] = field(default_factory=set)

    def enforce(self, workloads: Iterable[Workload]) -> None:
        for workload in sorted(workloads, key=lambda item: item.key):
            if workload.memo and workload.memo.up and not workload.started:
                remember(workload, up=False)
            if workload.memo and workload.memo.retry_at is not None:
                self.deadlines.add(workload.memo.retry_at)
                if workload.memo.retry_at <= self.now:
                    remember(workload, retry_at=None)
            timeout = self.timeout_of(workload)
            if timeout is not None and workload.started and not (workload.memo and workload.memo.up):
                self._check(workload, timeout)

    def timeout_of(self, workload: Workload) -> int | None:
        settings = (source.pods_ready_timeout for source in self._sources(workload))
        return next((timeout for timeout in settings if timeout is not None), None)

    def _check(self, workload: Workload, timeout: int) -> None:
        if _is_up(workload):
            remember(workload, up=True)
            return
        pods = sorted((pod for pod in workload.pods if pod.node and pod.live), key=lambda pod: pod.name)
        since = [self.now if pod.bound_at is None else pod.bound_at for pod in pods]
        self.deadlines.add(min(since) + timeout)
        if min(since) + timeout > self.now or not self.may_evict or not self.protection.allows(pods):
            return
        self.protection.spend(pods)
        self.evictions += [
            Eviction(pod.key, pod.node, workload.key, workload.queue, "pods_not_ready", None, self.now - bound_at)
            for pod, bound_at in zip(pods, since, strict=True)
        ]
        requeues = workload.memo.requeues if workload.memo else 0
        limit = next((s.requeue_limit for s in self._sources(workload) if s.requeue_limit is not None), None)
        if limit is not None and requeues >= limit:
            remember(workload, suspended=True)
        else:
            retry_at = self.now + min(FIRST_BACKOFF << min(requeues, 16), LONGEST_BACKOFF)
            self.deadlines.add(retry_at)
            remember(workload, requeues=requeues + 1, retry_at=retry_at)

    def _sources(self, workload: Workload) -> list[Job | PodGroup | Queue]:
        """Nearest first. A job outside the tree is foreign, and has none."""
        branch = self.tree.named.get(workload.queue)
        if branch is None or workload.missing_group:
            return []
        return [owner for owner in (workload.group, workload.job) if owner] + [above.spec for above in branch.path]


def remember(workload: Workload, **changes: int | None) -> None:
    """Changes its memo, and forgets one that says nothing."""
    namespace, _, name = workload.key.partition("/")
    blank = JobMemo(namespace=namespace, name=name)
    memo = replace(workload.memo or blank, **changes)
    workload.memo = None if memo == blank else memo


def _is_up(workload: Workload) -> bool:
    ready = [pod for pod in workload.pods if pod.phase is PodPhase.SUCCEEDED or (pod.ready and pod.live)]
    covered = total(pod.shape.requests for pod in ready)
    least = workload.group.min_resources if workload.group else {}
    return len(ready) >= workload.min_member and all(covered.get(name, 0) >= amount for name, amount in least.items())
