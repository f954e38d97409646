import pytest

from scheduler_core.model.plan import Decider
from scheduler_core.scheduler import schedule
from scheduler_core.whatif.explanation import explain, say_level
from tests.scheduler_core.builders import NOON, cluster, nodes, pods, queue
from tests.scheduler_core.generated import random_cluster


def explained(plan, name, resource="cpu"):
    specs, demand = {q.name: q.spec for q in plan.queues}, {q.name: q.demand.get(resource, 0) for q in plan.queues}
    return explain(specs, demand, resource, plan.pool.get(resource, 0), name)


def test_the_figures_are_the_engines_and_the_sentences_arithmetic_holds():
    deciders = set()
    for seed in range(80):
        plan = schedule(random_cluster(seed), NOON)
        for figures in plan.queues:
            for resource in figures.decided_by:
                level = explained(plan, figures.name, resource)[-1]
                own = level.own
                assert own.deserved == figures.deserved.get(resource, 0)
                assert own.decided_by == figures.decided_by[resource]
                assert say_level(level, resource).endswith(".")
                deciders.add(own.decided_by)
                if own.decided_by is Decider.WEIGHT:
                    rivals = [other for other in level.siblings if other.decided_by is Decider.WEIGHT]
                    rest = level.divided - sum(other.deserved for other in level.siblings if other not in rivals)
                    assert abs(own.deserved - rest * own.weight // sum(q.weight for q in (own, *rivals))) <= 1
    assert deciders == set(Decider)


@pytest.mark.parametrize(
    ("queues", "wanted", "sentence"),
    [
        ([queue("a", 3), queue("b")], 12, "Weights split that (a 3, b 1), so a gets 3/4 of it."),
        ([queue("a"), queue("b")], 2, "a wants only 2 CPUs, and gets all of that."),
        ([queue("a"), queue("b")], 0, "a asks for none just now."),
        ([queue("a", capability=4), queue("b")], 12, "a wants 12 CPUs, but its capability stops it at 4 CPUs."),
        ([queue("a", guarantee=3), queue("b")], 0, "a gets its guarantee of 3 CPUs, whatever its weight or demand."),
        ([queue("a", floor=9), queue("b")], 12, "Its weight would give a less, so its floor of 9 CPUs decides."),
        ([queue("a", 0), queue("b")], 12, "a is paused, so it gets none."),
        ([queue("a", floor=8), queue("b", floor=8)], 12, "are scaled down: a gets 6 CPUs instead of 8 CPUs."),
        (
            [queue("a"), queue("b", floor=10)],
            12,
            "Of that, b has a floor of 10 CPUs. No sibling competes for the other 2 CPUs, so a gets it.",
        ),
    ],
)
def test_sentences(queues, wanted, sentence):
    plan = schedule(cluster(nodes(1, 12), queues, pods("a", wanted, 1, "a"), pods("b", 12, 1, "b")), NOON)
    said = say_level(explained(plan, "a")[-1], "cpu")
    assert said.startswith("root has 12 CPUs. ")
    assert said.endswith(sentence)
