"""Small clusters with their right victims."""

from unittest.mock import patch

import pytest

from scheduler_core.cycle.evictions.by_domain import DomainSearch
from scheduler_core.model.objects import (
    DisruptionBudget,
    Job,
    JobMemo,
    LifecyclePolicy,
    PodPhase,
    PriorityClass,
    QueueMemo,
    Script,
    Task,
)
from scheduler_core.scheduler import schedule
from tests.scheduler_core.builders import (
    NOON,
    amounts,
    by_job,
    cluster,
    gang,
    group,
    matching,
    near,
    node,
    nodes,
    pod,
    pods,
    queue,
    run,
)

AB = [queue("a"), queue("b")]
ENG_AND_SCI = [queue("eng"), queue("dev", parent="eng"), queue("prod", parent="eng"), queue("sci")]


def all_evicted(result):
    return [name for outcome in result.until_settled() for name in outcome.evicted]


def budget(name="budget", **fields):
    return DisruptionBudget(name=name, namespace="ns", selector=matching(keep="yes"), **fields)


def test_e1_preemption_frees_quota():
    low, high = pod("low", 0, "q", gpu=3, on="n"), pod("high", 0, "q", gpu=3, priority="high")
    first = run(node("n", gpu=8), queue("q", capability=amounts(gpu=3)), low, high)
    assert (first.evicted, first.nominated, first.bound) == ({"low": "preempted"}, {"high": "n"}, {})
    assert first.messages["high"] == "Room is kept for it. It waits for 1 pod to end: ns/low."
    assert first.then(victims_end=False).bound == {}, "The capability is not really free until the victim has gone."
    assert first.then().bound == {"high": "n"}


def test_e2_a_lower_priority_waits():
    assert all_evicted(run(nodes(1, 2), pod("high", 2, on="n0", priority="high"), pod("low", 2))) == []


def test_e3_a_guarantee_evicts_only_once_it_is_wanted():
    running = [pod(f"x-{number}", 1, "a", on=f"n{number // 10}") for number in range(100)]
    idle = run(nodes(10, 10), queue("a"), queue("b", guarantee=50), running)
    assert idle.evicted == {}
    busy = idle.then(pods("y", 80, 1, "b"))
    assert list(busy.evicted.values()) == ["reclaimed"] * 50
    assert (len(busy.then().bound), busy.then().evicted) == (50, {})


def test_e4_a_terminating_victim_is_not_followed_by_another():
    first = run(nodes(1, 11), AB, pods("x", 11, 1, "a", on="n0"), pod("y", 1, "b"))
    assert len(first.evicted) == 1
    second = first.then(pod("replacement", 1, "a"), victims_end=False)
    assert (second.evicted, second.bound, second.nominated) == ({}, {}, {"y": "n0"})
    assert second.then().bound == {"y": "n0"}


@pytest.mark.parametrize(("size", "victims"), [(3, {"c": 2, "d": 2}), (4, {"c": 2, "d": 2}), (5, {}), (6, {})])
@pytest.mark.parametrize("spec", [{"allowed": 0}, {"max_unavailable": 0}, {"min_available": "100%"}])
def test_e5_whole_gangs_outside_a_budget(size, victims, spec):
    low = [gang(name, 2, 1, on="n0", labels={"keep": "yes" if name in "ab" else "no"}) for name in "abcd"]
    assert (
        by_job(all_evicted(run(nodes(1, 8), *low, budget(**spec), gang("high", size, 1, priority="high")))) == victims
    )


def test_e6_surplus_pods_go_before_the_job():
    high = [gang(name, 4, 1, priority="high") for name in "xy"]
    evicted = all_evicted(run(nodes(1, 12), gang("low", 12, 1, min_member=1, on="n0"), *high))
    assert sorted(evicted) == sorted(f"low-{number}" for number in range(4, 12))


def test_e7_siblings_settle_their_own_split():
    running = [*pods("dev", 6, 1, "dev", on="n0"), *pods("sci", 6, 1, "sci", on="n0")]
    assert by_job(all_evicted(run(nodes(1, 12), ENG_AND_SCI, running, pods("prod", 6, 1, "prod")))) == {"dev": 3}


