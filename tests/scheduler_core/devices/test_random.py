"""Claims on generated clusters. Every plan has passed the guard, and is the same with and without the cache."""

import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.model.objects import Node, Pod, ResourceClaim
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Sandbox
from scheduler_core.scheduler import Scheduler
from tests.scheduler_core.builders import NOON
from tests.scheduler_core.devices.builders import Cycle, play
from tests.scheduler_core.devices.generated import (
    Puzzle,
    as_claims,
    busy_cluster,
    keeps_constraints,
    options_of,
    selected,
)
from tests.scheduler_core.soak import ONE_LARGE_IN, pooled_cluster_of

pytestmark = pytest.mark.usefixtures("cel")
SEEDS = [seed for seed in range(int(os.environ.get("CLUSTERS", "50"))) if seed % ONE_LARGE_IN]
ONCE_WRONG = (10, 11, 20)  # Eviction loops and a crash, all with claims that several pods share.


def test_a_pod_is_placed_exactly_if_trying_every_allocation_finds_one():
    outcomes = Counter()
    for seed in range(len(SEEDS) + 50):
        puzzle = Puzzle(seed)
        result = Cycle(puzzle.objects())
        assert bool(result.bound) == puzzle.can_be_solved(), (seed, result.messages)
        outcomes[bool(result.bound)] += 1
        for grant, item in zip(result.plan.grants, puzzle.claims, strict=False):
            spec, reached = item["spec"]["devices"], puzzle.reached_from(result.bound["p"])
            chosen = {tuple(own.device.split("/")[1:]): own.request for own in grant.claim.allocation.results}
            options = {name: option for request in spec["requests"] for name, option in options_of(request).items()}
            assert all(key in selected(options[name], reached) for key, name in chosen.items()), seed
            assert keeps_constraints(spec, chosen, reached), seed
    assert min(outcomes[True], outcomes[False]) > len(SEEDS) / 4


def _history(snapshot):
    sandbox, found = Sandbox(snapshot, NOON, SchedulerSettings(), Scheduler()), []
    for now in (NOON, NOON + 400, NOON + 2500):
        sandbox.advance(now)
        evicted = [(at, item.pod, item.reason) for at, item in sandbox.drain().evictions]
        found.append((evicted, {pod.key: pod.node for pod in sandbox.snapshot[Pod].values()}))
    return found


def test_equal_devices_are_shared_just_as_counted_gpus_are():
    evictions = 0
    for seed in SEEDS[::4]:
        snapshot = pooled_cluster_of(seed)
        counted = _history(snapshot)
        assert _history(Snapshot(as_claims(snapshot))) == counted, seed
        evictions += sum(len(evicted) for evicted, _ in counted)
    assert evictions


@pytest.mark.slow
def test_no_device_is_given_twice_and_the_cluster_settles():
    seen = Counter()

    def watch(snapshot, plan):
        claims = [claim for claim in snapshot[ResourceClaim].values() if claim.allocation]
        assert max(Counter(name for c in claims for name in c.allocation.devices).values(), default=1) == 1, seed
        seen.update(grants=len(plan.grants), shared=sum(len(claim.reserved_for) > 1 for claim in claims))
        seen.update(evicted=sum(bool(snapshot[Pod][item.pod].shape.claims) for item in plan.evictions))

    for seed in sorted({*SEEDS[::3], *ONCE_WRONG}):
        print("Seed", seed)
        standing, waves = busy_cluster(seed)
        sandbox = play(standing, watch=watch)
        for now, wave in zip((NOON, NOON + 30, NOON + 400, NOON + 2500), [*waves, []], strict=True):
            sandbox.advance(now, [replace(item, created=now) for item in wave])
            assert sandbox.plan.bindings == sandbox.plan.evictions == [], seed
    assert min(seen.values()) > 0, seen


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_devices_stay_counted_while_nodes_change(seed):
    rng, (standing, waves) = random.Random(seed), busy_cluster(seed)
    sandbox = play(standing)
    for number, wave in enumerate(waves * 2):
        machine = sandbox.snapshot[Node][rng.choice(sorted(sandbox.snapshot[Node]))]
        resized = machine.allocatable | {"cpu": rng.choice([4000, 8000])}
        change = rng.choice(
            [{"cordoned": not machine.cordoned}, {"ready": not machine.ready}, {"allocatable": resized}]
        )
        sandbox.advance(NOON + 30 * number, [replace(machine, **change), *(wave if number < len(waves) else ())])
        assert sandbox.plan.bindings == sandbox.plan.evictions == []


def test_a_cordon_does_not_count_the_running_jobs_again():
    standing, waves = busy_cluster(1)
    snapshot = play(standing, waves).snapshot.copy()
    cache = ClusterCache(snapshot, SchedulerSettings(), NOON)
    running = [gang for gang in cache.gangs.values() if gang.started and not gang.pending]
    snapshot.put(replace(snapshot[Node]["n0"], cordoned=True))
    cache.follow(snapshot, NOON)
    assert any(member.pod.devices for gang in running for member in gang.members)
    assert all(cache.gangs[gang.key] is gang for gang in running)
