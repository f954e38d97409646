"""Resource claims on a real API server. `PUZZLES=300` compares that many with kube-scheduler."""

import json
import os
from collections import Counter
from contextlib import contextmanager
from functools import partial

import msgspec
import pytest

from clusters import lease, services
from clusters.backends.kubernetes.actuate import intents
from clusters.backends.kubernetes.client.api import Reply
from clusters.backends.kubernetes.client.outbox import Outbox
from scheduler_core.devices.claims import FINALIZER
from tests.installation import wait_for
from tests.kubernetes.apiserver import path_of
from tests.kubernetes.deployment import DEPLOY
from tests.kubernetes.neighbours import Kubelets, control_plane
from tests.kubernetes.worker import Worker
from tests.kubernetes.world import Watched, account, bound, condition, events, evicted, group, node, pod, rules_in
from tests.sandboxes import queue
from tests.scheduler_core.devices.builders import GPUS, claim, device_class, devices, exactly, held, template
from tests.scheduler_core.devices.generated import Puzzle, classes
from tests.scheduler_core.devices.test_selectors import CARD, TRUE
from tests.tools import require_tools

pytestmark = pytest.mark.usefixtures("cel")
PUZZLES, AT_ONCE = int(os.environ.get("PUZZLES", "20")), 20
THEIRS = {"schedulerName": "default-scheduler"}


def claiming(name, *claims, **options):
    refs = [{"name": f"c{number}", "resourceClaimName": own} for number, own in enumerate(claims)]
    return pod(name, resourceClaims=refs, **options)


def allocate(kube, item):
    kube.create(item)
    kube.patch("ResourceClaim", f"{item['metadata']['name']}/status", {"status": item["status"]})


def holdings(kube):
    """Each allocated claim's devices, and the pods that it is reserved for."""
    statuses = {name: item["status"] for name, item in kube.list("ResourceClaim").items() if item["status"]}
    return {
        name: (
            [result["device"] for result in status["allocation"]["devices"]["results"]],
            [consumer["name"] for consumer in status.get("reservedFor", ())],
        )
        for name, status in statuses.items()
    }


def _manifests(seed):
    """With names and drivers of its own, so that several puzzles share a cluster."""
    puzzle, prefix = Puzzle(seed), f"s{seed}-"
    text = json.dumps([classes(), puzzle.slices, puzzle.taken, puzzle.claims]).replace(".example.com", f".s{seed}.test")
    for name in puzzle.racks:
        text = text.replace(f'["{name}"]', f'["{prefix}{name}"]')
    kinds, slices, taken, claims = json.loads(text.replace('"deviceClassName": "', f'"deviceClassName": "{prefix}'))
    for item in (*kinds, *slices, *taken, *claims):
        item["metadata"]["name"] = prefix + item["metadata"]["name"]
        if "nodeName" in item["spec"]:
            item["spec"]["nodeName"] = prefix + item["spec"]["nodeName"]
    machines = [node(prefix + name, 8) for name in puzzle.racks]
    for item, rack in zip(machines, puzzle.racks.values(), strict=True):
        item["metadata"]["labels"] |= {"rack": rack, "puzzle": str(seed)}
    return [*machines, *kinds, *slices], taken, claims


def _pod_for(seed, claims, **options):
    names = [item["metadata"]["name"] for item in claims]
    return claiming(f"s{seed}", *names, nodeSelector={"puzzle": str(seed)}, **options)


def _placed_by_kube_scheduler(kube, claims):
    # Each of its watches is in order, so once it has placed a pod with the last object of each kind, it knows them all.
    last = device_class("last", "device.driver == 'last.test'"), devices("last", 1, driver="last.test")
    kube.create(node("last", 1), *last, claim("last", {"deviceClassName": "last"}), claiming("last", "last", **THEIRS))
    wait_for(lambda: "last" in bound(kube))
    kube.create(*(_pod_for(seed, own, **THEIRS) for seed, own in claims.items()))
    wait_for(lambda: all("nodeName" in item["spec"] or condition(item)[0] for item in kube.list("Pod").values()))
    errors = {
        name: condition(item) for name, item in kube.list("Pod").items() if condition(item)[0] == "SchedulerError"
    }
    assert not errors
    return bound(kube).keys() - {"last"}