@pytest.mark.parametrize(("kept", "victims"), [("", {"dev": 6}), ("dev", {}), ("eng", {})])
def test_e8_reclaim_across_the_tree(kept, victims):
    change = [queue(kept, parent="eng" if kept == "dev" else "root", reclaimable=False)] if kept else []
    result = run(nodes(1, 12), ENG_AND_SCI, change, pods("dev", 12, 1, "dev", on="n0"), pods("sci", 12, 1, "sci"))
    assert by_job(all_evicted(result)) == victims


def test_e9_an_attempt_that_cannot_succeed_rolls_back():
    low = [*pods("safe", 3, 1, on="n0", preemptable=False), pod("open", 1, on="n0")]
    result = run(nodes(1, 4), low, gang("high", 2, 1, priority="high"))
    assert (result.evicted, result.nominated, result.reasons) == ({}, {}, {"high": "NoRoom"})


def test_e10_reclaim_and_preemption_do_not_chase_each_other():
    jobs = [pod("a-high", 4, "a", on="big", priority="high"), pod("b-high", 4, "b", priority="high")]
    result = run(node("big", 4), node("small", 2), AB, jobs, pod("a-low", 3, "a"), pod("b-low", 3, "b"))
    assert all_evicted(result) == ["a-high"]


def test_e11_pairs_do_not_swap_for_ever():
    running = [pod("a-low", 4, "a", memory=1, on="big"), pod("a-high", 2, "a", memory=5, on="big", priority="high")]
    waiting = [pod("b-low", 3, "b", memory=2), pod("b-high", 3, "b", memory=4, priority="high")]
    assert len(all_evicted(run(node("big", 6, 6), node("small", 2), AB, running, waiting))) <= 2


def test_e12_a_guarantee_does_not_shield_a_larger_pod():
    result = run(nodes(1, 10), queue("a", guarantee=1), queue("b"), pod("x", 10, "a", on="n0"), pod("y", 1, "b"))
    assert all_evicted(result) == ["x"]


def test_e13_victims_come_from_one_node():
    running = [pod(f"n{number % 2}-{number}", 1, "a", on=f"n{number % 2}", age=number) for number in range(8)]
    assert by_job(all_evicted(run(nodes(2, 4), AB, running, pod("y", 4, "b")))) == {"n0": 4}


def test_e14_a_victim_that_a_later_one_makes_needless_is_put_back():
    running = [pod("large", 4, "a", on="n0"), pod("small", 1, "a", on="n0")]
    assert all_evicted(run(nodes(1, 6), AB, queue("c"), running, pod("x", 2, "b"), pod("y", 2, "c"))) == ["large"]


def test_a_gang_reclaims_node_by_node():
    running = [pod(f"n{number % 4}-{number}", 1, "a", on=f"n{number % 4}", age=number) for number in range(16)]
    assert by_job(all_evicted(run(nodes(4, 4), AB, running, gang("y", 2, 4, "b")))) == {"n0": 4, "n1": 4}


def test_the_lowest_priority_and_then_the_least_work_goes():
    running = [
        pod("old", 1, on="n0", age=900),
        pod("new", 1, on="n0", age=60),
        pod("mid", 1, on="n0", priority="medium"),
    ]
    (eviction,) = run(nodes(1, 3), running, pod("high", 1, priority="high")).plan.evictions
    assert eviction == ("ns/new", "n0", "ns/new", "default", "preempted", "ns/high", 60, (("cpu", 1000),), 60, "")


@pytest.mark.parametrize(
    ("victim", "budgets"),
    [
        ({"preemptable": False}, []),
        ({"namespace": "kube-system"}, []),
        ({"priority": "system-node-critical"}, []),
        ({"cooldown": 60, "age": 59}, []),
        ({"scheduler_name": "default-scheduler"}, []),
        ({"labels": {"keep": "yes"}}, [budget(allowed=1), budget("second", allowed=1)]),
        ({"labels": {"keep": "yes"}}, [budget(allowed=1, stale=True)]),
    ],
)
def test_protected_pods_stay(victim, budgets):
    assert run(nodes(1, 1), pod("low", 1, on="n0", **victim), budgets, pod("high", 1, priority="high")).evicted == {}


