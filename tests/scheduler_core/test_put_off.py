"""A simulation puts off searches for victims that could lead to nothing. It must decide as the full engine does."""

import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from scheduler_core.cycle.evictions.evictor import Evictor
from scheduler_core.model.objects import JobMemo, PodPhase, QueueMemo
from scheduler_core.scheduler import Scheduler, schedule
from tests.scheduler_core.builders import NOON, cluster, gang, nodes, pod, pods, queue
from tests.scheduler_core.devices.generated import as_claims
from tests.scheduler_core.generated import (
    with_neighbours,
    with_node_pools,
    with_tenants,
    with_topology,
)

CLUSTERS = int(os.environ.get("CLUSTERS", "50"))
HOUR = 3600
BESIDES = {
    "plain": lambda snapshot, _: snapshot,
    "node pools": with_node_pools,
    "neighbours": with_neighbours,
    "tenants": with_tenants,
    "topology": with_topology,
    "claims": lambda snapshot, seed: cluster(as_claims(with_node_pools(snapshot, seed))),
}


def simulated(snapshot, next_event):
    scheduler = Scheduler(explains=False)
    scheduler.next_event = lambda: next_event
    return scheduler(snapshot, NOON)


def decisions(plan, next_event):
    wakes = min(plan.wake_at or next_event, next_event)
    return plan.admitted, plan.bindings, plan.nominations, plan.evictions, plan.memos, plan.queue_memos, wakes


def agreed(snapshot, next_event=NOON + 600):
    """The simulation's plan and the full one, once it is checked that they decide the same."""
    short, full = simulated(snapshot, next_event), schedule(snapshot, NOON)
    assert decisions(short, next_event) == decisions(full, next_event)
    return short, full


def contended(*objects, trained_for=100 * HOUR, **fields):
    entitled = QueueMemo(name="b", entitled_since=NOON - 100 * HOUR)
    training = pods("train", 2, 4, "a", on="n0", age=trained_for, run_time=trained_for + HOUR, **fields)
    return cluster(nodes(1, 8), queue("a"), queue("b"), entitled, training, *objects)


def crowded_cluster(seed):
    """Two queues have filled most nodes for minutes or for days, and jobs of all four wait."""
    rng, room = random.Random(seed), {f"n{number}": 8 for number in range(seed % 4 + 2)}
    timed, objects = rng.choice([0, 0.8, 1]), nodes(len(room), 8, gpu=8)
    for name in "abcd":
        terms = rng.choices(
            [{}, {"guarantee": 2}, {"floor": 4}, {"capability": 12}, {"min_run_time": 900}], [9, 1, 1, 1, 1]
        )
        objects += [queue(name, rng.randint(1, 3), **terms[0]), QueueMemo(name=name, entitled_since=NOON - 2 * HOUR)]

    def job(name, size, cores, home, age, run_time):
        fields = {"checkpoint_every": rng.choice([None] * 6 + [30, 1800]), "replicated": rng.random() < 0.5}
        fields |= {"gpu": cores * (seed % 3 == 0), "run_time": run_time if rng.random() < timed else None}
        least, kept = rng.choice([size, size, 1]), rng.choice([0, 0, 0, cores * size + 1])
        return gang(name, size, cores, home, min_member=least, min_resources=kept, age=age, **fields)

    for number in range(6 * len(room)):
        cores, age = rng.choice([1, 2, 4]), rng.choice([30, 600, HOUR, 10 * HOUR, 10 * HOUR, 50 * HOUR]) + number
        places = [name for name in rng.sample(sorted(room), rng.choice([1, 1, 2])) if room[name] >= cores]
        if places:
            own, *members = job(f"r{number}", len(places), cores, rng.choice("aab"), age, age + rng.randint(1, HOUR))
            for member, name in zip(members, places, strict=True):
                objects.append(replace(member, node=name, phase=PodPhase.RUNNING, ready=True, bound_at=NOON - age))
                room[name] -= cores
            objects += [own, JobMemo(name=own.name, namespace="ns", respite=1800)][: 1 + (rng.random() < 0.1)]
    for number in range(rng.randint(2, 6)):
        size, cores, age = rng.choice([1, 1, 2]), rng.choice([1, 4, 8]), rng.choice([10, 400, 400, HOUR])
        objects += job(f"w{number}", size, cores, rng.choice("bccdd"), age, HOUR)
    return cluster(objects)


