import pytest
from msgspec.structs import replace

from scheduler_core.model.objects import Job, Pod, PodGroup, Script
from tests.scheduler_core.sandbox.manifests import T0, job, nodes, order, task
from tests.scheduler_core.sandbox.stories import at_time, case, each, play, stories

FAILS = task("bad", run=10, code=3)
STAYS = task("stays", 2)
LEADS = task("lead", run=10)
CRASHES = task("crashes", run=10, code=1, restart="OnFailure")
INTRUDER = job("high", 4, at=10, run=20, priority="high")

# fmt: off
CASES = {
    # Completion
    "every pod succeeds": case(job("j", task("a", run=10), task("b", run=20)), j="Completed 0-20"),
    "with no run time it never ends": case(job("j", 2), j="Running 0-"),
    "a pod's run time beats its Job's": case(job("j", task("w", run=10), run=99), j="Completed 0-10"),
    "success ends a pod that would always restart": case(job("j", task("w", restart=None), run=10), j="Completed 0-10"),
    "a run time of zero": case(job("j", 2, run=0), j="Completed 0-0"),
    "a failure fails it once the rest have ended": case(job("j", FAILS, task("w", run=30)), j="Failed 0-30"),
    "a failed pod is not made again": case(job("j", FAILS, STAYS), j="Running 0-"),
    "enough successes outweigh a failure": case(job("j", FAILS, 2, minimum=2, run=30), j="Completed 0-30"),
    "too few successes": case(job("j", task("bad", 2, code=1), 1, minimum=2, run=30), j="Failed 0-30"),
    "a task misses its own minimum": case(
        job("j", FAILS, task("w", 3, minimum=1), run=30), j="Failed 0-30"),
    "minSuccess completes it early": case(job("j", LEADS, STAYS, minSuccess=1), j="Completed 0-10"),
    "minSuccess is missed": case(job("j", FAILS, 2, minimum=1, minSuccess=3, run=30), j="Failed 0-30"),
    "with no replicas it stays Running": case(job("j", 0), j="Running TooFewPods"),
    "a TTL of zero does not hide the outcome": case(job("j", FAILS, ttlSecondsAfterFinished=0), j="Failed 0-10"),
    # Events and actions
    "PodFailed RestartJob: three runs in all": case(
        job("j", FAILS, STAYS, on="PodFailed RestartJob"), j="Failed 0-10 10-20 20-30"),
    "PodFailed RestartJob with maxRetry 1": case(
        job("j", FAILS, on="PodFailed RestartJob", maxRetry=1), j="Failed 0-10"),
    "PodFailed AbortJob": case(job("j", FAILS, STAYS, on="PodFailed AbortJob"), j="Aborted 0-10 Suspended"),
    "PodFailed TerminateJob": case(job("j", FAILS, STAYS, on="PodFailed TerminateJob"), j="Terminated 0-10"),
    "PodFailed CompleteJob": case(job("j", FAILS, STAYS, on="PodFailed CompleteJob"), j="Completed 0-10"),
    "PodFailed RestartPod": case(job("j", FAILS, STAYS, on="PodFailed RestartPod"), j="Failed 0-30"),
    "PodFailed RestartTask": case(job("j", FAILS, STAYS, on="PodFailed RestartTask", maxRetry=5), j="Failed 0-50"),
    "PodFailed ResumeJob does nothing": case(job("j", FAILS, STAYS, on="PodFailed ResumeJob"), j="Running 0-"),
    "pods that fail together cost one retry": case(
        job("j", task("bad", 3, run=10, code=1), on="PodFailed RestartPod"), j="Failed 0-10 10-20 20-30"),
    "PodEvicted RestartJob": case(
        job("j", 3, run=50, on="PodEvicted RestartJob"), INTRUDER,
        j="Completed 0-10 30-80 evicted=3", high="Completed 10-30"),
    "PodEvicted RestartJob with no retry left": case(
        job("j", 3, on="PodEvicted RestartJob", maxRetry=1), INTRUDER,
        j="Failed 0-10 evicted=3", high="Completed 10-30"),
    "PodEvicted AbortJob": case(
        job("j", 3, on="PodEvicted AbortJob"), INTRUDER, j="Aborted 0-10 evicted=3 Suspended", high="Completed 10-30"),
    "PodEvicted TerminateJob": case(
        job("j", 3, on="PodFailed,PodEvicted TerminateJob"), INTRUDER,
        j="Terminated 0-10 evicted=3", high="Completed 10-30"),
    "the controller's own kills are not evictions": case(
        job("j", FAILS, STAYS, on=["PodFailed RestartJob", "PodEvicted TerminateJob"]), j="Failed 0-10 10-20 20-30"),
    "TaskCompleted CompleteJob": case(job("j", LEADS, STAYS, on="TaskCompleted CompleteJob"), j="Completed 0-10"),
    "TaskCompleted waits for every replica": case(
        job("j", task("w", 6, minimum=1, run=10), task("stays"), on="TaskCompleted CompleteJob"), j="Completed 0-20"),
    "TaskCompleted of one task only": case(
        job("j", LEADS, task("main", run=30, on="TaskCompleted CompleteJob"), STAYS), j="Completed 0-30"),
    "TaskFailed at the third restart, after back-offs of 10, 20 and 40 s": case(
        job("j", CRASHES, on="TaskFailed TerminateJob"), j="Terminated 0-100"),
    "TaskFailed adds up the task's pods": case(
        job("j", task("w", 2, retries=2, run=10, code=1, restart="Always"), on="TaskFailed RestartJob"),
        j="Failed 0-20 20-40 40-60"),
    "a crash is not PodFailed": case(
        job("j", CRASHES, on=["PodFailed TerminateJob", "TaskFailed AbortJob"]), j="Aborted 0-100 Suspended"),
    "Unknown when a failure breaks the gang": case(
        job("j", FAILS, STAYS, on="Unknown TerminateJob"), j="Terminated 0-10"),
    "Unknown counts only until the first kill": case(
        job("j", FAILS, STAYS, on="Unknown RestartJob"), j="Running 0-10 10-"),
    "* matches a failure": case(job("j", FAILS, STAYS, on="* TerminateJob"), j="Terminated 0-10"),
    "* matches TaskCompleted too": case(job("j", LEADS, on="* RestartJob"), j="Failed 0-10 10-20 20-30"),
    # Precedence
    "an exit code matches": case(job("j", FAILS, STAYS, on="3 TerminateJob"), j="Terminated 0-10"),
    "another exit code does not": case(job("j", FAILS, STAYS, on="4 TerminateJob"), j="Running 0-"),
    "an exit code before an event": case(
        job("j", FAILS, on=["3 TerminateJob", "PodFailed CompleteJob"]), j="Terminated 0-10"),
    "an event before an exit code": case(
        job("j", FAILS, on=["PodFailed CompleteJob", "3 TerminateJob"]), j="Completed 0-10"),
    "the task's policy before the Job's": case(
        job("j", task("w", run=10, code=1, on="PodFailed TerminateJob"), on="PodFailed RestartJob"),
        j="Terminated 0-10"),
    # Timeouts
    "a timeout delays the action": case(job("j", FAILS, STAYS, on="PodFailed TerminateJob 30s"), j="Terminated 0-40"),
    "a delayed restart of pods": case(
        job("j", task("bad", 2, run=10, code=1), STAYS, on="PodFailed RestartPod 5s"), j="Failed 0-45"),
    "a Job that ends first drops the action": case(job("j", FAILS, on="PodFailed RestartJob 30s"), j="Failed 0-10"),
    "PodEvicted times out": case(
        job("j", 1, on="PodEvicted TerminateJob 15s"), INTRUDER,
        j="Terminated 0-10 @25 evicted=1", high="Completed 10-30"),
    "PodEvicted is forgotten once the pod runs again": case(
        job("j", 1, on="PodEvicted TerminateJob 25s"), INTRUDER,
        j="Running 0-10 30- evicted=1", high="Completed 10-30"),
    "PodPending times out": case(
        job("a", 4), job("j", 1, at=5, on="PodPending TerminateJob 1m"), a="Running 0-", j="Terminated @65"),
    "PodPending is forgotten once the pod runs": case(
        job("a", 4, run=30), job("j", 1, at=5, on="PodPending TerminateJob 1m"), a="Completed 0-30", j="Running 30-"),
    "PodPending needs a timeout": case(job("j", 1, on="PodPending TerminateJob"), j="Running 0-"),
    "PodPending restarts until the retries run out": case(
        job("a", 4), job("j", 2, at=5, on="PodPending RestartJob 1m"), a="Running 0-", j="Failed @185"),
    # dependsOn
    "a task waits for another to be ready": case(
        job("j", task("a", ready=20), task("b", after="a"), minimum=1, run=30), j="Completed 0-50"),
    "or to have succeeded": case(
        job("j", task("a", ready="never"), task("b", after="a"), minimum=1, run=30), j="Completed 0-60"),
    "for all of several": case(
        job("j", task("a", ready=5), task("b", ready=20), task("c", after="a b"), minimum=1, run=30),
        j="Completed 0-50"),
    "for any of several": case(
        job("j", task("a", ready=5), task("b", ready=20), task("c", after="a b", iteration="any"), minimum=1, run=30),
        j="Completed 0-35"),
    "a gang that needs the later task never fills": case(
        job("j", task("a"), task("b", after="a")), j="Pending TooFewPods"),
    # Scaling
    "scaling up": case(job("j", 1, run=30), job("j", 3, at=10, run=30), j="Completed 0-40"),
    "scaling down frees room": case(
        job("j", 4), job("b", 2, at=5), job("j", 2, at=10), j="Running 0-", b="Running 10-"),
    "a lower minimum lets it start": case(
        job("j", 6, run=10), job("j", 6, at=30, minimum=3, run=10), j="Completed 30-50"),
    "applying an ended Job again does not rerun it": case(
        job("j", 1, run=10), job("j", 1, at=30, run=10), j="Completed 0-10"),
    # Commands
    "suspend": case(job("j", 2), order("suspend", "j", 10), j="Aborted 0-10 Suspended"),
    "suspend and resume": case(
        job("j", 2, run=60), order("suspend", "j", 10), order("resume", "j", 30), j="Completed 0-10 30-90"),
    "a resume when the minimum has already succeeded": case(
        job("j", LEADS, task("w", run=50), minimum=1), order("suspend", "j", 20), order("resume", "j", 30),
        j="Completed 0-20 30-80"),
    "the third resume fails it": case(
        job("j", 1), [[order("suspend", "j", at), order("resume", "j", at + 5)] for at in (10, 20, 30)],
        j="Failed 0-10 15-20 25-30 @35"),
    "restart": case(job("j", 2, run=60), order("restart", "j", 10), j="Completed 0-10 10-70"),
    "a command that comes too late": case(job("j", 1, run=5), order("restart", "j", 10), j="Completed 0-5"),
}
# fmt: on


