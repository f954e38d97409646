"""The guard, the rate of evictions and kept snapshots, with cycles in this process on the real API server."""

import dataclasses
import json

import pytest
from click.testing import CliRunner
from django.db.models import F

from apportion.cli import main
from clusters import lease, recordings, services
from clusters.backends.kubernetes.actuate import evictions, intents
from clusters.backends.kubernetes.client.api import Reply
from clusters.backends.kubernetes.client.outbox import Outbox
from scheduler_core.model.plan import Binding
from scheduler_core.scheduler import Scheduler
from tests.endless import make_endless
from tests.kubernetes.apiserver import path_of
from tests.kubernetes.world import bound, evicted, finish, group, node, pod, pods, run

HIGH = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
SNAPSHOTS = "/api/v1/clusters/real/snapshots/"


def replay(content):
    result = CliRunner().invoke(main, ["plan", "-f", "-", "-o", "json"], input=content)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_plan_that_would_overfill_a_node_is_dropped_shown_and_kept(worker, kube, client, admin, monkeypatch):
    client.force_login(admin)
    services.configure_cluster(worker.cluster, {"scheduler_names": ["other"]})
    kube.create(node("n1", 1), *pods("p", 2, "default", schedulerName="other"))
    right, both = Scheduler.__call__, [Binding(f"team/p-{number}", "n1") for number in range(2)]
    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "__call__", lambda *given: dataclasses.replace(right(*given), bindings=both))
        worker.cycle()
        worker.cycle()
    assert not bound(kube)
    assert "A plan was dropped, because node n1 would hold 2 CPUs" in client.get("/clusters/real/").text
    kept, _ = client.get(f"{SNAPSHOTS}?cause=dropped").json()["results"]
    assert f"{SNAPSHOTS}{kept['id']}/" in client.get("/clusters/real/snapshots/").text
    for name in (kept["id"], "current"):
        assert replay(client.get(f"{SNAPSHOTS}{name}/").content)["bindings"] == [{"pod": "team/p-0", "node": "n1"}]
    worker.cycle()
    assert bound(kube) == {"p-0": "n1"}


def test_evictions_keep_to_their_rate_over_a_restart_while_binds_go_on(worker, kube, client, admin):
    client.force_login(admin)
    services.configure_cluster(worker.cluster, {"evictions": True, "eviction_rate": 2})
    kube.create(node("n1", 3), HIGH, *pods("low", 3, "default", nodeName="n1"))
    kube.create(*pods("high", 3, "default", priorityClassName="high"), pod("tiny", "default", cpu=0))
    worker.cycle()
    worker = worker.successor()
    worker.cycle()
    assert (len(evicted(kube)), worker.cluster.foreseen_count, "tiny" in bound(kube)) == (2, 1, True)
    assert worker.cluster.alerts == ["Evictions wait for the limit of 2 pods a minute."]
    (kept,) = client.get(f"{SNAPSHOTS}?cause=evicted").json()["results"]
    assert len(replay(client.get(f"{SNAPSHOTS}{kept['id']}/").content)["evictions"]) == kept["evicted"] == 3
    worker.cluster.evictions.update(at=F("at") - 60)
    worker.cycle()
    assert (len(evicted(kube)), worker.cluster.alerts) == (3, [])


def test_a_plan_that_the_rate_cuts_down_is_not_taken_for_one_that_breaks_a_limit(worker, kube):
    services.configure_cluster(worker.cluster, {"evictions": True, "eviction_rate": 1})
    kube.create(node("n1", 1), node("n2", 1), HIGH, *(pod(f"low-{n}", "default", nodeName=f"n{n}") for n in (1, 2)))
    kube.create(group("high", "default", minMember=1, priorityClassName="high"), *pods("high", 2, group="high"))
    worker.cycle()
    assert (len(evicted(kube)), worker.cluster.alerts) == (1, ["Evictions wait for the limit of 1 pods a minute."])


@pytest.fixture
def contested(worker, kube):
    """The gang `low` must go for the pod `high`."""
    services.configure_cluster(worker.cluster, {"evictions": True})
    kube.create(node("n1", 2), HIGH, group("low", "default", minMember=2), *pods("low", 2, group="low", nodeName="n1"))
    kube.create(pod("high", "default", priorityClassName="high"))


