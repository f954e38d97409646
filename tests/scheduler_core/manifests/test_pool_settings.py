import json

import pytest

from scheduler_core.manifests import node_pools
from scheduler_core.model.objects import PoolSettings, Queue
from scheduler_core.queues.edits import QueueEditError, change_queue
from tests.scheduler_core.manifests.reading import manifest, only, warned

GPU = "nvidia.com/gpu"
T4 = {"T4": PoolSettings(weight=2)}


def annotated(text):
    return manifest("Queue", "", f"annotations: {{apportion/node-pools: {json.dumps(text)}}}")


def test_it_reads_what_it_writes():
    pools = {"A100-1g.5gb": PoolSettings(weight=0, floor={"memory": 2**30}, capability={"cpu": 0, GPU: 16_000})}
    assert only(annotated(node_pools.written(pools))).node_pools == pools


def test_numbers_may_be_quoted_or_not_and_the_text_folded():
    text = '\n{"H100": {\n  "weight": "3", "floor": null, "capability": {"nvidia.com/gpu": 16}}}\n'
    assert only(annotated(text)).node_pools == {"H100": PoolSettings(weight=3, capability={GPU: 16_000})}


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        ('"H100": {"wieght": 1}', "Did you mean 'weight'?"),
        ('"H100": {"weight": -1}', "'weight' of H100 is ignored"),
        ('"H100": {"capability": 16}', "does not say which resource"),
        ('"H100": {"capability": {"nvidia.com/gpu": "many"}}', "'nvidia.com/gpu' in the capability of H100 is ignored"),
        ('"H100": 3', "is not a set of settings"),
        ('"H 100": {"weight": 1}', "is not the name of a node pool"),
    ],
)
def test_a_slip_costs_a_warning_and_only_its_own_setting(slip, said):
    queue, warning = warned(annotated(f'{{"T4": {{"weight": 2}}, {slip}}}'))
    assert queue.node_pools == T4
    assert said in warning


@pytest.mark.parametrize(
    "text", ["{H100: 1}", "[]", "[" * 100_000, json.dumps({f"p{n}": {} for n in range(65)})], ids=len
)
def test_text_that_cannot_be_used_is_ignored_with_a_warning(text):
    queue, warning = warned(annotated(text))
    assert queue.node_pools == {}
    assert "apportion/node-pools]: it is ignored" in warning


def edited(changes):
    return change_queue({"a": Queue(name="a", node_pools=T4)}, (), "a", changes).node_pools


@pytest.mark.parametrize(
    ("changes", "pools"),
    [
        ({"node_pools.H100.weight": "3"}, T4 | {"H100": PoolSettings(weight=3)}),
        ({"node_pools.1g.5gb.capability.nvidia.com/gpu": 0}, T4 | {"1g.5gb": PoolSettings(capability={GPU: 0})}),
        ({"node_pools.T4.weight": ""}, {}),
        ({"node_pools.T4": None}, {}),
        ({"node_pools.T4": {"floor": {"cpu": 1}}}, {"T4": PoolSettings(floor={"cpu": 1000})}),
        ({"node_pools": {"H100": {"weight": 1}}}, {"H100": PoolSettings(weight=1)}),
    ],
)
def test_edits(changes, pools):
    assert edited(changes) == pools


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"node_pools.H100.wieght": "3"}, "must be a pool and one of weight"),
        ({"node_pools.H100.weight": "x"}, "H100, weight: 'x' is not"),
        ({"node_pools.H100.weight.cpu": 1}, "is not one of weight"),
        ({"node_pools": {"H100": {"share": 1}}}, "is not one of weight"),
        ({"node_pools": 3}, "does not say what it is for"),
        ({"node_pools.T4.guarantee.cpu": 4, "capability.cpu": 2}, "4 CPUs in node pool T4, is above the capability"),
    ],
)
def test_a_wrong_edit_is_refused(changes, said):
    with pytest.raises(QueueEditError, match=said):
        edited(changes)
