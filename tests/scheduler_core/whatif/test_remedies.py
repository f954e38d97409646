import pytest

from scheduler_core.model.objects import PoolSettings, Queue
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import Taint
from scheduler_core.queues.edits import change_queues
from scheduler_core.whatif.baseline import Baseline
from scheduler_core.whatif.levers import least
from scheduler_core.whatif.preview import preview
from scheduler_core.whatif.remedies import advise
from tests.scheduler_core.builders import (
    NOON,
    amounts,
    cluster,
    gang,
    matching,
    model,
    node,
    nodes,
    only,
    pod,
    pods,
    queue,
)
from tests.scheduler_core.generated import random_cluster

FREE = " Nothing is evicted."
IN_10M, IN_4H = "2027-01-15 08:10:00 UTC", "2027-01-15 12:00:00 UTC"
FULL = [nodes(1, 12), queue("a"), pods("a", 12, 1, "a", on="n0")]
BUSY = [nodes(1, 4), queue("a"), pod("long", 4, "a", on="n0", age=86400)]
ENDING = [nodes(1, 4), queue("a"), pod("long", 4, "a", on="n0", age=86400, run_time=86400 + 600)]
CASES = {
    "closed": ([nodes(1, 4), queue("b", state="Closed"), pod("job", 1, "b")], ["Reopen b." + FREE]),
    "paused, under a closed parent, and too large": (
        [nodes(1, 16), queue("top", state="Closed"), queue("b", 0, parent="top", capability=4), gang("job", 6, 2, "b")],
        ["Unpause b, with weight 1, and reopen top, and raise the capability of b to 12 CPUs." + FREE],
    ),
    "only the capability that binds": (
        [nodes(1, 16), queue("top", capability=2), queue("b", parent="top", capability=8), pod("job", 3, "b")],
        ["Raise the capability of top to 3 CPUs." + FREE],
    ),
    "too small a share": (
        [*FULL, queue("b"), gang("job", 9, 1, "b")],
        [
            "Raise the weight of b to 3. This evicts 9 pods in a.",
            "Raise the floor of b to 9 CPUs. This evicts 9 pods in a.",
        ],
    ),
    "too small a share, and the borrowers have run for long": (
        [*BUSY, queue("b"), gang("job", 3, 1, "b")],
        [
            f"Raise the weight of b to 3. It then starts at {IN_4H}, by evicting ns/long.",
            f"Raise the floor of b to 3 CPUs. It then starts at {IN_10M}, by evicting ns/long.",
        ],
    ),
    "it starts as soon with no change": (
        [*ENDING, queue("b"), gang("job", 3, 1, "b")],
        ["No queue edit would start it now. It has to wait for running jobs to end, or for more nodes."],
    ),
    "another would get the room of the job that ends": (
        [*ENDING, queue("b"), gang("job", 3, 1, "b"), queue("c", 2), pod("rival", 3, "c", age=60)],
        [
            f"Raise the weight of b to 9. It then starts at {IN_10M}, as running jobs end.",
            f"Raise the floor of b to 3 CPUs. It then starts at {IN_10M}, as running jobs end.",
        ],
    ),
    "a deferred reclaim": (
        [*BUSY, queue("b"), gang("job", 2, 1, "b")],
        [
            "Let b reclaim at once, with reclaim-within 0s. This evicts 1 pod in a.",
            f"Change nothing. It then starts at {IN_4H}, by evicting ns/long.",
        ],
    ),
    "another's guarantee": (
        [nodes(1, 8), queue("a", guarantee=6), queue("b"), pod("job", 4, "b")],
        ["Lower the guarantee of a to 4 CPUs." + FREE],
    ),
    "a borrower that is not reclaimable": (
        [*FULL, queue("a", reclaimable=False), queue("b"), pod("job", 1, "b")],
        ["Make a reclaimable. This evicts 1 pod in a."],
    ),
    "a taint": (
        [node("n0", 4, taints=(Taint("team", "NoSchedule", "x"),)), queue("b"), pod("job", 1, "b")],
        ["Delete it, then submit it again with a toleration for team=x:NoSchedule." + FREE],
    ),
    "a selector": (
        [nodes(1, 4), queue("b"), pod("job", 1, "b", node_selector=matching(zone="nowhere"))],
        ["Delete it, then submit it again without its node selector and node affinity." + FREE],
    ),
    "a pod larger than any node": (
        [nodes(3, 4), queue("b"), pod("job", 7, "b")],
        ["Delete it, then submit it again with pods that ask for at most 4 CPUs." + FREE],
    ),
    "a gang larger than the cluster": (
        [nodes(2, 3), queue("b"), gang("job", 10, 1, "b")],
        ["Apply it again with minMember 6 instead of 10." + FREE],
    ),
    "its own queue's jobs": (
        [*FULL, pod("job", 1, "a")],
        ["Delete it, then submit it again with the priority class medium. This evicts 1 pod in a."],
    ),
    "no such queue": (
        [nodes(1, 4), pod("job", 1, "b")],
        ["Create its queue, or delete it and submit it again to one that exists."],
    ),
    "protected pods": (
        [nodes(1, 1), queue("a"), queue("b"), pod("x", 1, "a", on="n0", preemptable=False), pod("job", 1, "b")],
        ["No queue edit would start it now. It has to wait for running jobs to end, or for more nodes."],
    ),
}


