"""Node pools. Every `run` has also been through the checks of promises.py and pool_promises.py."""

import pytest
from msgspec.structs import replace

from scheduler_core.model.node_pools import MOST_POOLS, NodePools
from scheduler_core.model.objects import PoolSettings, QueueMemo
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import NodePreference, NodeTerm, Taint
from scheduler_core.scheduler import schedule
from tests.scheduler_core.builders import (
    GPU,
    MODEL,
    NOON,
    POOL,
    amounts,
    by_job,
    cluster,
    gang,
    group,
    matching,
    model,
    node,
    only,
    pod,
    pods,
    queue,
    run,
)

TWO = [*model("T4"), *model("H100")]
TEAMS = [queue("a"), queue("b")]
DAY = 86_400


def gpu_pods(name, count, queue="a", **fields):
    return pods(name, count, 0, queue, gpu=1, **fields)


def in_h100(name, **fields):
    return queue(name, node_pools={"H100": PoolSettings(**fields)})


@pytest.mark.parametrize(
    ("labels", "resource", "settings", "pool"),
    [
        ({POOL: "mine", MODEL: "T4", "rack": "r1"}, GPU, {"pool_label": "rack"}, "mine"),
        ({MODEL: "T4", "rack": "r1"}, GPU, {"pool_label": "rack"}, "r1"),
        ({POOL: "", MODEL: "T4"}, GPU, {}, "T4"),
        ({"cloud.google.com/gke-accelerator": "nvidia-l4"}, GPU, {}, "nvidia-l4"),
        ({"karpenter.k8s.aws/instance-gpu-name": "a10g"}, GPU, {}, "a10g"),
        ({"amd.com/gpu.product-name": "MI300X"}, "amd.com/gpu", {}, "MI300X"),
        ({}, "nvidia.com/mig-1g.10gb", {}, "gpu"),
        ({}, "huawei.com/Ascend910", {}, "gpu"),
        ({}, "aws.amazon.com/neuroncore", {}, "gpu"),
        ({}, "example.com/fpga", {}, "default"),
        ({}, "example.com/fpga", {"accelerators": ("example.com/fpga",)}, "gpu"),
    ],
)
def test_which_pool_a_node_is_in(labels, resource, settings, pool):
    machine = replace(node("n", labels=labels), allocatable={resource: 1000})
    assert NodePools([machine], SchedulerSettings(**settings)).of == {"n": pool}


def test_one_kind_of_node_has_no_pools_even_beside_its_control_plane():
    master = node("master", 4, taints=(Taint("node-role.kubernetes.io/control-plane", "NoSchedule"),))
    result = run(master, model("H100"), queue("a"), gpu_pods("x", 9))
    assert (result.plan.node_pools, result.queues["a"].node_pools) == ({}, {})
    assert "pool" not in result.messages["x-8"]


def test_settings_for_the_only_pool_still_hold():
    assert run(model("H100"), in_h100("a", capability=amounts(gpu=2)), gpu_pods("x", 3)).pools == {"H100": 2}


def test_too_many_pools_are_folded_into_one_with_a_warning():
    machines = [node(f"n{number:02}", 1, labels={POOL: f"p{number:02}"}) for number in range(50)]
    plan = schedule(cluster(machines, pods("x", 50, 1)), NOON)
    assert (len(plan.node_pools), plan.node_pools["other"], len(plan.bindings)) == (MOST_POOLS, amounts(19), 50)
    assert plan.warnings == ["Labels name 50 node pools. All but the 31 largest count as one, other."]


def test_each_model_is_shared_by_itself():
    result = run(TWO, TEAMS, gpu_pods("a", 8, on="h100-0", **only("H100")), gpu_pods("b", 4, "b", **only("H100")))
    assert (result.gpus("deserved", "H100"), result.gpus("deserved", "T4")) == ({"a": 4, "b": 4}, {})
    assert by_job(result.evicted) == {"a": 4}