def test_a_cycle_that_is_cut_short_among_its_evictions_can_be_replayed(contested, worker, kube, admin, monkeypatch):
    send = Outbox.send

    def leave_after_the_first(outbox, doing, calls):
        replies = send(outbox, doing, calls)
        if doing == "evict a pod" and calls:
            lease.release_own()
        return replies

    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "send", leave_after_the_first)
        worker.cycle()
    assert evicted(kube) == {"low-0"}
    worker.successor().cycle()
    row = worker.cluster.snapshots.get(cause="evicted")
    replayed = replay(recordings.kept(worker.cluster, row.pk, actor=admin))["evictions"]
    assert {item["pod"].removeprefix("team/") for item in replayed} == evicted(kube) == {"low-0", "low-1"}


@pytest.mark.parametrize(("status", "is_dropped"), [(403, True), (422, True), (400, True), (409, False), (500, False)])
def test_a_refused_eviction_is_dropped_if_the_cluster_also_refuses_the_note(
    contested, worker, monkeypatch, status, is_dropped
):
    send = Outbox.send

    def refuse(outbox, doing, calls):
        answer = {"evict a pod": 422, "write a pod's status": status}.get(doing)
        return [Reply(answer, b"Denied by a policy.")] * len(calls) if answer else send(outbox, doing, calls)

    monkeypatch.setattr(Outbox, "send", refuse)
    worker.cycle()
    assert (not intents.load(worker.cluster)) == is_dropped


def test_a_frozen_workers_eviction_cannot_land_once_it_is_called_off(contested, worker, kube, monkeypatch):
    send, on_their_way = Outbox.send, []

    def hold_evictions(outbox, doing, calls):
        if doing != "evict a pod":
            return send(outbox, doing, calls)
        on_their_way.extend(calls)
        return [Reply(0, b"No answer.")] * len(calls)

    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "send", hold_evictions)
        worker.cycle()
    kube.delete("Pod", "high")
    worker.successor().cycle()
    (late,) = on_their_way
    assert not intents.load(worker.cluster)
    assert (kube.request("POST", late.path, late.body).status, evicted(kube)) == (409, set())


@pytest.fixture
def unsent(contested, worker, monkeypatch):
    """The eviction of the gang `low` is stored, and not known to have begun."""
    with monkeypatch.context() as patch:
        patch.setattr(evictions, "send", lambda *_: [])
        worker.cycle()
    (intent,) = intents.load(worker.cluster)
    return intent


@pytest.mark.parametrize(("claimant_stays", "victims"), [(True, {"low-0", "low-1"}), (False, set())])
def test_an_eviction_that_a_crash_held_up_is_made_only_if_still_needed(worker, kube, unsent, claimant_stays, victims):
    if not claimant_stays:
        kube.delete("Pod", "high")
    worker.successor().cycle()
    assert evicted(kube) == victims


def test_a_pause_after_a_lost_reply_does_not_split_the_gang(worker, kube, unsent, admin):
    name = unsent.targets[0].pod.partition("/")[2]
    kube.call(
        "POST",
        path_of("Pod", f"{name}/eviction"),
        {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}},
    )
    services.pause_scheduling(worker.cluster, True, actor=admin)
    worker.cycle(sync=False)
    assert evicted(kube) == {"low-0", "low-1"}


def test_a_victim_that_ended_by_itself_is_not_recorded_as_evicted(worker, kube, unsent):
    finish(kube, "low-0", "low-1")
    worker.cycle()
    assert (worker.cluster.evictions.count(), bound(kube)["high"]) == (0, "n1")


def test_an_endless_cycle_is_abandoned_and_the_room_of_its_cause_still_counts(worker, kube, settings, monkeypatch):
    settings.CYCLE_LIMIT = 1.5
    make_endless(monkeypatch.setattr)
    kube.create(node("n1", 2), pod("poison", "default", nodeName="n1"), *pods("sound", 2, "default"))
    worker.cycle()
    assert (worker.cluster.snapshots.get().cause, len(worker.cluster.alerts)) == ("abandoned", 1)
    run(kube, "poison")  # A change does not bring it back.
    worker.cycle()
    assert bound(kube).keys() == {"poison", "sound-0"}
    assert "Job team/poison is set aside" in worker.cluster.alerts[0]
