"""The one answer to whether a gang is whole, what it is missing, and which of its pods are surplus."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from scheduler_core.model.objects import Pod, PodPhase
from scheduler_core.workloads.workload import Workload

T = TypeVar("T")


class GangMinimum:
    """A job's `minMember` and `minTaskMember`, with a count of the pods that fill them.

    Nominated pods count unless told otherwise. Nothing can be bound or evicted on the strength of them.
    """

    __slots__ = ("_bound", "_in_task", "_nominated", "size", "tasks")

    def __init__(self, workload: Workload) -> None:
        self.size, by_task = workload.min_member, workload.group.min_task_member if workload.group else None
        self.tasks: dict[str, int] = {}
        # As in Volcano: a Job whose minimum is below its tasks' is content with any of its pods.
        if by_task and sum(by_task.values()) <= self.size:
            self.tasks = {task: count for task, count in sorted(by_task.items()) if count}
        self._bound = self._nominated = 0
        self._in_task = {task: [0, 0] for task in self.tasks} if self.tasks else {}  # Bound and nominated.

    def add(self, task: str, pods: int, *, nominated: bool = False) -> None:
        """Counts pods that run or have succeeded, or takes them off if `pods` is negative."""
        if nominated:
            self._nominated += pods
        else:
            self._bound += pods
        if task in self._in_task:
            self._in_task[task][nominated] += pods

    def filled(self, *, nominated: bool = True) -> int:
        return self._bound + nominated * self._nominated

    def missing(self, *, nominated: bool = True) -> int:
        in_tasks = sum(self.missing_by_task(nominated=nominated).values()) if self.tasks else 0
        return max(self.size - self._bound - nominated * self._nominated, in_tasks)

    def missing_by_task(self, *, nominated: bool = True) -> dict[str, int]:
        return {
            task: short
            for task, (bound, named) in self._in_task.items()
            if (short := self.tasks[task] - bound - nominated * named) > 0
        }

    def is_surplus(self, task: str, *, nominated: bool) -> bool:
        """Whether the gang is whole without one of its counted pods."""
        self.add(task, -1, nominated=nominated)
        missing = self.missing(nominated=nominated)
        self.add(task, 1, nominated=nominated)
        return not missing

    def choose(self, pods: Sequence[T], task_of: Callable[[T], str], *, nominated: bool = True) -> list[T]:
        """The first of these that fill what is missing, as far as they can."""
        missing = self.missing(nominated=nominated)
        if not (by_task := self.tasks and self.missing_by_task(nominated=nominated)):
            return list(pods[:missing])
        spare, chosen = missing - sum(by_task.values()), []
        for pod in pods:
            if by_task.get(task := task_of(pod)):
                by_task[task] -= 1
                chosen.append(pod)
            elif spare:
                spare -= 1
                chosen.append(pod)
            elif len(chosen) == missing:
                break
        return chosen


def is_whole(workload: Workload, working: Iterable[Pod]) -> bool:
    """Whether these pods, with those that have succeeded, make the job's minimum."""
    minimum = GangMinimum(workload)
    for pod in (*working, *(pod for pod in workload.pods if pod.phase is PodPhase.SUCCEEDED)):
        minimum.add(pod.task, 1)
    return not minimum.missing()