def test_work_on_cpu_nodes_uses_up_no_right_to_gpus():
    spark = pods("etl", 16, 16, "b", on="cpu")
    held = [pod(f"a{n}", 48, "a", gpu=8, on=f"h100-{n}") for n in range(2)]
    result = run(node("cpu", 256), model("H100", 2, 64), TEAMS, spark, held, pod("train", 32, "b", gpu=8))
    assert (len(result.evicted), list(result.nominated)) == (1, ["train"])


def test_nor_does_it_cost_a_turn_at_them():
    past = [
        QueueMemo(name="a", at=NOON, mean={"cpu": 64_000, "default:cpu": 64_000}),
        QueueMemo(name="b", at=NOON, mean={GPU: 1000, f"H100:{GPU}": 1000}),
    ]
    wide = [pod("x", 0, "a", gpu=8), pod("y", 0, "b", gpu=8, age=9)]
    assert run(node("cpu", 64), model("H100"), TEAMS, past, wide).bound == {"x": "h100-0"}


def test_a_weight_can_differ_by_pool():
    wanted = [gpu_pods(f"{team}-{name}", 8, team, **only(name)) for team in "ab" for name in ("T4", "H100")]
    result = run(TWO, in_h100("a", weight=3), queue("b"), *wanted)
    assert (result.gpus("allocated", "T4"), result.gpus("allocated", "H100")) == ({"a": 4, "b": 4}, {"a": 6, "b": 2})


def test_weight_0_keeps_new_jobs_out_of_one_pool():
    result = run(TWO, in_h100("a", weight=0), gpu_pods("any", 9), pod("x", 0, "a", gpu=1, **only("H100")))
    assert result.pools == {"T4": 8}
    assert result.messages["x"] == "Queue a has weight 0 in node pool H100, so no new job of it starts there."


def test_a_job_with_a_choice_counts_once_and_first_where_its_queue_is_within_its_entitlement():
    result = run(TWO, TEAMS, gpu_pods("x", 6), evictions=False)
    assert (result.gpus("demand", "T4"), result.gpus("demand", "H100")) == ({"a": 4}, {"a": 2})
    assert result.pools == {"T4": 6}


def test_a_waiting_job_says_which_pools_could_take_it():
    full = [pod(f"on-{name}", 0, "a", gpu=8, on=name) for name in ("t4-0", "h100-0")]
    result = run(
        node("cpu", 4), TWO, queue("a"), full, pod("x", 0, "a", gpu=1), pod("y", 0, "a", gpu=1, **only("H100"))
    )
    assert result.messages["x"].endswith("Node pools T4, H100 could take it; it counts in T4.")
    assert result.messages["y"].endswith("Only node pool H100 could take it.")
    assert [item.node_pools for item in result.plan.pending] == [("T4", "H100"), ("H100",)]


@pytest.mark.parametrize(
    ("fields", "settings", "where"),
    [
        ({}, {}, "t4-0"),
        ({}, {"pool_order": ("H100",)}, "h100-0"),
        ({"preferred_nodes": (NodePreference(1, NodeTerm(matching(**{MODEL: "H100"}))),)}, {}, "h100-0"),
    ],
)
def test_a_pod_takes_the_cheapest_pool_after_its_own_preferences(fields, settings, where):
    assert run(TWO, pod("x", gpu=1, **fields), **settings).bound == {"x": where}


def test_nobody_is_evicted_for_a_job_that_another_pool_has_room_for():
    result = run(TWO, TEAMS, gpu_pods("a", 8, on="t4-0"), pod("x", 0, "b", gpu=1))
    assert (result.bound, result.evicted) == ({"x": "h100-0"}, {})


def test_a_job_preempts_outside_the_pool_that_it_counts_in():
    kept = pod("kept", 0, "b", gpu=8, on="t4-0", preemptable=False)
    result = run(TWO, TEAMS, kept, pod("low", 0, "a", gpu=8, on="h100-0"), pod("x", 0, "a", gpu=1, priority="high"))
    assert (result.evicted, result.nominated) == ({"low": "preempted"}, {"x": "h100-0"})


