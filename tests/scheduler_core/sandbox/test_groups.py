"""Spark applications, plain PodGroups and bare pods, and the pods-ready timeout."""

from scheduler_core.model.objects import JobMemo, Pod
from tests.scheduler_core.sandbox.manifests import T0, gang, group, job, nodes, order, pod, queue, spark, task
from tests.scheduler_core.sandbox.stories import at_time, case, each, play, stories

TWO_MINUTES = {"pods-ready-timeout": "2m"}
ONE_REQUEUE = TWO_MINUTES | {"requeue-limit": 1}
BY_PRIORITY = [spark(name, 0, at, 10, queue="q", priority=name) for at, name in enumerate(("low", "medium", "high"))]
NEVER_UP = task("master"), task("worker"), task("stuck", ready="never")

# fmt: off
CASES = {
    "S1: a paused queue starts no driver": case(
        nodes(8), queue("q", weight=0, cap=1), BY_PRIORITY,
        low="Pending QueuePaused", medium="Pending QueuePaused", high="Pending QueuePaused"),
    "S1: unpaused, they run one at a time by priority": case(
        nodes(8), queue("q", weight=0, cap=1), BY_PRIORITY, queue("q", 30, weight=1, cap=1),
        high="Completed 30-40", medium="Completed 40-50", low="Completed 50-60"),
    "S2: the second driver starts when the first ends": case(
        nodes(8), queue("q", cap=2), [spark(name, run=60, minimum=1, cpu=2, queue="q") for name in "ab"],
        a="Completed 0-60", b="Completed 60-120"),
    "quota is held for executors that come later": case(
        nodes(8), queue("q", cap=3), spark("s", 2, run=60, executors_at=30, cpu=3, queue="q"),
        job("j", 1, at=5, run=5, queue="q"), s="Completed 0-60", j="Completed 60-65"),
    "the group before the driver": case(nodes(2), spark("s", at=20, run=10, group_at=0), s="Completed 20-30"),
    "the group after the driver": case(nodes(2), spark("s", run=10, group_at=20), s="Completed 20-30"),
    "a failed driver fails the application": case(nodes(2), spark("s", run=10, code=1), s="Failed 0-10"),
    "executors go before their driver": case(
        nodes(4), spark("s", 3), job("high", 2, at=10, run=10, priority="high"),
        s="Running 0- evicted=2", high="Completed 10-20"),
    "an evicted driver comes back, and its executors with it": case(
        nodes(3), spark("s", 2, run=50), job("high", 3, at=10, run=10, priority="high"),
        s="Completed 0-10 20-70 evicted=3", high="Completed 10-20"),
    "an owned pod with no group": case(
        nodes(2), pod("owner", 10, run=20), pod("owned", owner="owner"),
        owner="Completed 10-30", owned="Completed 10-30"),
    "a group's run time serves its pods": case(
        nodes(2), gang("g", 2, group_notes={"run-time": "1m"}), g="Completed 0-60"),
    "a group with a failed member fails": case(
        nodes(2), group("g", 2), pod("a", 0, "g", run=5, code=1), pod("b", 0, "g", run=9), g="Failed 0-9"),
    "a bare pod fails": case(nodes(1), pod("p", run=5, code=1), p="Failed 0-5"),
    "a suspended group gives up its room": case(
        nodes(2), gang("g", 2), job("j", 2, at=1), order("suspend", "g", 10),
        g="Suspended 0-10 Suspended", j="Running 10-"),
    "a resumed application starts afresh": case(
        nodes(2), spark("s", run=60), order("suspend", "s", 10), order("resume", "s", 30), s="Completed 0-10 30-90"),
    "three kinds of job under one name": case(
        nodes(3), job("x", 1, run=1), gang("x", 1, run=2), pod("x", run=3),
        **{"x": "Completed 0-1", "x:podgroup": "Completed 0-2", "x:pod": "Completed 0-3"}),
    "ready in time": case(
        nodes(2), job("j", task("w", 2, ready=119), run=500, notes=TWO_MINUTES), j="Completed 0-500"),
    "the requeue limit suspends a Job": case(
        nodes(3), job("j", *NEVER_UP, notes=ONE_REQUEUE), j="Pending 0-120 180-300 evicted=6 Suspended"),
    "a queue's timeout and limit serve its groups": case(
        nodes(2), queue("q", notes=ONE_REQUEUE), gang("g", 2, queue="q", ready="never"),
        g="Suspended 0-120 180-300 evicted=4 Suspended"),
    "a resume starts the count again, and spends no retry": case(
        nodes(3), job("j", *NEVER_UP, notes=ONE_REQUEUE, maxRetry=1), order("resume", "j", 1000),
        j="Pending 0-120 180-300 1000-1120 1180-1300 evicted=12 Suspended"),
    "a group is resumed likewise": case(
        nodes(1), gang("g", 1, group_notes=TWO_MINUTES | {"requeue-limit": 0}, ready="never"),
        order("resume", "g", 500), g="Suspended 0-120 500-620 evicted=2 Suspended"),
    "the back-off outlasts a restart of the Job": case(
        nodes(3), job("j", *NEVER_UP, notes=TWO_MINUTES, on="PodEvicted RestartJob"),
        j="Failed 0-120 180-300 420-540 evicted=9"),
}
# fmt: on


