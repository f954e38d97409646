"""The pods-ready timeout: a job that does not come up in time gives its room back, and tries again later."""

from msgspec.structs import replace

from scheduler_core.model.amounts import total
from scheduler_core.model.objects import Job, JobMemo, Object, Pod, PodGroup, PodPhase, Queue
from scheduler_core.model.plan import Eviction
from scheduler_core.queues.tree import Branch
from scheduler_core.workloads.minimum import is_whole
from scheduler_core.workloads.protection import Protection
from scheduler_core.workloads.workload import Workload, memo_of

FIRST_BACKOFF = 60
LONGEST_BACKOFF = 3600


class Timeouts:
    """Decides before the cycle proper, which then sees `changes`: its victims as terminating, and the new memos."""

    def __init__(self, now: int, protection: Protection) -> None:
        self._now, self._protection = now, protection
        self._memos: dict[str, JobMemo] = {}
        self._victims: list[Pod] = []
        self.evictions: list[Eviction] = []
        self.deadlines: set[int] = set()

    @property
    def changes(self) -> list[Object]:
        return [*self._memos.values(), *self._victims]

    def refresh(self, workload: Workload, memo: JobMemo) -> None:
        """Forgets what no longer holds. Every job with a memo needs this first."""
        if memo.up and not workload.started:
            self._remember(workload, up=False)
        if memo.retry_at is not None:
            self.deadlines.add(memo.retry_at)
            if memo.retry_at <= self._now:
                self._remember(workload, retry_at=None)

    def enforce(self, workload: Workload, leaf: Branch) -> None:
        timeout, memo = timeout_of(workload, leaf), memo_of(workload)
        if timeout is None or memo.up or not workload.started:
            return
        if _is_up(workload):
            self._remember(workload, up=True)
            return
        pods = sorted(workload.running, key=lambda pod: pod.name)
        since = [self._now if pod.bound_at is None else pod.bound_at for pod in pods]
        self.deadlines.add(min(since) + timeout)
        if min(since) + timeout > self._now or not self._protection.allows(pods):
            return
        self._protection.spend(pods)
        self._victims += [replace(pod, terminating=True) for pod in pods]
        self.evictions += [
            Eviction(
                pod.key,
                pod.node,
                workload.key,
                workload.queue,
                "pods_not_ready",
                None,
                self._now - bound_at,
                pod.shape.requests,
            )
            for pod, bound_at in zip(pods, since, strict=True)
        ]
        limit = next((s.requeue_limit for s in _sources(workload, leaf) if s.requeue_limit is not None), None)
        if limit is not None and memo.requeues >= limit:
            self._remember(workload, suspended=True)
        else:
            retry_at = self._now + min(FIRST_BACKOFF << min(memo.requeues, 16), LONGEST_BACKOFF)
            self.deadlines.add(retry_at)
            self._remember(workload, requeues=memo.requeues + 1, retry_at=retry_at)

    def _remember(self, workload: Workload, **changes: int | None) -> None:
        self._memos[workload.key] = replace(self._memos.get(workload.key) or memo_of(workload), **changes)


def timeout_of(workload: Workload, leaf: Branch) -> int | None:
    for source in (workload.group, workload.job):
        if source and source.pods_ready_timeout is not None:
            return source.pods_ready_timeout
    for above in leaf.path:
        if above.spec.pods_ready_timeout is not None:
            return above.spec.pods_ready_timeout
    return None


def _sources(workload: Workload, leaf: Branch) -> list[Job | PodGroup | Queue]:
    """Nearest first."""
    return [owner for owner in (workload.group, workload.job) if owner] + [above.spec for above in leaf.path]


def _is_up(workload: Workload) -> bool:
    ready = [pod for pod in workload.pods if pod.ready and pod.live]
    covered = total(
        pod.shape.requests for pod in workload.pods if pod.phase is PodPhase.SUCCEEDED or (pod.ready and pod.live)
    )
    least = workload.group.min_resources if workload.group else {}
    return is_whole(workload, ready) and all(covered.get(name, 0) >= amount for name, amount in least.items())