def test_a_group_can_protect_its_pods():
    low = [group("low", preemptable=False), pod("x", 1, group="low", on="n0")]
    assert run(nodes(1, 1), low, pod("high", 1, priority="high")).evicted == {}


def test_the_critical_classes_need_no_manifest():
    result = run(nodes(1, 1), pod("high", 1, priority="high"), pod("system", 1, priority="system-node-critical"))
    assert (list(result.bound), result.plan.warnings) == (["system"], [])


def test_the_plan_says_when_a_cooldown_ends():
    first = run(nodes(1, 1), pod("low", 1, on="n0", cooldown=60, age=20), pod("high", 1, priority="high"))
    assert first.plan.wake_at == NOON + 40
    assert first.then(after=40).evicted == {"low": "preempted"}


def test_a_budget_is_counted_across_the_whole_plan():
    low = pods("low", 3, 1, on="n0", labels={"keep": "yes"})
    assert len(run(nodes(1, 3), low, budget(allowed=2), pods("high", 3, 1, priority="high")).evicted) == 2


def test_a_job_that_never_preempts_does_not_reclaim_either():
    polite = PriorityClass(name="polite", value=500, preempts=False)
    result = run(nodes(1, 2), AB, polite, pods("x", 2, 1, "a", on="n0"), gang("y", 1, 1, "b", priority="polite"))
    assert result.evicted == {}


def test_with_evictions_off_nobody_goes():
    assert run(nodes(1, 1), pod("low", 1, on="n0"), pod("high", 1, priority="high"), evictions=False).evicted == {}


def test_a_driver_is_the_last_of_its_application_to_go():
    app = [group("app"), pod("z", 1, group="app", on="n0", labels={"spark-role": "driver"})]
    executors = pods("exec", 2, 1, group="app", on="n0", age=50)
    assert by_job(run(nodes(1, 3), app, executors, pod("high", 2, priority="high")).evicted) == {"exec": 2}


@pytest.mark.parametrize(("action", "victims"), [("RestartJob", 3), ("AbortJob", 3), ("RestartPod", 1)])
def test_a_job_that_restarts_on_eviction_goes_whole(action, victims):
    task = Task(name="t", replicas=3, min_available=1, template=pod(""))
    policies = (LifecyclePolicy(action, ("PodEvicted",)),)
    job = Job(name="j", namespace="ns", tasks=(task,), min_available=1, policies=policies, phase="Running")
    low = [job, group("j-1", owner_job="j"), *pods("j-t", 3, 1, group="j-1", task="t", on="n0")]
    assert len(run(nodes(1, 3), low, pod("high", 1, priority="high")).evicted) == victims


def test_preemption_clears_an_anti_affinity():
    first = run(
        nodes(1, 9),
        pod("low", 1, on="n0", labels={"x": "y"}),
        pod("high", 1, priority="high", anti_affinity=near(x="y")),
    )
    assert (first.evicted, first.then(victims_end=False).bound) == ({"low": "preempted"}, {})
    assert first.then().bound == {"high": "n0"}


def test_a_placement_of_the_same_plan_is_cancelled_before_anyone_is_evicted():
    jobs = [pod("other", 3, "b", on="n1"), pod("low", 1, "a"), pod("high", 4, "a", priority="high")]
    result = run(node("n0", 4), node("n1", 3), queue("a"), queue("b", 9), pod("idle", 5, "b", preempts=False), jobs)
    assert (result.bound, result.evicted) == ({"high": "n0"}, {})


def test_room_that_is_about_to_be_free_is_used_first():
    running = [pod("ending", 1, on="n0", terminating=True), pod("low", 1, on="n0")]
    result = run(nodes(1, 2), running, pod("high", 1, priority="high"))
    assert (result.evicted, result.nominated) == ({}, {"high": "n0"})