def test_a_capability_of_one_model():
    jobs = [*gpu_pods("h", 3, **only("H100")), *gpu_pods("x", 10)]
    result = run(model("T4", 2), model("H100", 2), in_h100("a", capability=amounts(gpu=2)), jobs)
    assert result.pools == {"H100": 2, "T4": 10}
    assert result.messages["h-2"].startswith("Queue a claims 2 GPUs in node pool H100 of its capability of 2 GPUs")


def test_a_plain_capability_limits_the_sum_and_siblings_share_it_across_pools():
    tree = [queue("top", capability=amounts(gpu=8)), queue("a", parent="top"), queue("b", parent="top")]
    result = run(TWO, tree, gpu_pods("a", 8, on="t4-0", **only("T4")), gpu_pods("b", 8, "b", **only("H100")))
    last = result.until_settled()[-1]
    assert (last.gpus("allocated", "T4"), last.gpus("allocated", "H100")) == ({"top": 4, "a": 4}, {"top": 4, "b": 4})


def test_a_plain_guarantee_waits_in_the_cheapest_pool_and_follows_demand():
    teams = [queue("a"), queue("b", guarantee=amounts(gpu=8))]
    idle = run(node("cpu", 4), TWO, teams, gpu_pods("a", 8))
    assert (idle.gpus("guaranteed", "T4"), idle.pools) == ({"b": 8}, {"H100": 8})
    busy = idle.then([pod("serve", 0, "b", gpu=1, **only("H100")), *gpu_pods("more", 7)])
    assert (busy.gpus("guaranteed", "H100"), len(busy.evicted), busy.pools) == ({"b": 8}, 1, {"T4": 7})


def test_jobs_that_take_any_model_leave_their_guarantee_where_it_is():
    teams = [queue("a", 7), queue("b", guarantee=amounts(gpu=8))]
    result = run(TWO, teams, gpu_pods("a", 8, on="h100-0"), gpu_pods("b", 7, "b"))
    assert (result.gpus("guaranteed", "T4"), result.pools, result.evicted) == ({"b": 8}, {"T4": 7}, {})


def test_the_gpu_pods_of_a_gang_share_a_pool_and_its_launcher_stays_off_gpus():
    members = [*pods("w", 6, 1, gpu=1, group="g"), pod("launcher", 1, group="g")]
    result = run(node("cpu", 4), TWO, pod("old", gpu=4, on="t4-0"), group("g", min_member=7), members)
    assert result.pools == {"H100": 6, "default": 1}


def test_a_gang_waits_rather_than_spread_unless_no_pool_could_ever_hold_it():
    half_full = [pod(f"on-{name}", gpu=4, on=name) for name in ("t4-0", "h100-0")]
    assert run(TWO, half_full, gang("g", 6, gpu=1)).reasons == {"g": "NoRoom"}
    assert run(TWO, gang("g", 10, gpu=1)).pools == {"T4": 8, "H100": 2}


def test_surplus_gpu_pods_stay_in_the_pool_of_their_gang():
    assert run(TWO, gang("g", 12, gpu=1, min_member=2)).pools == {"T4": 8}


def test_a_gang_with_no_gpus_fills_the_cpu_nodes_before_it_becomes_a_guest():
    assert run(node("cpu", 3), TWO, gang("g", 4, 1)).pools == {"default": 3, "T4": 1}


def test_min_resources_keep_quota_in_the_pool_of_the_driver():
    spark = [group("s", "a", min_resources=8), pod("driver", 1, group="s", on="cpu")]
    result = run(node("cpu", 10), TWO, TEAMS, spark, pods("x", 3, 1, "b"))
    assert (result.queues["a"].node_pools["default"].reserved, result.pools) == (amounts(7), {"default": 2, "T4": 1})


