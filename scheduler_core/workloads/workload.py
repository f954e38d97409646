"""A job, as the scheduler, the pages and the API all speak of it."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from scheduler_core.model.amounts import Amounts
from scheduler_core.model.leaders import LEADER_LABELS, leader_title
from scheduler_core.model.objects import (
    BATCH_JOB,
    FINISHED,
    USER_LABEL,
    Job,
    JobMemo,
    Owner,
    Ownership,
    Pod,
    PodGroup,
    PodPhase,
)
from scheduler_core.model.plan import AnyCause, Eviction
from scheduler_core.model.topology import SubgroupPolicy, TopologyRule

FREE_RUN_TIME = 60  # A run of up to this long is no loss.
_phase, _labels, _topology = attrgetter("phase"), attrgetter("labels"), attrgetter("topology")
_requests = attrgetter("shape.requests")


class Workload(Struct):
    """A PodGroup with its pods, the pods of one owner, or one pod with neither.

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
    ownership: Ownership | None = None  # Only where that makes it a job. Its `group`, if any, is then automatic.
    controllers: Sequence[Owner] = ()  # Its pods' owners, as far as they are known, the outermost first.

    @property
    def kind(self) -> str:
        """Job, Spark, PodGroup, Pod, or its owner's."""
        if self.job:
            return "Job"
        if any(pod.is_spark_driver for pod in self.pods):
            return "Spark"
        if self.ownership:
            return self.ownership.kind
        return "PodGroup" if self.group or self.missing_group else "Pod"

    @property
    def owner(self) -> Owner | None:
        """The one that it is named for."""
        if not (self.controllers and (own := self.ownership)):
            return None
        return next((o for o in self.controllers if (o.name, o.owner_kind.lower()) == (own.job, own.head)), None)

    @property
    def batch_job(self) -> Owner | None:
        return self.owner if self.ownership and self.ownership.kind == BATCH_JOB else None

    @property
    def uid(self) -> str:
        """It tells the job from an earlier one of its name, and stays the same as its objects come and go."""
        if head := self.job or (self.owner if self.ownership else self.group):
            return head.uid
        if self.ownership and self.ownership.controller.uid:
            return self.ownership.controller.uid
        return min(self.pods, key=lambda pod: (pod.created or 0, pod.name)).uid if self.pods else ""

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def user(self) -> str:
        """By the label on one of its owners, else on its pods, else its namespace."""
        labelled = (name for pod in self.pods or self.templates if (name := pod.labels.get(USER_LABEL)))
        return next((owner.user for owner in self.owners if owner.user), "") or min(labelled, default=self.namespace)

    @property
    def owners(self) -> list[PodGroup | Job | Owner]:
        """The objects that may carry its settings, the one that decides first."""
        return [owner for owner in (self.group, self.job, *self.controllers) if owner]

    def setting(self, name: str) -> int | None:
        for owner in (self.group, self.job, *self.controllers):
            if owner and (value := getattr(owner, name)) is not None:
                return int(value)
        return None

    @property
    def min_member(self) -> int:
        if self.ownership and (named := [owner.min_member for owner in self.controllers if owner.min_member]):
            # A JobSet that names no minimum needs those of all its Jobs.
            is_sum = self.ownership.kind == "JobSet" and not (self.owner and self.owner.min_member)
            return max((sum(named) if is_sum else named[0]) - self._succeeded_and_gone(), 1)
        return max(1, self.group.min_member if self.group else self.job.min_available if self.job else 1)

    def _succeeded_and_gone(self) -> int:
        """Pods that have succeeded count towards the minimum, also once they have been cleaned up."""
        done = sum(owner.succeeded for owner in self.controllers)
        return done and max(done - sum(pod.phase is PodPhase.SUCCEEDED for pod in self.pods), 0)

    @property
    def topology(self) -> tuple[TopologyRule, ...]:
        """The rules that keep all its pods together."""
        if own := next((owner.topology for owner in self.owners if owner.topology), None):
            return own
        return min(set(filter(None, map(_topology, self.pods))), key=repr, default=())

    @property
    def subgroups(self) -> tuple[SubgroupPolicy, ...]:
        return self.group.subgroups if self.group else ()

    @property
    def templates(self) -> list[Pod]:
        return [task.template for owner in (self.job, *self.controllers) if owner for task in owner.tasks]

    def title_of(self, pod: Pod) -> str:
        """What a pod that leads it is called, such as driver or head. Empty for any other."""
        return leader_title(pod.labels) or (pod.task if self.job and pod.task == self.job.leader_task else "")

    @property
    def leaders(self) -> list[Pod]:
        if not (self.job and self.job.leader_task) and all(map(LEADER_LABELS.isdisjoint, map(_labels, self.pods))):
            return []
        return list(filter(self.title_of, self.pods))

    @property
    def min_resources(self) -> Amounts:
        """Its group's, less the requests of the pods that have ended. A pod whose owner replaces it still counts."""
        least = self.group.min_resources if self.group else {}
        if not least or FINISHED.isdisjoint(map(_phase, self.pods)):
            return least
        ended = requests_of(pod for pod in self.pods if pod.finished and not pod.owner_pod)
        return {name: left for name, amount in least.items() if (left := amount - ended.get(name, 0)) > 0}

    @property
    def running(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.node and pod.live]

    @property
    def run_time(self) -> int | None:
        """For its pods that declare none."""
        return self.setting("run_time")

    @property
    def longest_run_time(self) -> int | None:
        """Of its pods, as far as any declares one."""
        declared = (self.run_time if pod.run_time is None else pod.run_time for pod in self.pods or self.templates)
        return max((seconds for seconds in declared if seconds is not None), default=self.run_time)

    @property
    def run_began(self) -> int | None:
        """Since when it has had a pod running, as far as that is known."""
        times = [pod.bound_at for pod in self.running if pod.bound_at is not None]
        return min(*times, self.memo.began) if times and self.memo and self.memo.began else min(times, default=None)

    @property
    def waits_since(self) -> int:
        """Since it was submitted, or last evicted."""
        return max(self.created, (self.memo and self.memo.evicted_at) or 0)

    @property
    def due(self) -> int | None:
        """When its `sla-waiting-time` passes."""
        wait = self.setting("sla_waiting_time")
        return None if wait is None else self.created + wait

    def age(self, now: int) -> int:
        """For how long its oldest running pod has run."""
        return max((pod.age_on_node(now) for pod in self.running), default=0)

    def checkpoint_every(self, pod: Pod) -> int | None:
        return self.setting("checkpoint_every") if pod.checkpoint_every is None else pod.checkpoint_every

    def unsaved(self, pod: Pod, ran: int) -> int:
        """The part of a run that came after its last checkpoint."""
        every = self.checkpoint_every(pod)
        return ran if every is None else ran % every if every else 0

    def at_stake(self, pod: Pod, now: int) -> int:
        """The run time that evicting a pod would lose, at most."""
        return run_time_at_stake(pod.age_on_node(now), self.checkpoint_every(pod))

    @property
    def started(self) -> bool:
        return any(pod.live for pod in self.pods if pod.node)

    @property
    def finished(self) -> bool:
        return bool(self.pods) and not any(pod.live for pod in self.pods)

    @property
    def suspended(self) -> bool:
        if self.controllers and all(
            owner.suspended for owner in [o for o in self.controllers if o.tasks] or self.controllers
        ):
            return True
        return bool((self.group and self.group.suspended) or (self.memo and self.memo.suspended))

    @property
    def outcome(self) -> str:
        """Completed or Failed, once its owner says so."""
        return owner.outcome if (owner := self.owner) else ""

    def eviction(self, pod: Pod, cause: AnyCause, for_job: str | None, now: int) -> Eviction:
        age = pod.age_on_node(now)
        lost = self.unsaved(pod, age)
        user = user_of(pod, self.owners)
        return Eviction(pod.key, pod.node, self.key, self.queue, cause, for_job, lost, pod.shape.requests, age, user)


def requests_of(pods: Iterable[Pod]) -> Amounts:
    """Their sum. A job's pods mostly ask for the same, and are then counted at one go."""
    result: Amounts = {}
    for requests, alike in groupby(map(_requests, pods)):
        count = len(list(alike))
        for resource, amount in requests:
            result[resource] = result.get(resource, 0) + amount * count
    return result


def run_time_at_stake(age: int, checkpoint_every: int | None) -> int:
    return age if checkpoint_every is None or age < checkpoint_every else checkpoint_every


def user_of(pod: Pod, owners: Iterable[PodGroup | Job | Owner]) -> str:
    """Whose usage a pod counts as. Empty where that is its namespace."""
    user = next((owner.user for owner in owners if owner.user), "") or pod.labels.get(USER_LABEL, "")
    return "" if user == pod.namespace else user


def memo_of(workload: Workload) -> JobMemo:
    namespace, _, name = workload.key.partition("/")
    return workload.memo or JobMemo(namespace=namespace, name=name)