def advice(*objects, **policy):
    return advise(Baseline.of(cluster(*objects), NOON, SchedulerSettings(**policy)), "ns/job")


@pytest.mark.parametrize(("objects", "messages"), CASES.values(), ids=list(CASES))
def test_remedies(objects, messages):
    assert [remedy.message for remedy in advice(*objects).remedies if not remedy.nodes] == messages


def test_evictions_that_are_off_are_named_as_the_cause():
    alone, _more_nodes = advice(*FULL, queue("b"), pod("job", 1, "b"), evictions=False).remedies
    assert (alone.message, alone.edits) == ("Turn evictions on. This evicts 1 pod in a.", None)
    together = advice(*FULL, queue("b"), gang("job", 9, 1, "b"), evictions=False).remedies[0]
    assert together.message.startswith("Turn evictions on, and raise the weight of b to 3.")


def test_who_is_in_the_way_and_which_nodes_are_ruled_out():
    found = advice(
        node("n0", 4),
        node("n1", 4, cordoned=True),
        queue("a", reclaimable=False),
        queue("b"),
        pod("hog", 3, "a", on="n0"),
        pod("mine", 1, "b", on="n0"),
        pod("first", 2, "b", age=9),
        pod("job", 2, "b"),
    )
    assert [(item.job, item.message) for item in found.in_the_way] == [
        ("ns/hog", "Holds 3 CPUs, and its queue is borrowing but not reclaimable."),
        ("ns/mine", "Holds 1 CPU in the same queue."),
        ("ns/first", "Ahead of it in line, at place 1."),
    ]
    assert sum(refusal.nodes for refusal in found.ruled_out) == 2


def test_every_remedy_works_and_no_smaller_weight_would():
    def gains(edits):
        said = preview(baseline, change_queues(baseline.sandbox.snapshot[Queue], (), edits))
        return any(item.job == waiting.job and item.pods_after > item.pods_before for item in said.jobs)

    worked = weights = 0
    for seed in range(30):
        baseline = Baseline.of(random_cluster(seed), NOON, SchedulerSettings())
        for waiting in baseline.sandbox.plan.pending[:2]:
            remedies = advise(baseline, waiting.job).remedies
            assert remedies
            for edits in filter(None, (remedy.edits for remedy in remedies)):
                assert gains(edits)
                worked += 1
                for name, changes in edits.items():
                    if "weight" in changes:
                        assert not gains(edits | {name: changes | {"weight": changes["weight"] - 1}})
                        weights += 1
    assert worked > 10
    assert weights > 2


def test_the_search_finds_the_least_from_any_guess():
    for answer in range(1, 20):
        assert {least(answer.__le__, 19, guess) for guess in range(-1, 25)} == {answer}


def remedies_of(*objects):
    advice = advise(Baseline.of(cluster(*objects), NOON, SchedulerSettings()), "ns/job")
    return {remedy.action: remedy.edits for remedy in advice.remedies}


def test_a_job_that_names_its_model_is_told_of_another_that_has_room():
    busy, job = pod("own", 0, "b", gpu=8, on="h100-0"), pod("job", 0, "b", gpu=1, **only("H100"))
    assert next(iter(remedies_of(model("T4"), model("H100"), queue("b"), busy, job))) == (
        "Allow node pool T4 too: delete it, then submit it again with a node affinity that also takes "
        "nvidia.com/gpu.product=T4."
    )


def test_remedies_move_the_settings_of_the_node_pool_that_a_job_waits_for():
    capped = queue("b", node_pools={"H100": PoolSettings(capability=amounts(gpu=1))})
    found = remedies_of(model("T4"), model("H100"), capped, pod("job", 0, "b", gpu=3, **only("H100")))
    assert found["Raise the capability of b in node pool H100 to 3 GPUs."] == {
        "b": {"node_pools.H100.capability.nvidia.com/gpu": 3}
    }
    taken = pods("a", 8, 0, "a", gpu=1, on="h100-0", **only("H100"))
    found = remedies_of(
        model("T4"), model("H100"), queue("a"), queue("b"), taken, pod("job", 0, "b", gpu=6, **only("H100"))
    )
    assert found["Raise the weight of b in node pool H100 to 3."] == {"b": {"node_pools.H100.weight": 3}}