def test_gpu_nodes_are_packed_by_their_gpus():
    busy = [pod("r0", 80, gpu=1, on="h100-0"), pod("r1", 6, gpu=6, on="h100-1")]
    assert run(model("H100", 3), busy, pod("w", 2, gpu=2)).bound == {"w": "h100-1"}


def guests(age, **fields):
    return [
        node("cpu", 4),
        *model("T4", cpu=16, gpu=4),
        *TEAMS,
        *pods("guest", 4, 4, "a", on="t4-0", age=age, **fields),
    ]


@pytest.mark.parametrize("team", ["a", "b"])
def test_a_guest_of_any_leaf_leaves_where_it_strands_gpus(team):
    first = run(guests(600, run_time=DAY), pod("x", 4, team, gpu=1))
    assert list(first.evicted.values()) == ["reclaimed"]
    assert not any(outcome.evicted for outcome in first.until_settled()[1:])


def test_a_guest_leaves_at_the_price_of_a_reclaim():
    first = run(guests(DAY), pod("x", 4, "b", gpu=1))
    assert (first.evicted, first.reasons) == ({}, {"x": "ReclaimDeferred"})
    assert first.messages["x"].startswith("Pods with no accelerator strand those that it needs")
    assert len(first.then(after=4 * 3600).evicted) == 1


def test_a_guest_stays_where_it_strands_nothing_and_evicts_no_gpu_job():
    taken = pod("train", 0, "a", gpu=4, on="t4-0")
    assert run(guests(600, run_time=DAY), taken, pod("x", 4, "a", gpu=1)).evicted == {}
    assert (
        run(node("cpu", 1), model("T4", cpu=4), pod("train", 4, gpu=1, on="t4-0"), pod("x", 4, priority="high")).evicted
        == {}
    )


def test_a_leaf_reserves_in_each_pool():
    busy = [pod(f"on-{name}", 0, "a", gpu=4, on=name, run_time=600) for name in ("t4-0", "h100-0")]
    wide = [pod(name.lower(), 0, "a", gpu=8, age=400, **only(name)) for name in ("T4", "H100")]
    result = run(TWO, queue("a"), busy, wide, pod("small", 0, "a", gpu=1))
    assert {memo.name: memo.booking.nodes for memo in result.plan.memos} == {"t4": ("t4-0",), "h100": ("h100-0",)}
    assert result.reasons["small"] == "Reserved"


def test_pods_count_in_the_pool_that_their_node_is_in_now():
    first = run(model("T4", 2), model("H100"), queue("a"), gpu_pods("x", 2, on="t4-0"))
    second = first.then(replace(model("H100")[0], name="t4-0"))
    assert (second.gpus("allocated", "T4"), second.gpus("allocated", "H100"), second.evicted) == ({}, {"a": 2}, {})


def test_settings_for_a_pool_with_no_nodes_get_a_warning_and_stop_nothing():
    slip = queue("a", node_pools={"h100": PoolSettings(capability=amounts(gpu=1))})
    result = run(TWO, slip, gpu_pods("x", 16))
    assert len(result.bound) == 16
    assert result.plan.warnings == [
        "No node is in the node pool h100, so the settings of queue a for it do nothing for now. Did you mean 'H100'?"
    ]


SPARK = [node("cpu", 16), group("s", "a", min_resources=amounts(4, 0, 4))]


@pytest.mark.parametrize(
    "cheapest",
    [
        model("T4", cordoned=True),
        [*model("T4"), pod("full", 0, "b", gpu=8, on="t4-0", preemptable=False)],
        [*model("T4"), *gpu_pods("full", 8, "b", on="t4-0", age=60, **only("T4"))],
    ],
)
def test_a_driver_s_gpus_to_come_are_not_tied_to_the_cheapest_pool(cheapest):
    result = run(cheapest, model("H100"), TEAMS, SPARK, pod("driver", 1, group="s"))
    assert (result.bound, result.evicted) == ({"driver": "cpu"}, {})


