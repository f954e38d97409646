"""Manifests that leave out, or freeze, what a real cluster would fill in."""

import pytest

from scheduler_core.manifests import convert
from scheduler_core.sandbox.simulation import simulate
from tests.scheduler_core.sandbox.manifests import budget, gang, group, job, nodes, pod, read, task
from tests.scheduler_core.sandbox.stories import play, stories


def test_a_pod_with_no_restart_policy_ends_with_its_exit_code():
    failing = job("j", task("w", run=10, code=3, restart=None), on="3 TerminateJob")
    played = play(nodes(2), failing, pod("p", run=10, code=1, restart=None))
    assert stories(played) == {"j": "Terminated 0-10", "p": "Failed 0-10"}


@pytest.mark.parametrize("spec", [{"minAvailable": 2}, {"minAvailable": 1}, {}])
def test_a_budget_with_a_status_is_spent_once(spec):
    limit = budget("low", **spec) | {"status": {"disruptionsAllowed": 2}}
    played = play(nodes(4), limit, job("low", 4, minimum=1), job("high", 4, minimum=1, at=10, priority="high"))
    assert played.jobs["default/low"].evictions == 2


def test_a_budget_with_a_status_recovers_with_its_pods():
    limit = budget("low", maxUnavailable=1) | {"status": {"disruptionsAllowed": 1}}
    visitors = [job(f"high{at}", 1, at=at, run=10, priority="high") for at in (10, 50)]
    assert play(nodes(2), limit, job("low", 2, minimum=1), visitors).jobs["default/low"].evictions == 2


def test_a_wide_job_reserves_in_a_file_with_no_timestamps():
    small = [pod(f"small-{number}", run=170) for number in range(10)]
    manifests = [*nodes(2), pod("long", run=1000, nodeName="n0"), *gang("a-wide", 2, run=10), *small]
    for item in manifests:
        del item["metadata"]["creationTimestamp"]
    assert simulate(read(manifests)).jobs["default/a-wide"].started == 1000


def test_a_gang_that_failures_leave_short_says_so():
    played = play(nodes(2), job("j", task("w", 3, run=10, code=1), minimum=2))
    assert played.jobs["default/j"].waits_because.message == (
        "With 2 pods failed and not replaced, it has 1 of the 2 pods that it needs."
    )


def test_a_group_marked_as_not_preemptable_stays():
    low = gang("low", 1, group_notes={"volcano.sh/preemptable": "false"})
    assert stories(play(nodes(1), low, job("high", 1, at=10, priority="high")))["low"] == "Running 0-"


@pytest.mark.parametrize(
    ("name", "owners"), [("j", []), ("j-abc", []), ("other", [{"kind": "Job", "name": "j"}])], ids=str
)
def test_a_job_takes_its_group_and_pods_without_owner_references(name, owners):
    owner, its_group = job("j", 2, run=10), group(name, 2)
    owner["metadata"]["uid"], its_group["metadata"]["ownerReferences"] = "abc", owners
    items = [owner, its_group, pod("j-w-0", group=name), pod("j-w-1", group=name)]
    together = convert({"kind": "List", "items": items}, "test").objects
    assert stories(play(nodes(2), together)) == {"j": "Completed 0-10"}
