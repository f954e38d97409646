"""What happened in a sandbox, in words."""

from msgspec import Struct

from scheduler_core.model.amounts import say_all, say_duration
from scheduler_core.model.objects import FINAL_PHASES, JobMemo, Pod
from scheduler_core.model.plan import Eviction
from scheduler_core.sandbox.lifecycle import goes_on, phase
from scheduler_core.workloads.workload import Workload, requests_of

_CAUSES = {
    "drained": "its node was drained",
    "pods_not_ready": "its job did not get ready in time",
    "max_run_time": "its job reached the max-run-time",
}


class Event(Struct, frozen=True, gc=False):
    """`type` is Submitted, Updated, Admitted, Started, Stopped (it waits again), Evicted, Crashed, PodFailed, Requeued,
    Stopping, Suspended, Resumed, Refused (a command that no longer applied), Deleted, or the phase entered: any of a
    Volcano Job's, and Completed or Failed for other jobs.
    """

    at: int
    job: str
    queue: str
    type: str
    message: str
    pod: str | None = None


class Loss(Struct, frozen=True, gc=False):
    """The work of one pod since its last checkpoint, which an eviction has thrown away."""

    queue: str
    seconds: int
    requests: tuple[tuple[str, int], ...]


class Standing(Struct, frozen=True, gc=False):
    """The facts about a job whose changes are events, whatever caused them."""

    started: bool = False
    suspended: bool = False
    outcome: str | None = None  # Not for a Volcano Job, whose controller announces its phases.

    @classmethod
    def of(cls, workload: Workload) -> "Standing":
        now_in = None if workload.job else phase(workload)
        return cls(workload.started, workload.suspended, now_in if now_in in FINAL_PHASES else None)


def news(before: Standing, after: Standing, workload: Workload) -> list[tuple[str, str]]:
    """The type and message of each event between two standings."""
    found = []
    if after.suspended != before.suspended:
        limit = "its queue's max-run-time" if workload.memo and workload.memo.stopped_after else "its requeue limit"
        cause = f"It reached {limit}" if workload.memo and workload.memo.suspended else "It is held"
        held = ("Suspended", f"{cause}, and waits for someone to resume it.")
        found.append(held if after.suspended else ("Resumed", "It waits for room again."))
    if before.started and not after.started and goes_on(workload):
        found.append(("Stopped", "None of its pods runs now, so it waits again."))
    if after.started and not before.started:
        bound = workload.running
        requests = say_all(requests_of(bound))
        nodes = _count(len({pod.node for pod in bound}), "node")
        found.append(("Started", f"{_count(len(bound), 'pod')} on {nodes}, with {requests}."))
    if after.outcome and after.outcome != before.outcome:
        failed = sum(bool(pod.exit_code) for pod in workload.pods)
        why = f"{_count(failed, 'pod')} failed." if failed else "Its pods have all ended."
        if (owner := workload.batch_job) and after.outcome == "Failed" and owner.backoff_limit is not None:
            why = f"{_count(owner.failed, 'pod')} failed or had to go, and its backoffLimit is {owner.backoff_limit}."
        found.append((after.outcome, why))
    return found


def say_eviction(eviction: Eviction) -> str:
    cause = f"{eviction.reason} for {eviction.for_job}" if eviction.for_job else _CAUSES[eviction.reason]
    age = eviction.run_time_lost if eviction.age is None else eviction.age
    return f"{eviction.pod} was evicted from {eviction.node} after {say_duration(age)}: {cause}."


def say_requeue(requeues: int, wait: int) -> tuple[str, str]:
    return "Requeued", f"Requeue {requeues}: it may start again in {say_duration(wait)}."


def say_stopping(before: JobMemo | None, after: JobMemo, now: int) -> tuple[str, str] | None:
    """The warning, if the later memo is the first to have it."""
    if after.warned_of is None or (before and before.warned_of == after.warned_of):
        return None
    return (
        "Stopping",
        f"It reaches its queue's max-run-time in {say_duration(after.warned_of - now)}, and is then stopped.",
    )


def say_exit(pod: Pod, now: int) -> tuple[str, str]:
    exited = f"{pod.key} exited with code {pod.exit_code}"
    if pod.finished:
        return "PodFailed", f"{exited}."
    return "Crashed", f"{exited}, and restarts in {say_duration((pod.restart_at or now) - now)}."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