@each(CASES)
def test_groups(manifests, expected):
    assert stories(play(manifests)) == expected


def bound(sandbox):
    return sorted(pod.name for pod in sandbox.snapshot[Pod].values() if pod.node and pod.live)


def test_s2_the_executor_binds_while_the_other_driver_is_at_capability():
    applications = [spark(name, run=60, minimum=1, cpu=2, queue="q") for name in "ab"]
    sandbox = at_time(59, nodes(8), queue("q", cap=2), applications)
    assert bound(sandbox) == ["a-driver", "a-exec-0"]
    assert [(job.job, job.reason.code) for job in sandbox.plan.pending] == [("default/b", "AtCapability")]
    assert "default/b-exec-0" not in sandbox.snapshot[Pod]
    sandbox.advance(T0 + 60)
    assert bound(sandbox) == ["b-driver", "b-exec-0"]


def test_s2b_drivers_leave_room_for_their_executors():
    sandbox = at_time(0, nodes(16), queue("q", cap=8), [spark(f"s{n:02}", run=60, queue="q") for n in range(20)])
    for wave in range(5):
        assert bound(sandbox) == [f"s{wave * 4 + n:02}-{role}" for n in range(4) for role in ("driver", "exec-0")]
        sandbox.advance(sandbox.now + 60)
    assert sum(event.type == "Completed" for event in sandbox.drain().events) == 20


def test_s3_a_gang_that_never_gets_ready_backs_off():
    manifests = nodes(3), job("j", *NEVER_UP, notes=TWO_MINUTES)
    record = play(*manifests, until=430)
    assert stories(record) == {"j": "Running 0-120 180-300 420- evicted=6"}
    assert {(item.reason, item.run_time_lost) for _, item in record.evictions} == {("pods_not_ready", 120)}
    assert [event.at - T0 for event in record.events if event.type == "Requeued"] == [120, 300]
    memo = at_time(400, *manifests).snapshot[JobMemo]["default/j"]
    assert (memo.requeues, memo.retry_at) == (2, T0 + 420)


def test_s4_executors_that_never_get_ready_give_the_quota_to_the_next_job():
    stuck = spark("s", 2, ready="never", minimum=1, cpu=3, queue="q", notes=TWO_MINUTES)
    record = play(nodes(8), queue("q", cap=3), stuck, job("next", 3, at=1, queue="q"))
    assert stories(record) == {"s": "Inqueue 0-120 evicted=3 AtCapability", "next": "Running 120-"}