def test_a_nomination_is_kept_from_every_other_job():
    nominee = gang("g", 2, 2)
    first = run(nodes(2, 2), pod("ending", 2, on="n0", terminating=True), nominee)
    assert (first.bound, first.reasons) == ({}, {"g": "AwaitingEvictions"})
    second = first.then(pod("urgent", 1, priority="high"), victims_end=False)
    assert (second.nominated, second.reasons["urgent"]) == (first.nominated, "Reserved")
    assert "ns/g" in second.messages["urgent"]


def test_a_nominee_takes_other_room_that_comes_free():
    first = run(nodes(1, 1), pod("ending", 1, on="n0", terminating=True), pod("x", 1))
    assert first.then(node("new", 1), victims_end=False).bound == {"x": "new"}


def test_a_nomination_lapses_when_a_victim_never_ends():
    running = [pod("stuck", 1, on="n0", terminating=True, gone_by=NOON), pod("low", 1, on="n1")]
    first = run(nodes(2, 1), running, pod("high", 1, priority="high"))
    assert (first.nominated, first.plan.wake_at) == ({"high": "n0"}, NOON + 600)
    later = first.then(after=600, victims_end=False)
    assert (later.nominated, later.evicted) == ({"high": "n1"}, {"low": "preempted"})


def test_a_job_that_does_not_come_up_backs_off_and_is_then_suspended():
    members = [pod("master", 1, group="g"), pod("worker", 1, group="g", script=Script(ready_after=None))]
    spec = queue("q", pods_ready_timeout=120, requeue_limit=2)
    result, history = run(nodes(1, 2), spec, group("g", "q", 2), members), []
    while (result := result.then(after=0)).plan.wake_at:
        result = result.then(after=result.plan.wake_at - result.now)
        history.append((result.now - NOON, len(result.bound), len(result.evicted)))
    assert history == [(120, 0, 2), (180, 2, 0), (300, 0, 2), (420, 2, 0), (540, 0, 2)]
    assert result.reasons == {"g": "Suspended"}
    assert result.plan.memos == [JobMemo(name="g", namespace="ns", requeues=2, suspended=True)]


def test_a_job_that_came_up_stays_up_for_that_run():
    first = run(nodes(1, 1), queue("q", pods_ready_timeout=60), pod("x", 1, "q", on="n0"))
    assert first.then(pod("x", 1, "q", on="n0", ready=False), after=600).evicted == {}


@pytest.mark.parametrize("lost", [[node("lost", 2, ready=False)], []], ids=["not ready", "gone"])
class TestPodsOnLostNodes:
    def elastic(self, *homes):
        return [group("job", "a"), *(pod(f"job-{n}", 2, group="job", on=on) for n, on in enumerate(homes))]

    def test_the_only_working_pod_is_no_surplus(self, lost):
        assert run(node("n", 2), lost, AB, self.elastic("lost", "n"), pod("new", 2, "b")).evicted == {}

    def test_a_working_pod_above_the_minimum_still_is(self, lost):
        result = run(node("n", 4), lost, AB, self.elastic("n", "n", "lost"), pod("new", 2, "b"))
        assert result.evicted == {"job-1": "reclaimed"}

    def test_a_gang_is_not_completed_on_the_strength_of_one(self, lost):
        job = group("job", min_member=2), pod("job-0", 2, group="job", on="lost"), pod("job-1", 2, group="job")
        assert run(node("n", 8), lost, *job).messages == {
            "job": "With 1 pod on nodes that are gone or not ready, it has 1 of the 2 pods that it needs."
        }

    def test_nobody_waits_for_one_to_terminate(self, lost):
        ending = pod("old", 2, "q", on="lost", terminating=True, gone_by=NOON + 30)
        assert run(node("n", 2), lost, queue("q", capability=2), ending, pod("new", 2, "q")).bound == {"new": "n"}

    def test_evicting_one_frees_nothing_of_the_pool(self, lost):
        jobs = pod("low", 2, "a", on="lost"), pod("high", 2, "a", priority="high")
        assert run(node("n", 2), lost, queue("a"), queue("b", guarantee=2), *jobs).evicted == {}

    def test_a_reservation_does_not_count_on_its_end(self, lost):
        jobs = pod("old", 2, "q", on="lost", run_time=60), pod("new", 2, "q", age=600)
        (memo,) = run(node("n", 2), lost, queue("q", capability=2), *jobs).plan.memos
        assert memo.booking.at is None