def _given_a_later_all(kube):
    """The pods with an `All` that is not the first of its `firstAvailable`, which kube-scheduler 1.34 can miss."""
    found = set()
    for item in (item for item in kube.list("ResourceClaim").values() if item["status"].get("reservedFor")):
        chosen = {result["request"] for result in item["status"]["allocation"]["devices"]["results"]}
        for request in item["spec"]["devices"]["requests"]:
            for option in request.get("firstAvailable", ())[1:]:
                if option["allocationMode"] == "All" and f"{request['name']}/{option['name']}" in chosen:
                    found.add(item["status"]["reservedFor"][0]["name"])
    return found


@contextmanager
def kube_scheduler(kube):
    require_tools("kube-scheduler")
    options = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=5000", "--kube-api-burst=5000")
    kube.run("kube-scheduler", f"--kubeconfig={kube.kubeconfig}", *options)
    try:
        yield
    finally:
        kube.stop("kube-scheduler")


@pytest.fixture(scope="module", autouse=True)
def leaves_nothing(api_server):
    yield
    api_server.clear()


@pytest.mark.parametrize("first", range(0, PUZZLES, AT_ONCE))
def test_kube_scheduler_places_the_same_pods(first, worker, kube):
    claims = {}
    for seed in range(first, first + AT_ONCE):
        standing, taken, claims[seed] = _manifests(seed)
        kube.create(*standing, *claims[seed])
        for item in taken:
            allocate(kube, item)
    with kube_scheduler(kube):
        theirs = _placed_by_kube_scheduler(kube, claims)
    kube.delete("Pod")
    for item in (item for own in claims.values() for item in own):
        kube.patch("ResourceClaim", f"{item['metadata']['name']}/status", {"status": None})
    kube.strip_claims()
    kube.create(*(_pod_for(seed, own) for seed, own in claims.items()))
    worker.cycle()
    worker.cycle()
    missed = _given_a_later_all(kube) - theirs
    print(f"Seeds from {first}: kube-scheduler places {len(theirs)} of {AT_ONCE}, and misses {sorted(missed)}.")
    assert (bound(kube).keys(), worker.cluster.alerts) == (theirs | missed, [])
    assert 0 < len(theirs) < AT_ONCE


def test_what_is_true_of_a_device_here_is_true_for_kube_scheduler(kube):
    claims = {number: [claim(f"c{number}", exactly(1, expression))] for number, expression in enumerate(TRUE)}
    machines = [node(f"n{number}", 8) for number in claims]
    for number, item in enumerate(machines):
        item["metadata"]["labels"]["puzzle"] = str(number)
        kube.create(item, devices(f"n{number}", CARD), *claims[number])
    kube.create(device_class())
    with kube_scheduler(kube):
        assert _placed_by_kube_scheduler(kube, claims) == {f"s{number}" for number in claims}


@pytest.fixture
def gang(worker, kube):
    """Two pods with a claim each, and a node with three devices."""
    kube.create(node("n1", 8), device_class(), devices("n1", 80, 80, 80), claim("a"), claim("b"))
    kube.create(group("g", "default", minMember=2), claiming("g-0", "a", group="g"), claiming("g-1", "b", group="g"))


WRITTEN = {"a": (["d2"], ["g-0"]), "b": (["d1"], ["g-1"])}


def test_claims_are_written_and_seen_before_their_pods_are_bound(gang, worker, kube, client, admin):
    worker.cycle()
    assert (holdings(kube), bound(kube)) == (WRITTEN, {})
    assert kube.get("ResourceClaim", "a")["metadata"]["finalizers"] == [FINALIZER]
    kube.create(claim("c"), claim("d"), claiming("p", "c"), claiming("q", "d"))
    worker.cycle()
    worker.cycle()
    assert (holdings(kube), bound(kube).keys()) == (WRITTEN | {"c": (["d0"], ["p"])}, {"g-0", "g-1", "p"})
    worker.cycle()
    assert "(it needs 1, and 3 in the cluster match)" in condition(kube.get("Pod", "q"))[1]
    assert kube.get("Queue", "default")["status"]["allocated"][GPUS] == "3"
    assert (events(kube)["g", "Scheduled"], worker.cluster.intents.count()) == (1, 0)
    client.force_login(admin)
    shown = client.get("/api/v1/clusters/real/nodes/n1/").json()
    assert (shown["allocated"][GPUS], [item["pods"] for item in shown["devices"]]) == (
        3,
        [["team/p"], ["team/g-1"], ["team/g-0"]],
    )