def test_a_driver_stays_while_another_queue_fills_the_pool_that_its_executors_do_not_take():
    spark = [pod("driver", 1, group="s", on="cpu", age=60), pods("e", 4, 0, gpu=1, group="s", **only("H100"))]
    result = run(TWO, TEAMS, SPARK, *spark, gpu_pods("b", 8, "b", **only("T4")))
    assert (by_job(result.bound), result.evicted) == ({"e": 4, "b": 8}, {})


def test_a_driver_s_gpus_to_come_are_kept_from_a_queue_that_wants_them_all():
    result = run(TWO, TEAMS, SPARK, pod("driver", 1, group="s", on="cpu", age=60), gpu_pods("b", 16, "b"))
    assert (by_job(result.bound), result.evicted) == ({"b": 12}, {})


def test_a_driver_reclaims_the_gpus_that_it_keeps_for_its_executors():
    full = [gpu_pods(name, 8, "b", on=f"{name}-0", age=60) for name in ("t4", "h100")]
    assert len(run(TWO, TEAMS, SPARK, *full, pod("driver", 1, group="s")).evicted) == 4


@pytest.mark.parametrize("field", ["guarantee", "floor"])
@pytest.mark.parametrize("models", [({}, {}), (only("T4"), only("H100"))])
def test_a_plain_guarantee_is_not_cut_into_parts_too_small_for_a_job(field, models):
    full = [gpu_pods(name, 8, "b", on=f"{name}-0", age=30) for name in ("t4", "h100")]
    jobs = [pod(name, 0, "a", gpu=8, **own) for name, own in zip("xy", models, strict=True)]
    result = run(TWO, queue("a", **{field: amounts(gpu=8)}), queue("b", 9), *full, jobs)
    assert by_job(result.evicted) == {"t4": 8}


def test_an_idle_guarantee_is_not_kept_where_its_queue_may_not_start():
    kept_out = queue("a", guarantee=amounts(gpu=4), node_pools={"T4": PoolSettings(weight=0)})
    result = run(TWO, kept_out, queue("b"), gpu_pods("x", 8, "b", **only("T4")))
    assert (result.pools, result.gpus("guaranteed", "H100")) == ({"T4": 8}, {"a": 4})


def test_a_paused_queue_s_started_gang_may_finish_starting_in_any_pool():
    paused = queue("a", 0, node_pools={"T4": PoolSettings(weight=5)})
    gang_of_two = [group("g", "a", 2), pod("g0", 2, group="g", on="cpu"), pod("g1", 2, group="g")]
    assert run(node("cpu", 2), model("T4"), paused, gang_of_two).bound == {"g1": "t4-0"}


def test_a_job_that_passed_up_a_pool_for_one_that_then_filled_gets_its_turn_back():
    likes_t4 = (NodePreference(50, NodeTerm(labels=only("T4")["node_selector"])),)
    partial = [group("p", "a", 2), pod("p0", 1, group="p", on="t4-0"), pod("p1", 4, group="p")]
    others = [pod("g", 3, "a", gpu=1), pod("x", 2, "b", preferred_nodes=likes_t4)]
    result = run(node("cpu", 4), model("T4", cpu=4), TEAMS, partial, others)
    assert (result.bound, result.evicted) == ({"g": "t4-0", "x": "cpu"}, {})


def test_an_idle_guarantee_follows_a_change_in_any_resource_that_it_names():
    def nodes(memory):
        return [node(name, 8, own, labels={POOL: name}) for name, own in (("a", memory), ("b", 8))]

    keeper = queue("q", guarantee=amounts(4, 4))
    after = run(nodes(8), keeper).warm(cluster(nodes(0), keeper), NOON, SchedulerSettings())
    own = next(figures for figures in after.queues if figures.name == "q").node_pools
    assert (own["a"].guaranteed, own["b"].guaranteed) == ({}, amounts(4, 4))
