import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from apportion.cli import main
from clusters import journal, pruning, recordings, services
from clusters.errors import NotFound
from scheduler_core.model.objects import Queue
from scheduler_core.model.plan_json import plan_json
from scheduler_core.model.recording import read_recording
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.scheduler import Scheduler
from tests.clusters.test_cycle import once_during_a_cycle

pytestmark = pytest.mark.slow


@pytest.fixture
def given(monkeypatch):
    """What the engine was given in each cycle, and its plan."""
    calls, call = [], Scheduler.__call__

    def watched(engine, snapshot, now, policy, *more):
        calls.append((by_name(snapshot), now, policy, call(engine, snapshot, now, policy, *more)))
        return calls[-1][-1]

    monkeypatch.setattr(Scheduler, "__call__", watched)
    return calls


@pytest.fixture
def demo(db, admin, monkeypatch):
    monkeypatch.setattr(journal, "LONGEST_CHAIN", 4)
    monkeypatch.setattr(journal, "OBJECTS_IN_A_PIECE", 7)
    cluster = services.create_demo("demo")
    services.set_clock(cluster, actor=admin, paused=True)
    return cluster


def by_name(objects):
    return {(type(item), item.key): item for item in objects}


def kept(cluster, admin):
    return [recordings.kept(cluster, row.pk, actor=admin) for row in recordings.listed(cluster, actor=admin).reverse()]


def test_every_cycle_is_kept_as_the_engine_saw_it_and_replays_to_its_plan(demo, given, cycle, admin):
    cycle(demo, 60)
    services.edit_queue(demo, "speech", {"weight": 10}, actor=admin)
    cycle(demo, 60)
    calls, files = list(given), kept(demo, admin)
    assert demo.snapshots.values("chain").order_by().distinct().count() > 1
    found = [(by_name(item.objects), item.now, item.policy) for item in map(read_recording, files)]
    assert found == [call[:3] for call in calls]
    assert any(plan.bindings for *_, plan in calls)
    for file, (*_, plan) in zip(files, calls, strict=True):
        replayed = json.loads(CliRunner().invoke(main, ["plan", "-f", "-", "-o", "json"], input=file).stdout)
        for part in () if plan.admitted and not plan.bindings else ("bindings", "evictions"):
            assert replayed[part] == plan_json(plan)[part]


def test_a_cycle_that_an_edit_overtakes_is_not_listed_and_leaves_no_gap(demo, cycle, admin, monkeypatch):
    cycle(demo)
    services.edit_queue(demo, "speech", {"weight": 7}, actor=admin)
    once_during_a_cycle(monkeypatch, lambda: services.edit_queue(demo, "research", {"weight": 8}, actor=admin))
    cycle(demo)
    weights = [
        tuple(Snapshot(read_recording(file).objects)[Queue][name].weight for name in ("speech", "research"))
        for file in kept(demo, admin)
    ]
    assert {pair for pair in map(frozenset, weights) if 7 in pair} == {frozenset((7, 8))}


def test_old_cycles_go_but_not_the_last_that_evicted(demo, cycle, admin, monkeypatch):
    while demo.snapshots.count() < 20:
        cycle(demo, 60)
    demo.snapshots.update(cause="planned")
    ids = sorted(demo.snapshots.values_list("id", flat=True))
    demo.snapshots.filter(id=ids[2]).update(cause="evicted")
    before = kept(demo, admin)
    monkeypatch.setattr(journal, "MOST_CYCLES", 5)
    pruning.prune()
    after = kept(demo, admin)
    assert 9 <= len(after) <= 12
    assert after == before[:4] + before[4 - len(after) :]
    with pytest.raises(NotFound, match="no snapshot"):
        recordings.kept(demo, ids[5], actor=admin)


def test_a_chain_without_its_start_gives_no_snapshot(demo, cycle, admin):
    cycle(demo, 120)
    first, second, *_ = demo.snapshots.reverse()
    first.delete()
    with pytest.raises(NotFound):
        recordings.kept(demo, second.pk, actor=admin)


def test_cycles_are_found_by_time(demo, cycle, client, admin):
    cycle(demo, 120)
    client.force_login(admin)
    first = demo.snapshots.last().at
    until = {"until": datetime.fromtimestamp(first, UTC).isoformat()}
    found = client.get("/api/v1/clusters/demo/snapshots/", until).json()["count"]
    assert found == demo.snapshots.filter(at=first).count() < demo.snapshots.count()