@each(CASES)
def test_lifecycle(manifests, expected):
    assert stories(play(nodes(4), manifests)) == expected


@pytest.mark.parametrize(
    ("manifests", "phases"),
    [
        (job("j", LEADS), "Running Completed"),
        (job("j", LEADS, STAYS, on="TaskCompleted CompleteJob"), "Running Completing Completed"),
        (job("j", FAILS, on="PodFailed TerminateJob"), "Running Terminating Terminated"),
        (
            job("j", FAILS, on="PodFailed RestartJob", maxRetry=2),
            "Running Restarting Pending Running Restarting Failed",
        ),
        ([job("j", 1), INTRUDER], "Running Pending Running"),
        (
            [job("j", 1), order("suspend", "j", 5), order("resume", "j", 9)],
            "Running Aborting Aborted Restarting Pending Running",
        ),
    ],
)
def test_every_phase_is_recorded(manifests, phases):
    past = at_time(99, nodes(4), manifests).snapshot[Job]["default/j"].past_phases
    assert [phase for _, phase in past] == ["Pending", *phases.split()]


@pytest.mark.parametrize(
    ("action", "remade"),
    [
        ("RestartPod", "w-3"),
        ("RestartPartition", "w-2 w-3"),
        ("RestartTask", "w-0 w-1 w-2 w-3"),
        ("RestartJob", "ps-0 w-0 w-1 w-2 w-3"),
    ],
)
def test_a_restart_remakes_only_its_target(action, remade):
    spec = job("j", task("ps"), task("w", 4, partition=2), on=f"PodFailed {action}")
    sandbox = at_time(0, nodes(5), spec)
    doomed = sandbox.snapshot[Pod]["default/j-w-3"]
    sandbox.advance(T0 + 10, [replace(doomed, run_time=10, script=Script(exit_code=1))])
    pods = sandbox.snapshot[Pod].values()
    assert sorted(pod.name[2:] for pod in pods if pod.bound_at == T0 + 10) == remade.split()
    assert [pod.phase for pod in pods] == ["Running"] * 5
    assert sandbox.snapshot[Job]["default/j"].retry_count == 1


