"""When a job really ends, and what an eviction costs it."""

import msgspec
import pytest

from scheduler_core.model.objects import AnyObject
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Sandbox
from tests.scheduler_core.sandbox.manifests import T0, gang, job, nodes, order, pod, read, spark, task
from tests.scheduler_core.sandbox.stories import at_time, case, each, play, stories

SAVES = {"checkpoint-every": "20s"}
RESTARTS = "PodEvicted RestartJob"


def urgent(size, at=50):
    """It takes the room of `size` pods for 10 s."""
    return job(f"urgent{at}", size, at=at, run=10, priority="high")


# fmt: off
CASES = {
    "a pod outlasts its estimate": case(
        nodes(1), pod("j", run=10, notes={"actual-run-time": "1m"}), j="Completed 0-60"),
    "a group with no estimate ends": case(
        nodes(2), gang("j", 2, group_notes={"actual-run-time": "1m"}), j="Completed 0-60"),
    "a Job's actual run time beats its pods' estimates": case(
        nodes(1), job("j", task("w", run=500), notes={"actual-run-time": "0s"}), j="Completed 0-0"),
    "a pod goes on from its checkpoint": case(
        nodes(1), pod("j", run=100, notes=SAVES), urgent(1), j="Completed 0-50 60-120 evicted=1"),
    "so does a group, each time": case(
        nodes(2), gang("j", 2, run=100, group_notes=SAVES), urgent(2), urgent(2, at=90),
        j="Completed 0-50 60-90 100-140 evicted=4"),
    "and a Job, whose pods are made anew": case(
        nodes(2), job("j", 2, run=100, notes=SAVES, on=RESTARTS), urgent(1), urgent(1, at=90),
        j="Completed 0-50 60-90 100-140 evicted=4"),
    "a pod's interval beats its Job's": case(
        nodes(1), job("j", task("w", notes={"checkpoint-every": "0s"}), run=100, notes=SAVES), urgent(1),
        j="Completed 0-50 60-110 evicted=1"),
    "and a suspended Job": case(
        nodes(1), job("j", 1, run=100, notes=SAVES), order("suspend", "j", 50), order("resume", "j", 60),
        j="Completed 0-50 60-120"),
}
# fmt: on


@each(CASES)
def test_story(manifests, expected):
    assert stories(play(*manifests))["j"] == expected["j"]


@pytest.mark.parametrize("victim", [job("j", 1, run=100, notes=SAVES, on=RESTARTS), pod("j", run=100, notes=SAVES)])
@pytest.mark.parametrize("stored_at", [55, 70])
def test_checkpoints_outlast_a_restart_and_a_manifest_applied_again(victim, stored_at):
    stored = msgspec.json.encode(list(at_time(stored_at, nodes(1), victim, urgent(1)).snapshot))
    sandbox = Sandbox(Snapshot(msgspec.json.decode(stored, type=list[AnyObject])), T0 + stored_at)
    sandbox.apply(read(victim))
    sandbox.advance(T0 + 500)
    assert [pod.finished_at for pod in sandbox.workload("default/j").pods] == [T0 + 120]


@pytest.mark.parametrize(
    ("victim", "seconds"),
    [
        (gang("j", 2), [50, 50]),
        (gang("j", 2, group_notes=SAVES), [10, 10]),
        (job("j", 2, notes=SAVES, on=RESTARTS), [10, 10]),
        (job("j", 2, minimum=1, on=f"{RESTARTS} 5s"), [5, 50, 50]),
        (spark("j"), [50]),
        (job("j", task("a", run=20, code=1), task("b"), on="PodFailed RestartJob", maxRetry=2), []),
    ],
)
def test_only_what_an_eviction_ends_is_lost_and_only_since_the_last_checkpoint(victim, seconds):
    losses = at_time(58, nodes(2), victim, urgent(1)).drain().losses
    assert sorted(loss.seconds for loss in losses) == seconds
