"""Runs that the clock ends.

A job that does not come up within its pods-ready timeout gives its room back, and tries again later. One that reaches
its maximum run time is stopped, whatever marks protect it.
"""

from msgspec.structs import replace

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.model.objects import JobMemo, Pod, PodPhase
from scheduler_core.model.plan import Cause, Eviction
from scheduler_core.queues.tree import Branch
from scheduler_core.workloads.minimum import is_whole
from scheduler_core.workloads.protection import Protection
from scheduler_core.workloads.run_limits import RunLimit
from scheduler_core.workloads.workload import Workload, memo_of, requests_of

FIRST_BACKOFF = 60
LONGEST_BACKOFF = 3600


class Timeouts:
    def __init__(self, cache: ClusterCache, protection: Protection) -> None:
        self._cache, self._now, self._protection = cache, cache.now, protection
        self._memos: dict[str, JobMemo] = {}
        self._victims: list[Pod] = []
        self._ended: set[str] = set()
        self.evictions: list[Eviction] = []
        self.deadlines: set[int] = set()

    def enforce(self) -> None:
        """It comes before shares are divided: the rest of the cycle sees its victims as terminating."""
        for key, memo in self._cache.snapshot[JobMemo].items():
            if gang := self._cache.gangs.get(key):
                self._forget_what_has_passed(gang.workload, memo)
        for gang in sorted(self._cache.with_timeout, key=lambda gang: gang.key):
            self._check(gang.workload, gang.account.branch)
        limited = self._cache.run_limits.items()
        self.deadlines.add(min((own.warn_at for _, own in limited if own.warn_at > self._now), default=0))
        due = [(gang.key, gang, own) for gang, own in limited if own.warn_at <= self._now or own.is_unrecorded]
        for _, gang, limit in sorted(due):
            self._limit_run(gang.workload, limit)
        if self._memos:
            self._cache.assume([*self._memos.values(), *self._victims])

    def _forget_what_has_passed(self, workload: Workload, memo: JobMemo) -> None:
        if (memo.up or memo.began or memo.warned_of) and not workload.started:
            self._remember(workload, up=False, began=None, warned_of=None)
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
        self._evict(workload, pods, "pods_not_ready")
        if (limit := leaf.setting("requeue_limit", *workload.owners)) is not None and memo.requeues >= limit:
            self._remember(workload, suspended=True)
        else:
            retry_at = self._now + min(FIRST_BACKOFF << min(memo.requeues, 16), LONGEST_BACKOFF)
            self.deadlines.add(retry_at)
            self._remember(workload, requeues=memo.requeues + 1, retry_at=retry_at)

    def _limit_run(self, workload: Workload, limit: RunLimit) -> None:
        self.deadlines.add(limit.stop_at)
        if limit.is_unrecorded:
            self._remember(workload, began=limit.began)
        if limit.stop_at > self._now:
            if limit.warn_at <= self._now and memo_of(workload).warned_of != limit.stop_at:
                self._remember(workload, warned_of=limit.stop_at)
            return
        pods = sorted(workload.running, key=lambda pod: pod.name)
        if workload.key not in self._ended and self._protection.budgets_allow(pods):
            self._evict(workload, pods, "max_run_time")
            self._remember(workload, suspended=True, stopped_after=limit.stop_at - limit.began)

    def _evict(self, workload: Workload, pods: list[Pod], cause: Cause) -> None:
        self._protection.spend(pods)
        self._ended.add(workload.key)
        self._victims += [replace(pod, terminating=True) for pod in pods]
        self.evictions += [workload.eviction(pod, cause, None, self._now) for pod in pods]

    def _remember(self, workload: Workload, **changes: int | None) -> None:
        self._memos[workload.key] = replace(self._memos.get(workload.key) or memo_of(workload), **changes)


def _is_up(workload: Workload) -> bool:
    ready = [pod for pod in workload.pods if pod.ready and pod.live]
    succeeded = [pod for pod in workload.pods if pod.phase is PodPhase.SUCCEEDED]
    covered = requests_of(ready + succeeded)
    least = workload.group.min_resources if workload.group else {}
    return is_whole(workload, ready) and all(covered.get(name, 0) >= amount for name, amount in least.items())