def test_a_resume_keeps_the_pods_that_have_succeeded():
    spec = job("j", task("long", run=50), task("short", run=20))
    snapshot = at_time(99, nodes(2), spec, order("suspend", "j", 30), order("resume", "j", 40)).snapshot
    assert {pod.task: pod.finished_at - T0 for pod in snapshot[Pod].values()} == {"short": 20, "long": 90}
    assert snapshot[Job]["default/j"].phase == "Completed"


def test_an_ended_job_keeps_its_finished_pods_and_loses_the_rest():
    snapshot = at_time(99, nodes(4), job("j", FAILS, STAYS, on="PodFailed RestartJob")).snapshot
    assert [(pod.name, pod.exit_code) for pod in snapshot[Pod].values()] == [("j-bad-0", 3)]
    assert not snapshot[PodGroup]


@pytest.mark.parametrize(
    ("on", "deleted_at"), [((), [40]), ("PodFailed TerminateJob", [40]), ("PodFailed AbortJob", [])]
)
def test_the_ttl_deletes_a_job_that_has_ended(on, deleted_at):
    manifests = nodes(1), job("j", FAILS, on=on, ttlSecondsAfterFinished=30)
    assert [event.at - T0 for event in play(*manifests).events if event.type == "Deleted"] == deleted_at
    snapshot = at_time(99, *manifests).snapshot
    assert len(snapshot[Job]) == len(snapshot[Pod]) == (not deleted_at)
