"""That it passes every right plan is checked by `Outcome`, wherever the engine is tested."""

from dataclasses import replace

import pytest

from scheduler_core.model.objects import PoolSettings
from scheduler_core.model.plan import Binding, Eviction
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.safety.guard import Guard
from scheduler_core.workloads.grouping import workloads
from tests.scheduler_core.builders import amounts, gang, group, model, node, pod, pods, queue, run

CLUSTER = [
    *(node("big", 100), node("small", 2), node("few", 9, max_pods=1)),
    *(queue("capped", capability=2), queue("leaf", parent="capped"), queue("single", max_running_jobs=1)),
    *(queue("full", capability=1), pod("resident", 1, "full", on="big"), pod("extra", 1, "full")),
    *(pod("leaving", 1, on="small", terminating=True), pod("foreign", 0, on="few", scheduler_name="other")),
    *(pod("wide", 2), pod("gpu", gpu=1), pod("safe", 1, on="big", preemptable=False), *pods("one", 2, 1, "single")),
    *(gang("new", 2, 1), gang("old", 2, 1, on="big"), *pods("over", 3, 1, "leaf")),
    *(group("claiming", "leaf", min_resources=3), pod("driver", 1, group="claiming")),
    group("tasks", min_member=2, min_task_member={"ps": 1, "worker": 1}),
    *pods("worker", 2, 1, group="tasks", task="worker"),
]
# What is bound, what is evicted, and what the guard says.
CASES = [
    ("wide:small", "", "node small would hold 3 CPUs, and has 2 CPUs"),
    ("gpu:big", "", "node big would hold 1 GPU, and has 0 GPUs"),
    ("wide:few", "", "node few would hold 2 pods, and takes 1"),
    ("wide:gone", "", "there is no node gone"),
    ("wide:big wide:big", "", "it names ns/wide 2 times"),
    ("safe:big", "", "ns/safe is bound already"),
    ("new-0:big", "", "ns/new would be left with part of its minimum"),
    ("worker-0:big worker-1:big", "", "ns/tasks would be left with part of its minimum"),
    ("", "old-0", "ns/old would be left with part of its minimum"),
    ("over-0:big over-1:big over-2:big", "", "queue capped would hold 3 CPUs, and its limit is 2 CPUs"),
    ("extra:big", "", "queue full would hold 2 CPUs, and its limit is 1 CPU"),
    ("driver:big", "", "queue capped would hold 3 CPUs, and its limit is 2 CPUs"),
    ("one-0:big one-1:big", "", "queue single would hold 2 jobs, and its limit is 1"),
    ("", "safe", "ns/safe may not be evicted"),
    ("", "foreign", "ns/foreign is no live pod of this scheduler"),
    ("", "leaving", "ns/leaving is no live pod of this scheduler"),
]


def fault(binds, victims, **settings):
    outcome = run(*CLUSTER, **settings)
    bindings = [Binding(*f"ns/{bind}".split(":")) for bind in binds.split()]
    evictions = [Eviction(f"ns/{name}", "", "", "", "preempted", None, 0) for name in victims.split()]
    return outcome.fault_in(replace(outcome.plan, bindings=bindings, evictions=evictions, nominations=[]))


@pytest.mark.parametrize(("binds", "victims", "said"), CASES)
def test_a_broken_plan_is_caught(binds, victims, said):
    assert fault(binds, victims) == said


def test_nothing_is_evicted_while_evictions_are_off():
    assert fault("", "old-0 old-1") is None
    assert fault("", "old-0 old-1", evictions=False) == "ns/old-0 may not be evicted"


@pytest.mark.parametrize(
    ("victims", "cause", "age", "settings", "said"),
    [
        ("kept-0 kept-1", "preempted", 599, {}, "ns/kept has not had its minimum run time"),
        ("kept-0 kept-1", "preempted", 600, {}, None),
        ("kept-1", "reclaimed", 0, {}, "ns/kept has not had its minimum run time"),
        ("kept-0 kept-1", "moved", 600, {}, None),
        ("kept-0 kept-1", "moved", 600, {"moves": False}, "ns/kept-0 may not be moved"),
        ("bare", "moved", 600, {}, "ns/bare may not be moved"),
    ],
)
def test_minimum_run_times_and_moves_are_checked(victims, cause, age, settings, said):
    running = gang("kept", 2, 1, "leaf", min_member=1, on="n", replicated=True), pod("bare", 1, on="n")
    outcome = run(node("n", 9), queue("top", min_run_time=600), queue("leaf", parent="top"), *running, **settings)
    evictions = [Eviction(f"ns/{name}", "", "", "", cause, "ns/x", 0, age=age) for name in victims.split()]
    assert outcome.fault_in(replace(outcome.plan, evictions=evictions)) == said


def test_room_that_is_guaranteed_to_another_queue_is_not_given_away():
    outcome = run(node("n", 4), queue("idle", guarantee=3), pod("x", 2))
    said = outcome.fault_in(replace(outcome.plan, bindings=[Binding("ns/x", "n")]))
    assert said == "the queues would hold 5 CPUs, and the pool has 4 CPUs"


def test_a_job_that_has_changed_is_added_up_again():
    guard, faults = Guard(), []
    for running in (1, 2):
        outcome = run(node("n", 9), queue("default", capability=2), gang("old", running, 1, on="n"), pod("x", 1))
        plan, snapshot = replace(outcome.plan, bindings=[Binding("ns/x", "n")]), outcome.snapshot
        faults.append(guard.fault_in(plan, snapshot, workloads(snapshot, SchedulerSettings()), SchedulerSettings()))
    assert faults == [None, "queue default would hold 3 CPUs, and its limit is 2 CPUs"]


@pytest.mark.parametrize(
    ("queues", "said"),
    [
        (
            queue("a", node_pools={"H100": PoolSettings(capability=amounts(gpu=1))}),
            "queue a would hold 2 GPUs in node pool H100, and its limit is 1 GPU",
        ),
        (
            [queue("a"), queue("b", node_pools={"H100": PoolSettings(guarantee=amounts(gpu=7))})],
            "the queues would hold 9 GPUs in node pool H100, and the pool has 8 GPUs",
        ),
    ],
)
def test_limits_are_checked_in_each_node_pool(queues, said):
    outcome = run(model("T4"), model("H100"), queues, pod("x", 0, "a", gpu=2))
    assert outcome.bound == {"x": "t4-0"}
    assert outcome.fault_in(replace(outcome.plan, bindings=[Binding("ns/x", "h100-0")])) == said