def test_a_reservation_that_the_eviction_itself_awakens_does_not_stop_the_claimant():
    """Once its victim has gone, leaf l is below its share, and its reservation binds borrowers such as x."""
    tree = [
        queue("p", reclaim_within=0),
        queue("o"),
        *(queue(name, w, parent="p") for name, w in (("a", 9), ("l", 5), ("m", 6))),
    ]
    running = pod("v", 6, "l", on="n0"), gang("m", 30, 1, "m", min_member=1, on="n1", preemptable=False)
    waiting = gang("w", 2, 8, "l", age=600, run_time=10**6), gang("o", 20, 1, "o", preempts=False), pod("x", 9, "a")
    result = run(node("n0", 10), node("n1", 30), tree, *running, *waiting)
    assert (result.evicted, result.nominated) == ({"v": "reclaimed"}, {"x": "n0"})


@pytest.mark.parametrize("claimant", [[pod("new", 1, "new", gpu=1)], gang("new", 2, 1, "new", gpu=1)])
def test_a_queue_that_borrows_only_cpus_keeps_its_gpus(claimant):
    machines = node("g", 64, gpu=8), node("c", 200, labels={"kind": "cpu"})
    hog = pods("hog", 7, 1, "hog", gpu=1, on="g", priority="medium")
    hog += pods("more", 2, 100, "hog", node_selector=matching(kind="cpu"))
    modest = pod("gpu", 1, "v", gpu=1, on="g"), pod("cpu", 200, "v", on="c", preemptable=False)
    result = run(*machines, queue("hog"), queue("v"), queue("new"), hog, *modest, claimant)
    assert by_job(result.evicted) == {"hog": len(result.nominated)}


def test_a_borrower_of_cpus_still_makes_room_on_a_gpu_node():
    running = pod("gpus", 1, "a", gpu=2, on="g", preemptable=False), pods("cpus", 7, 1, "b", on="g")
    result = run(node("g", 8, gpu=3), AB, *running, pod("new", 2, "a", gpu=1))
    assert by_job(result.evicted) == {"cpus": 2}


@pytest.mark.parametrize("limit", [{"capability": 4}, {"max_running_jobs": 1}])
def test_a_nominee_whose_victim_stayed_is_not_bound_above_a_limit(limit):
    jobs = pod("low", 4, "q", on="n"), pod("high", 4, "q", priority="high", nominated_node="n")
    result = run(node("n", 32), queue("q", **limit), *jobs)
    assert (result.evicted, result.nominated or result.bound) == ({"low": "preempted"}, {"high": "n"})
    assert run(node("n", 32), queue("q", **limit), *jobs, evictions=False).reasons == {"high": "AtCapability"}


def test_pods_whose_group_is_gone_count_in_their_queue_and_go_together():
    orphans = pods("left", 2, 1, "q", group="gone", on="n")
    objects = node("n", 8), queue("q", capability=2), orphans
    assert run(*objects, pod("next", 1, "q")).reasons == {"next": "AtCapability"}
    assert by_job(run(*objects, pod("next", 1, "q", priority="high")).evicted) == {"left": 2}


@pytest.mark.parametrize(
    ("ended", "starts"),
    [
        ({"phase": PodPhase.SUCCEEDED}, True),
        ({"phase": PodPhase.FAILED}, True),
        ({"phase": PodPhase.FAILED, "owner_pod": "lead"}, False),
    ],
)
def test_min_resources_keeps_nothing_for_pods_that_have_ended_for_good(ended, starts):
    train = [group("train", min_member=3, min_resources=amounts(1, gpu=2)), pod("lead", 1, group="train", on="n")]
    train += pods("worker", 2, gpu=1, group="train", on="n", **ended)
    assert bool(run(node("n", 8, gpu=2), train, pod("next", gpu=1)).bound) == starts