def test_a_pod_that_joins_a_gang_whose_claims_are_being_written_is_bound_too(gang, worker, kube, monkeypatch):
    monkeypatch.setattr("clusters.backends.kubernetes.actuate.intents.RETRY_AFTER", 0)
    with spoilt(monkeypatch, "allocate a resource claim", lambda send, calls: [Reply(0, b"Reset.")] * len(calls)):
        worker.cycle()
        kube.create(claim("c"), claiming("g-2", "c", group="g"))
        worker.cycle()
    planned = set(worker.cluster.intents.values_list("id", flat=True))
    worker.cycle()
    assert set(worker.cluster.intents.values_list("id", flat=True)) == planned
    worker.cycle()
    assert (len(planned), bound(kube).keys()) == (2, {"g-0", "g-1", "g-2"})


@contextmanager
def spoilt(monkeypatch, doing, spoil):
    send = Outbox.send

    def instead(outbox, own, calls):
        return spoil(partial(send, outbox, own), calls) if own == doing and calls else send(outbox, own, calls)

    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "send", instead)
        yield


@pytest.mark.parametrize("doing", ["give a resource claim its finalizer", "allocate a resource claim"])
def test_a_successor_finishes_what_a_crash_left_half_written(gang, worker, kube, monkeypatch, doing):
    def crash(send, calls):
        send(calls[:1])
        raise lease.LeaseLost

    with spoilt(monkeypatch, doing, crash):
        worker.cycle()
    kube.create(*(claim(f"c{n}") for n in range(3)), *(claiming(f"rival-{n}", f"c{n}") for n in range(3)))
    worker = worker.successor()
    worker.cycle(sync=False)
    for _ in range(2):
        worker.cycle()
    assert holdings(kube) == WRITTEN | {"c0": (["d0"], ["rival-0"])}
    assert bound(kube).keys() == {"g-0", "g-1", "rival-0"}


def test_a_gang_that_cannot_be_made_whole_gives_its_devices_back(gang, worker, kube):
    worker.cycle()
    kube.delete("Pod", "g-1")
    worker.cycle()
    assert ("a" in holdings(kube), bound(kube)) == (False, {})
    assert "finalizers" not in kube.get("ResourceClaim", "a")["metadata"]


def test_a_write_that_was_given_up_is_refused_if_it_arrives_late(gang, worker, kube, monkeypatch):
    late = []

    def delay(send, calls):
        late.extend(calls[1:])
        return [*send(calls[:1]), *(Reply(0, b"No answer.") for _ in calls[1:])]

    with spoilt(monkeypatch, "allocate a resource claim", delay):
        worker.cycle()
    monkeypatch.setattr(intents, "GIVE_UP_AFTER", 0)
    wait_for(lambda: worker.cycle(sync=False) or not holdings(kube))
    assert [
        kube.request(call.method, call.path, json.loads(msgspec.json.encode(call.body))).status for call in late
    ] == [409]
    assert (holdings(kube), bound(kube)) == ({}, {})


def test_without_the_right_to_write_claims_a_gang_waits_whole_and_others_start(db, kube, monkeypatch):
    rules = rules_in(*(DEPLOY / "rbac").iterdir())
    rules = [rule for rule in rules if "resource.k8s.io" not in rule["apiGroups"] or "watch" in rule["verbs"]]
    kubeconfig = account(kube, "reads-claims", *rules)
    worker = Worker(kube, services.add_cluster("real", {"kubeconfig": str(kubeconfig), "mode": "schedule"}))
    kube.create(node("n1", 8), device_class(), devices("n1", 80), claim("a"), pod("plain"))
    kube.create(group("g", "default", minMember=2), claiming("g-0", "a", group="g"), pod("g-1", group="g"))
    monkeypatch.setattr(intents, "GIVE_UP_AFTER", 0)
    wait_for(lambda: worker.cycle() or ("plain" in bound(kube) and not worker.cluster.intents.exists()))
    worker.cycle()
    assert (bound(kube).keys(), holdings(kube)) == ({"plain"}, {})
    assert "Its claim team/a could not be written" in condition(kube.get("Pod", "g-0"))[1]
    assert any("resource claim" in alert and "forbidden" in alert for alert in worker.cluster.alerts)


