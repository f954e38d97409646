"""The pods-ready timeout: a job that does not come up in time gives its room back, and tries again later."""

from msgspec.structs import replace

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.model.amounts import total
from scheduler_core.model.objects import JobMemo, Pod, PodPhase
from scheduler_core.model.plan import Eviction
from scheduler_core.queues.tree import Branch
from scheduler_core.workloads.minimum import is_whole
from scheduler_core.workloads.protection import Protection
from scheduler_core.workloads.workload import Workload, memo_of

FIRST_BACKOFF = 60
LONGEST_BACKOFF = 3600


class Timeouts:
    def __init__(self, cache: ClusterCache, protection: Protection) -> None:
        self._cache, self._now, self._protection = cache, cache.now, protection
        self._memos: dict[str, JobMemo] = {}
        self._victims: list[Pod] = []
        self.evictions: list[Eviction] = []
        self.deadlines: set[int] = set()

    def enforce(self) -> None:
        """It comes before shares are divided: the rest of the cycle sees its victims as terminating."""
        for key, memo in self._cache.snapshot[JobMemo].items():
            if gang := self._cache.gangs.get(key):
                self._forget_what_has_passed(gang.workload, memo)
        for gang in sorted(self._cache.with_timeout, key=lambda gang: gang.key):
            self._check(gang.workload, gang.account.branch)
        if self._memos:
            self._cache.assume([*self._memos.values(), *self._victims])

    def _forget_what_has_passed(self, workload: Workload, memo: JobMemo) -> None:
        if memo.up and not workload.started:
            self._remember(workload, up=False)
        if memo.retry_at is not None:
            self.deadlines.add(memo.retry_at)
            if memo.retry_at <= self._now:
                self._remember(workload, retry_at=None)

    def _check(self, workload: Workload, leaf: Branch) -> None:
        timeout, memo = leaf.setting("pods_ready_timeout", *workload.owners), memo_of(workload)
        if timeout is None or memo.up:
            return
        if _is_up(workload):
            self._remember(workload, up=True)
            return
        pods = sorted(workload.running, key=lambda pod: pod.name)
        due = min(self._now if pod.bound_at is None else pod.bound_at for pod in pods) + timeout
        self.deadlines.add(due)
        if due > self._now or not self._protection.allows(pods):
            return
        self._protection.spend(pods)
        self._victims += [replace(pod, terminating=True) for pod in pods]
        self.evictions += [workload.eviction(pod, "pods_not_ready", None, self._now) for pod in pods]
        if (limit := leaf.setting("requeue_limit", *workload.owners)) is not None and memo.requeues >= limit:
            self._remember(workload, suspended=True)
        else:
            retry_at = self._now + min(FIRST_BACKOFF << min(memo.requeues, 16), LONGEST_BACKOFF)
            self.deadlines.add(retry_at)
            self._remember(workload, requeues=memo.requeues + 1, retry_at=retry_at)

    def _remember(self, workload: Workload, **changes: int | None) -> None:
        self._memos[workload.key] = replace(self._memos.get(workload.key) or memo_of(workload), **changes)


def _is_up(workload: Workload) -> bool:
    ready = [pod for pod in workload.pods if pod.ready and pod.live]
    succeeded = [pod for pod in workload.pods if pod.phase is PodPhase.SUCCEEDED]
    covered = total(pod.shape.requests for pod in ready + succeeded)
    least = workload.group.min_resources if workload.group else {}
    return is_whole(workload, ready) and all(covered.get(name, 0) >= amount for name, amount in least.items())
