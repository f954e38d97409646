"""A job, as the scheduler, the pages and the API all speak of it."""

from operator import attrgetter
from typing import Literal

from msgspec import Struct

from scheduler_core.model.amounts import Amounts, total
from scheduler_core.model.objects import FINISHED, Job, JobMemo, Pod, PodGroup
from scheduler_core.model.plan import Cause, Eviction

FREE_RUN_TIME = 60  # A run of up to this long is no loss.
_phase = attrgetter("phase")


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
    def owners(self) -> list[PodGroup | Job]:
        """The objects that may carry its settings, the one that decides first."""
        return [owner for owner in (self.group, self.job) if owner]

    @property
    def min_member(self) -> int:
        return max(1, self.group.min_member if self.group else self.job.min_available if self.job else 1)

    @property
    def min_resources(self) -> Amounts:
        """Its group's, less the requests of the pods that have ended. A pod whose owner replaces it still counts."""
        least = self.group.min_resources if self.group else {}
        if not least or FINISHED.isdisjoint(map(_phase, self.pods)):
            return least
        ended = total(pod.shape.requests for pod in self.pods if pod.finished and not pod.owner_pod)
        return {name: left for name, amount in least.items() if (left := amount - ended.get(name, 0)) > 0}

    @property
    def running(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.node and pod.live]

    @property
    def run_time(self) -> int | None:
        """For its pods that declare none."""
        if self.group and self.group.run_time is not None:
            return self.group.run_time
        return self.job.run_time if self.job else None

    def age(self, now: int) -> int:
        """For how long its oldest running pod has run."""
        return max((pod.age_on_node(now) for pod in self.running), default=0)

    def checkpoint_every(self, pod: Pod) -> int | None:
        for source in (pod, self.group, self.job):
            if source and source.checkpoint_every is not None:
                return source.checkpoint_every
        return None

    def unsaved(self, pod: Pod, ran: int) -> int:
        """The part of a run that came after its last checkpoint."""
        every = self.checkpoint_every(pod)
        return ran if every is None else ran % every if every else 0

    def at_stake(self, pod: Pod, now: int) -> int:
        """The run time that evicting a pod would lose, at most."""
        age, every = pod.age_on_node(now), self.checkpoint_every(pod)
        return age if every is None else min(age, every)

    @property
    def started(self) -> bool:
        return any(pod.live for pod in self.pods if pod.node)

    @property
    def finished(self) -> bool:
        return bool(self.pods) and not any(pod.live for pod in self.pods)

    @property
    def suspended(self) -> bool:
        return bool((self.group and self.group.suspended) or (self.memo and self.memo.suspended))

    def eviction(self, pod: Pod, cause: Cause, for_job: str | None, now: int) -> Eviction:
        age = pod.age_on_node(now)
        lost = self.unsaved(pod, age)
        return Eviction(pod.key, pod.node, self.key, self.queue, cause, for_job, lost, pod.shape.requests, age)


def memo_of(workload: Workload) -> JobMemo:
    namespace, _, name = workload.key.partition("/")
    return workload.memo or JobMemo(namespace=namespace, name=name)
