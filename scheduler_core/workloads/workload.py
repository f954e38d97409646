"""A job, as the scheduler, the pages and the API all speak of it."""

from typing import Literal

from msgspec import Struct

from scheduler_core.model.objects import Job, JobMemo, Pod, PodGroup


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