def random_clusters(besides):
    return ((seed, BESIDES[besides](crowded_cluster(seed), seed)) for seed in range(CLUSTERS))


def test_victims_that_cost_too_much_are_not_looked_for():
    short, full = agreed(contended(pod("notebook", 4, "b", age=HOUR)))
    assert (len(short.deferred), len(full.deferred)) == (0, 1)


def test_it_wakes_at_the_next_event_even_if_that_changes_nothing():
    assert simulated(contended(pod("notebook", 4, "b", age=HOUR)), NOON + 600).wake_at == NOON + 600


@pytest.mark.parametrize(("trained_for", "evicted"), [(HOUR, 1), (HOUR + 1, 0)])
def test_victims_are_taken_up_to_the_very_second_that_they_are_worth_it(trained_for, evicted):
    short, _ = agreed(contended(pod("notebook", 4, "b", age=HOUR), trained_for=trained_for))
    assert len(short.evictions) == evicted


def test_a_new_job_still_reserves_because_its_reclaim_is_deferred():
    short, _ = agreed(contended(pod("notebook", 4, "b", age=1)))
    assert [memo.name for memo in short.memos if memo.booking] == ["notebook"]


def test_a_deadline_before_the_next_event_is_kept():
    training = pods("train", 2, 4, "a", on="n0", age=100 * HOUR)
    short, _ = agreed(contended(training, pod("notebook", 4, "b", age=4 * HOUR - 100)))
    assert short.wake_at == NOON + 100


@pytest.mark.parametrize(
    "shelter",
    [
        [JobMemo(name="young", namespace="ns", respite=400), pod("young", 4, "a", on="n0", age=300)],
        [queue("a", min_run_time=400), pod("young", 4, "a", on="n0", age=300)],
        [pod("young", 4, "a", on="n0", age=300, cooldown=400)],
    ],
)
def test_it_wakes_when_a_cheap_victim_is_no_longer_spared(shelter):
    old = pod("old", 4, "a", on="n0", age=100 * HOUR, run_time=101 * HOUR)
    short, _ = agreed(cluster(nodes(1, 8), queue("a"), queue("b"), old, shelter, pod("notebook", 4, "b", age=HOUR)))
    assert short.wake_at == NOON + 100


def test_a_surplus_pod_is_priced_without_the_rest_of_its_job():
    elastic = gang("train", 8, 1, "a", min_member=1, on="n0", age=HOUR // 2, run_time=2 * HOUR)
    short, _ = agreed(cluster(nodes(1, 8), queue("a"), queue("b"), elastic, pod("notebook", 1, "b", age=HOUR)))
    assert len(short.evictions) == 1


def test_a_plan_that_evicts_is_made_in_full():
    waiting = pod("notebook", 4, "b", age=HOUR), pod("urgent", 1, "c", age=600)
    short, full = agreed(
        contended(
            nodes(2, 8)[1], pods("new", 8, 1, "a", on="n1", age=50 * HOUR), queue("c", reclaim_within=0), *waiting
        )
    )
    assert short.evictions
    assert short.deferred == full.deferred != []


@pytest.mark.parametrize("besides", BESIDES)
def test_random_clusters_get_the_same_decisions(besides):
    put_off = 0
    for seed, snapshot in random_clusters(besides):
        short, full = agreed(snapshot, NOON + random.Random(seed).choice([1, 60, 1000, 10_000]))
        put_off += len(short.deferred) < len(full.deferred)
    assert put_off


@pytest.mark.parametrize("besides", BESIDES)
def test_no_search_finds_victims_below_the_bound(besides, monkeypatch):
    take, seen = Evictor._take, Counter()

    def checked(evictor, policy, search):
        with policy.session.statement.attempt():
            victims = policy.is_priced and search.run()
            loss = evictor._price.offer(victims, policy).loss if victims else None
        if loss is not None:
            assert not evictor._least_loss.is_at_least(loss + 1, policy, NOON + 1)
            seen[loss > 0 and evictor._least_loss.is_at_least(loss // 2, policy, NOON + 1)] += 1
        return take(evictor, policy, search)

    monkeypatch.setattr(Evictor, "_take", checked)
    for _, snapshot in random_clusters(besides):
        schedule(snapshot, NOON)
    assert seen[True], "The bound never comes within half of the real loss."