def test_a_device_that_another_scheduler_took_first_is_left_to_it(gang, worker, kube):
    worker.sync()
    allocate(kube, held(claim("theirs"), "n1", "d2"))
    worker.cycle(sync=False)
    for _ in range(3):
        worker.cycle()
    assert holdings(kube) == {"theirs": (["d2"], []), "a": (["d1"], ["g-0"]), "b": (["d0"], ["g-1"])}
    assert (bound(kube).keys(), evicted(kube)) == ({"g-0", "g-1"}, set())


def test_a_gang_goes_if_another_scheduler_gives_out_its_device_just_after(gang, worker, kube):
    for _ in range(3):
        worker.cycle()
    allocate(kube, held(claim("theirs"), "n1", "d2"))
    worker.cycle()
    worker.cycle()
    assert evicted(kube) == {"g-0", "g-1"}


def test_a_claim_that_ties_a_waiting_pod_to_a_full_node_is_freed(worker, kube):
    kube.create(node("n1", 0), node("n2", 1), device_class(), devices("n1", 80), devices("n2", 80), claiming("p", "c"))
    allocate(kube, held(claim("c"), "n1", "d0"))
    for _ in range(3):
        worker.cycle()
    assert bound(kube) == {"p": "n2"}


def test_opaque_parameters_that_no_patch_can_keep_do_not_stop_a_claim(worker, kube):
    config = {"opaque": {"driver": "gpu.example.com", "parameters": {"z": 1.0, "a": "<"}}}
    theirs = held(claim("theirs"), "n1", "d0", finalizer=False)
    theirs["status"]["allocation"]["devices"]["config"] = [config | {"source": "FromClaim"}]
    kube.create(node("n1", 2), device_class(), devices("n1", 80, 80), claim("c", config=[config]))
    (made,) = kube.create(theirs)
    kube.call("PUT", path_of("ResourceClaim", "theirs/status"), made | {"status": theirs["status"]})
    kube.create(claiming("p", "c"), claiming("q", "theirs"))
    for path, patch in (("c", {"metadata": {"labels": {"a": "b"}}}), ("theirs/status", {"status": {"devices": []}})):
        assert kube.request("PATCH", path_of("ResourceClaim", path), patch).status == 422
    worker.cycle()
    worker.cycle()
    assert (holdings(kube), worker.cluster.alerts) == ({"c": (["d1"], ["p"]), "theirs": (["d0"], ["q"])}, [])
    passed_on = kube.get("ResourceClaim", "c")["status"]["allocation"]["devices"]["config"]
    assert (passed_on, bound(kube).keys()) == ([config | {"source": "FromClaim"}], {"p", "q"})


def test_a_pod_waits_for_the_claim_that_its_template_is_to_become(worker, kube):
    kube.create(node("n1", 1), device_class(), devices("n1", 80), template("t"))
    kube.create(pod("p", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}]))
    worker.cycle()
    assert condition(kube.get("Pod", "p"))[1] == "Its claim gpu has not been made yet from the template t."


@pytest.mark.skipif(not os.environ.get("CI"), reason="time (CI=true)")
@pytest.mark.slow
def test_with_the_shipped_rights_devices_are_reclaimed_beside_kube_scheduler(kube, start_up):
    def some(name, count, *where, **options):
        refs = [{"name": "gpu", "resourceClaimTemplateName": "t"}]
        return [pod(f"{name}-{number}", *where, resourceClaims=refs, **options) for number in range(count)]

    def running():
        return Counter(name.partition("-")[0] for name in bound(kube))

    kubeconfig = account(kube, "claims", *rules_in(*(DEPLOY / "rbac").iterdir()))
    kube.create(node("n1", 16), device_class(), devices("n1", *[80] * 6), template("t"), queue("a"), queue("b"))
    with control_plane(kube), Kubelets(kube):
        site = start_up("--kubeconfig", kubeconfig, "--mode", "schedule", "--evictions", "on")
        try:
            kube.create(*some("theirs", 2, **THEIRS), *some("a", 4, "a"))
            wait_for(lambda: running() == {"theirs": 2, "a": 4})
            kube.create(group("b", "b", minMember=2), *some("b", 2, group="b"))
            wait_for(lambda: running() == {"theirs": 2, "a": 2, "b": 2})
            assert sorted(name for names, _ in holdings(kube).values() for name in names) == [f"d{n}" for n in range(6)]
            shown = Watched(site, kube).get()
            assert (shown["pool"][GPUS], shown["alerts"]) == (4, [])
        finally:
            site.stop()
    assert "Traceback" not in site.log
