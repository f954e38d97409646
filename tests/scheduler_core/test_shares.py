import random

import pytest

from scheduler_core.model.objects import Queue
from scheduler_core.queues.shares import divide
from scheduler_core.queues.tree import MAX_DEPTH, Tree
from tests.scheduler_core.builders import nodes, pod, pods, queue, run
from tests.scheduler_core.generated import random_tree
from tests.scheduler_core.naive import deserved_shares


def eng_and_sci(**eng):
    return [queue("eng", 2, **eng), queue("dev", 1, parent="eng"), queue("prod", 3, parent="eng"), queue("sci")]


# The pool, the queues, the leaves that want less than the pool, and the deserved shares.
TABLE = {
    "weights": (100, [queue("a"), queue("b", 2), queue("c", 5)], {"c": 10}, {"a": 30, "b": 60, "c": 10}),
    "guarantee": (100, [queue("a", guarantee=60), queue("b"), queue("c")], {}, {"a": 60, "b": 20, "c": 20}),
    "idle guarantee": (100, [queue("a", guarantee=30), queue("b")], {"a": 0}, {"a": 30, "b": 70}),
    "idle floor": (100, [queue("a", floor=30), queue("b")], {"a": 0}, {"a": 0, "b": 100}),
    "two levels": (120, eng_and_sci(), {}, {"eng": 80, "dev": 20, "prod": 60, "sci": 40}),
    "siblings first": (120, eng_and_sci(), {"prod": 10}, {"eng": 80, "dev": 70, "prod": 10, "sci": 40}),
    "capability": (120, eng_and_sci(capability=40), {}, {"eng": 40, "dev": 10, "prod": 30, "sci": 80}),
    "too much guaranteed": (100, [queue("a", guarantee=90), queue("b", guarantee=60)], {}, {"a": 60, "b": 40}),
    "guarantees before floors": (100, [queue("a", guarantee=80), queue("b", floor=60)], {}, {"a": 80, "b": 20}),
    "rounded down": (10, [queue("a"), queue("b"), queue("c")], {}, dict.fromkeys("abc", 3.333)),
}


@pytest.mark.parametrize("case", TABLE)
def test_share_table(case):
    pool, queues, modest, deserved = TABLE[case]
    leaves = [item.name for item in queues if item.name != "eng"]
    jobs = [pods(name, modest.get(name, pool + 10) // 10, 10, name) for name in leaves]
    assert run(nodes(1, pool), queues, *jobs).cores("deserved") == deserved


def test_what_decided_each_share():
    queues = [
        queue("w"),
        queue("d"),
        queue("c", capability=1),
        queue("g", guarantee=9),
        queue("f", floor=8),
        queue("p", 0),
    ]
    jobs = [pod("held", 1, "p", on="n0"), pod("little", 1, "d"), *(item for q in "wcgf" for item in pods(q, 12, 1, q))]
    decided = {name: item.decided_by["cpu"] for name, item in run(nodes(1, 24), queues, jobs).queues.items()}
    assert decided == {
        "root": "pool",
        "w": "weight",
        "d": "demand",
        "c": "capability",
        "g": "guarantee",
        "f": "floor",
        "p": "paused",
    }


def test_guarantees_that_do_not_fit_give_a_warning():
    assert run(nodes(1, 100), queue("a", guarantee=90), queue("b", guarantee=60)).plan.warnings == [
        "The guarantees and floors below queue root exceed the 100 CPUs that it deserves, "
        "so they are scaled down: a gets 60 CPUs, b gets 40 CPUs."
    ]


def test_a_paused_queue_has_no_share_to_measure_against():
    assert run(nodes(1, 4), queue("a", 0), pod("x", 1, "a", on="n0")).queues["a"].share is None


def test_shares_equal_the_naive_exact_model():
    for seed in range(600):
        rng = random.Random(seed)
        queues, leaves = random_tree(rng, most=16)
        tree = Tree({item.name: item for item in queues})
        resource, unit = rng.choice([("cpu", 1000), ("memory", 2**30)])
        pool = rng.randint(0, 40 * unit)
        demand = {name: rng.choice([0, rng.randint(0, 20 * unit), pool]) for name in leaves}
        shares = divide(tree, resource, pool, {tree.named[name]: amount for name, amount in demand.items()})
        model = {branch.name: (branch.parent and branch.parent.name, branch.spec) for branch in tree.branches}
        deserved, guarantee = deserved_shares(model, resource, pool, demand)
        found = {branch.name: (share.deserved, share.guarantee) for branch, share in shares.items()}
        assert found == {name: (deserved[name], guarantee[name]) for name in model}, seed


def test_hierarchy_annotations_imply_inner_queues():
    leaves = [
        Queue(name=name, parent="root.eng", implied_ancestors=(("root.eng", w),)) for name, w in (("a", 2), ("b", 5))
    ]
    tree = Tree({item.name: item for item in leaves})
    assert [(branch.name, branch.weight) for branch in tree.branches] == [
        ("root", 1),
        ("root.eng", 2),
        ("a", 1),
        ("b", 1),
    ]
    assert tree.warnings == ["Queue b gives root.eng the weight 5, but another queue's 2 is used."]


def test_a_tree_is_cut_off_at_its_depth_limit():
    chain = [queue(f"q{level}", parent=f"q{level - 1}" if level > 1 else "root") for level in range(1, 2000)]
    tree = Tree({item.name: item for item in chain})
    assert tree.branches[-1].name == f"q{MAX_DEPTH}"
    assert {item.cause for item in tree.invalid.values()} == {f"it is deeper than the limit of {MAX_DEPTH} levels"}