def test_a_job_is_not_up_while_a_task_that_it_needs_is_not_ready():
    job = [group("job", min_member=2, min_task_member={"lead": 1}, pods_ready_timeout=10)]
    job += [
        *pods("job", 2, 1, group="job", on="n", age=60),
        pod("job-9", 1, group="job", task="lead", on="n", ready=False),
    ]
    assert by_job(run(node("n", 4), job).evicted) == {"job": 3}


def test_each_of_many_like_jobs_has_a_deadline_of_its_own():
    waiting = [pod(f"x{n}", 1, "b", age=3600 * (3 - n), run_time=60 + n) for n in range(3)]
    entitled = QueueMemo(name="b", entitled_since=NOON - 10**5)
    result = run(nodes(1, 8), queue("a"), queue("b"), entitled, pod("train", 8, "a", on="n0", age=10**6), waiting)
    assert [(item.job, item.at - NOON) for item in result.plan.deferred] == [
        (f"ns/x{n}", 3600 * (n + 1)) for n in range(3)
    ]


def test_a_move_that_will_be_worth_it_later_is_announced():
    small = gang("small", 1, 1, on="n0", age=9000, replicated=True)
    result = run(nodes(2, 4), small, pod("fixed", 1, on="n1"), pod("wide", 4, age=1500))
    assert (result.evicted, result.plan.deferred) == ({}, [("ns/wide", NOON + 1000, ("ns/small",))])
    assert result.then(after=1000).evicted == {"small-0": "moved"}


def test_a_job_that_only_a_reservation_holds_up_is_priced_by_when_other_room_comes_free():
    """Were its start taken as unknown, the day that it has waited would stand in for its gain."""
    running = [pod("short", 3, "a", on="n0", age=3600, run_time=4200)]
    running += [pod(f"train{n}", 4, "a", on="n1", age=3600, run_time=4800) for n in range(2)]
    waiting = [pod("wide", 4, "b", age=10**5, preempts=False), pod("x", 1, "b", age=86400)]
    result = run(node("n0", 4), node("n1", 8), queue("a"), queue("b"), running, waiting)
    assert (result.evicted, result.reasons["x"]) == ({}, "ReclaimDeferred")


@pytest.mark.parametrize("terms", [{"reclaim_within": 0}, {"floor": 1}])
def test_a_search_that_respites_made_fail_does_not_stop_one_that_ignores_them(terms, monkeypatch):
    monkeypatch.setattr("scheduler_core.cycle.evictions.evictor.COSTLY", 0)
    running = pods("train", 8, 1, "a", on="n0", age=30)
    respites = [JobMemo(name=item.name, namespace="ns", respite=3600) for item in running]
    waiting = pod("patient", 1, "b", age=200), pod("urgent", 1, "c", age=100)
    result = run(nodes(1, 8), queue("a"), queue("b"), queue("c", **terms), running, respites, *waiting)
    assert [item.for_job for item in result.plan.evictions] == ["ns/urgent"]


def test_leaves_with_floors_share_a_long_search_that_failed(monkeypatch):
    monkeypatch.setattr("scheduler_core.cycle.evictions.evictor.COSTLY", 0)
    running = [pods(f"train{n}", 7, 1, "a", on=f"n{n}") for n in range(6)]
    protected = [pod(f"kept{n}", 1, "a", on=f"n{n}", preemptable=False) for n in range(6)]
    waiting = [[queue(f"c{n}", floor=8), pod(f"wide{n}", 8, f"c{n}")] for n in range(4)]
    snapshot = cluster(nodes(6, 8), queue("a"), *running, protected, *waiting)
    with patch.object(DomainSearch, "run", autospec=True, side_effect=DomainSearch.run) as search:
        assert (schedule(snapshot, NOON).evictions, search.call_count) == ([], 1)
