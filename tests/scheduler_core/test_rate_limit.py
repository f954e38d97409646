from scheduler_core.scheduler import Scheduler
from tests.scheduler_core.builders import NOON, by_job, gang, node, nodes, pod, pods, queue, run


def ration(allowance, *objects):
    outcome = run(*objects)
    plan = Scheduler()(outcome.snapshot, NOON, allowance=allowance)
    assert outcome.fault_in(plan) is None
    return plan


def victims(plan):
    return by_job(item.pod.partition("/")[2] for item in plan.evictions)


def test_lone_pods_go_up_to_the_allowance_and_only_their_claimants_are_nominated():
    plan = ration(2, node("n", 5), pods("low", 5, 1, on="n"), pods("high", 5, 1, priority="high"))
    assert victims(plan) == {"low": 2}
    assert {item.pod for item in plan.nominations} == {item.for_job for item in plan.evictions}


def test_a_gang_above_the_allowance_goes_whole_or_not_at_all():
    objects = node("n", 5), gang("low", 5, 1, on="n"), pods("high", 5, 1, priority="high")
    assert (victims(ration(1, *objects)), victims(ration(0, *objects))) == ({"low": 5}, {})


def test_all_the_victims_of_one_gang_go_together():
    claimants = gang("first", 3, 1, priority="high"), gang("second", 3, 1, priority="medium")
    plan = ration(2, node("n", 6), pods("low", 6, 1, on="n"), *claimants)
    assert [item.for_job for item in plan.evictions] == ["ns/first"] * 3


def test_surplus_pods_are_rationed_on_both_sides():
    low = gang("low", 0, min_member=1), [pod(f"low-{n}", 1, group="low", on=f"n{n}") for n in range(8)]
    plan = ration(3, nodes(8, 1), *low, gang("high", 6, 1, min_member=2, priority="high"))
    assert victims(plan) == {"low": 3}


def test_a_job_whose_timeout_must_wait_is_not_counted_as_requeued():
    late = pods("late", 2, 1, "q", on="n", age=100, ready=False)
    plan = ration(1, node("n", 2), queue("q", pods_ready_timeout=10), late)
    assert [memo.key for memo in plan.memos if memo.requeues] == [item.job for item in plan.evictions] == ["ns/late-0"]


def test_the_victims_that_free_quota_for_one_minimum_go_together_wherever_they_run():
    low = [pod(f"low-{n}", 2, "q", on=f"n{n}") for n in range(4)]
    plan = ration(1, nodes(4, 8), queue("q", capability=8), low, gang("high", 2, 4, "q", min_member=1, priority="high"))
    assert (victims(plan), len(plan.nominations)) == ({"low": 2}, 1)


def test_jobs_that_need_no_victim_still_bind():
    objects = node("n", 3), node("spare", memory=1), pods("low", 3, 1, on="n"), pods("high", 3, 1, priority="high")
    assert [item.pod for item in ration(1, *objects, pod("small", memory=1)).bindings] == ["ns/small"]
