"""Cycles and edits in this process, on the real API server. The test decides when the mirror catches up."""

import json
import math
import time
from unittest.mock import patch

import pytest
from django.core.exceptions import ValidationError

from clusters import mirror, services, whatif
from clusters.backends.kubernetes.actuate import dispatch, evictions, intents
from clusters.backends.kubernetes.client import election
from clusters.backends.kubernetes.client.api import Client, Reply
from clusters.backends.kubernetes.client.resources import MIRRORED
from clusters.backends.kubernetes.edit import examiner
from clusters.backends.kubernetes.sync.reading import read
from clusters.errors import Conflict, Unreachable
from clusters.models import Cluster
from clusters.questions.kinds import PREVIEW
from scheduler_core.model.objects import Pod
from tests.installation import wait_for
from tests.kubernetes.apiserver import path_of
from tests.kubernetes.worker import Worker
from tests.kubernetes.world import bound, condition, evicted, group, node, pod, pods, run
from tests.sandboxes import queue, together


@pytest.fixture
def refuse(kube):
    """Makes the cluster's admission refuse what a CEL expression matches, once `probe` shows that it does."""
    probes = []

    def is_refused(probe):
        return b"house rules" in kube.request("POST", f"{probe[0]}?dryRun=All", probe[1]).data

    def refuse(api_group, resource, expression, probe):
        probes.append(probe)
        rule = {"apiGroups": [api_group], "apiVersions": ["*"], "operations": ["*"], "resources": [resource]}
        validation = {"expression": f"!({expression})", "message": "the house rules forbid it"}
        policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
        binding = {"policyName": "house", "validationActions": ["Deny"]}
        kube.create({"kind": "ValidatingAdmissionPolicy", "metadata": {"name": "house"}, "spec": policy})
        kube.create({"kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "house"}, "spec": binding})
        wait_for(lambda: is_refused(probe))

    yield refuse
    kube.delete("ValidatingAdmissionPolicyBinding")
    kube.delete("ValidatingAdmissionPolicy")
    # The server goes on enforcing a deleted policy for a moment, which the next test would meet.
    wait_for(lambda: not any(map(is_refused, probes)))


@pytest.fixture
def refuse_bind(refuse):
    def refuse_bind(name, *others):
        probe = path_of("Pod", f"{name}/binding"), {"metadata": {"name": name}, "target": {"name": "n1"}}
        refuse("", "pods/binding", f"object.metadata.name in {[name, *others]}", probe)

    return refuse_bind


@pytest.fixture
def impatient(monkeypatch):
    """A failed bind is given up, and its gang released, in the next cycle."""
    monkeypatch.setattr(intents, "GIVE_UP_AFTER", 0)
    monkeypatch.setattr(intents, "RETRY_AFTER", 0)
    monkeypatch.setattr(dispatch, "RELEASE_AFTER", 0)


def test_a_mirror_that_lags_never_books_a_node_twice(worker, kube):
    kube.create(node("n1", 1), pod("first", "default"))
    worker.cycle()
    kube.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9})
    (urgent,) = kube.create(pod("urgent", "default", priorityClassName="high"))
    item = read(MIRRORED[Pod], urgent).item
    mirror.write(worker.cluster, [mirror.Change(type(item), item.key, item)])
    worker.cycle(sync=False)
    after_a_crash = worker.successor()
    Cluster.objects.update(mirror_ready=True)
    after_a_crash.cycle(sync=False)
    assert (bound(kube), worker.cluster.intents.count()) == ({"first": "n1"}, 1)
    after_a_crash.cycle()
    assert (bound(kube), worker.cluster.intents.count()) == ({"first": "n1"}, 0)


def test_a_pod_that_changed_since_the_mirror_is_read_again_and_bound(worker, kube):
    kube.create(node("n1", 1), pod("one", "default"))
    worker.sync()
    kube.patch("Pod", "one", {"metadata": {"labels": {"touched": "yes"}}})
    worker.cycle(sync=False)
    assert bound(kube) == {"one": "n1"}


def test_a_worker_that_wakes_after_its_bind_was_given_up_binds_nothing(worker, kube, monkeypatch):
    kube.create(node("n1", 1), pod("one", "default"))
    send_all = Client.send_all

    def freeze_after_the_last_check(client, calls, permit=lambda: True):
        if not calls or not calls[0].path.endswith("/binding"):
            return send_all(client, calls, permit)
        monkeypatch.undo()
        assert permit()
        kube.create(pod("foreign", schedulerName="other", nodeName="n1", queue="default"))
        worker.successor().cycle()
        return send_all(client, calls, lambda: True)

    monkeypatch.setattr(Client, "send_all", freeze_after_the_last_check)
    worker.cycle()
    assert bound(kube) == {"foreign": "n1"}
    assert worker.cluster.jobs.get().reason == "NoRoom"


def test_a_gang_that_cannot_be_finished_is_released(worker, kube, refuse_bind, impatient):
    kube.create(node("n1", 3), group("gang", "default", minMember=3), *pods("gang", 3, group="gang"))
    refuse_bind("gang-2")
    worker.cycle()
    assert bound(kube).keys() == {"gang-0", "gang-1"}
    assert "house rules" in worker.cluster.alerts[0]
    worker.cycle()
    assert (bound(kube), evicted(kube)) == ({}, {"gang-0", "gang-1"})
    assert condition(kube.get("Pod", "gang-2"))[0] == "SchedulerError"
    worker.cycle()
    assert "house rules" in worker.cluster.jobs.get().message
    assert (worker.cluster.events.filter(type="Evicted").count(), worker.cluster.intents.count()) == (2, 0)


@pytest.fixture
def later_pod_on_top_of_failing_binds(worker, kube, refuse_bind, monkeypatch):
    kube.create(node("n1", 3), group("gang", "default", minMember=2), *pods("gang", 2, group="gang"))
    refuse_bind("gang-0", "gang-1")
    monkeypatch.setattr(intents, "GIVE_UP_AFTER", math.inf)
    monkeypatch.setattr(intents, "RETRY_AFTER", 0)
    monkeypatch.setattr(dispatch, "RELEASE_AFTER", math.inf)
    worker.cycle()
    kube.create(pod("later", group="gang"))
    worker.cycle()
    worker.cycle()
    assert bound(kube).keys() == {"later"}


def test_a_later_pod_is_released_if_the_binds_before_it_are_given_up(worker, kube, later_pod_on_top_of_failing_binds):
    with patch.object(intents, "GIVE_UP_AFTER", 0), patch.object(dispatch, "RELEASE_AFTER", 0):
        successor = worker.successor()
        wait_for(lambda: successor.cycle() or evicted(kube))
    assert (bound(kube), evicted(kube)) == ({}, {"later"})


def test_a_later_pod_stays_if_the_binds_before_it_go_through(worker, kube, later_pod_on_top_of_failing_binds):
    kube.delete("ValidatingAdmissionPolicyBinding")
    wait_for(lambda: worker.cycle() or not worker.cluster.intents.exists())
    assert (bound(kube).keys(), evicted(kube)) == ({"gang-0", "gang-1", "later"}, set())


def test_a_whole_job_grows_though_one_of_its_pods_cannot_be_bound(worker, kube, refuse_bind):
    kube.create(node("n1", 3), group("service", "default", minMember=1), pod("first", group="service"))
    worker.cycle()
    kube.create(pod("stuck", group="service"))
    refuse_bind("stuck")
    with patch.object(intents, "GIVE_UP_AFTER", math.inf), patch.object(dispatch, "RELEASE_AFTER", 0):
        worker.cycle()
        kube.create(pod("later", group="service"))
        worker.cycle()
        assert bound(kube).keys() == {"first", "later"}
        worker.cycle()
    assert (evicted(kube), worker.cluster.intents.count()) == (set(), 1)


def test_a_gang_is_released_if_the_replacement_of_its_lost_pod_cannot_be_bound(worker, kube, refuse_bind):
    kube.create(node("n1", 2), group("gang", "default", minMember=2), *pods("gang", 2, group="gang"))
    refuse_bind("gang-1", "replacement")
    with patch.object(intents, "GIVE_UP_AFTER", math.inf), patch.object(dispatch, "RELEASE_AFTER", math.inf):
        worker.cycle()
        kube.delete("Pod", "gang-1")
        kube.create(pod("replacement", group="gang"))
        worker.cycle()
        worker.cycle()
    assert bound(kube).keys() == {"gang-0"}
    with patch.object(dispatch, "RELEASE_AFTER", 0):
        worker.cycle()
    assert (bound(kube), evicted(kube)) == ({}, {"gang-0"})


def test_a_replacement_is_released_if_the_rest_of_its_gang_went_before_it_was_bound(worker, kube, refuse_bind):
    kube.create(node("n1", 2), group("gang", "default", minMember=2), *pods("gang", 2, group="gang"))
    worker.cycle()
    kube.delete("Pod", "gang-1")
    kube.create(pod("replacement", group="gang"))
    refuse_bind("replacement")
    with patch.multiple(intents, GIVE_UP_AFTER=math.inf, RETRY_AFTER=0):
        with patch.object(dispatch, "RELEASE_AFTER", math.inf):
            worker.cycle()
            kube.delete("Pod", "gang-0")
            kube.delete("ValidatingAdmissionPolicyBinding")
            wait_for(lambda: worker.cycle() or bound(kube))
            worker.cycle()
        with patch.object(dispatch, "RELEASE_AFTER", 0):
            worker.successor().cycle()
    assert (bound(kube), evicted(kube)) == ({}, {"replacement"})


def test_a_gang_that_loses_a_pod_after_it_was_bound_is_left_to_its_controller(worker, kube, impatient):
    kube.create(node("n1", 2), group("gang", "default", minMember=2), *pods("gang", 2, group="gang"))
    worker.cycle()
    kube.delete("Pod", "gang-1")
    worker.cycle()
    worker.cycle()
    assert (bound(kube).keys(), worker.cluster.intents.count()) == ({"gang-0"}, 0)


def test_a_half_bound_gang_is_released_without_trying_each_spare_pod(worker, kube, refuse_bind, impatient):
    kube.create(node("n1", 2), group("gang", "default", minMember=2), *pods("gang", 9, group="gang"))
    refuse_bind(*(f"gang-{number}" for number in range(1, 9)))
    worker.cycle()
    assert bound(kube).keys() == {"gang-0"}
    worker.cycle()
    assert (bound(kube), evicted(kube)) == ({}, {"gang-0"})


@pytest.fixture
def half_bound_gang_in_the_way(worker, kube, refuse_bind, impatient):
    kube.create(node("n1", 2), group("gang", "default", minMember=2), *pods("gang", 2, group="gang"))
    refuse_bind("gang-1")
    services.set_evictions(worker.cluster, True, actor=None)
    worker.cycle()
    kube.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9})
    kube.create(pod("urgent", "default", cpu=2, priorityClassName="high"))


def test_a_pod_that_must_go_for_two_causes_is_evicted_once(worker, half_bound_gang_in_the_way):
    worker.cycle()
    worker.cycle()
    assert list(worker.cluster.events.filter(type="Evicted").values_list("pod", flat=True)) == ["team/gang-0"]


def test_a_gang_is_released_though_another_eviction_of_its_pods_is_called_off(worker, kube, half_bound_gang_in_the_way):
    send_all = Client.send_all

    def with_evictions_lost(client, calls, permit=lambda: True):
        if calls and calls[0].path.endswith("/eviction"):
            return [Reply(0, b"The connection was reset.")] * len(calls)
        return send_all(client, calls, permit)

    # The preemption stays in doubt while the gang's release falls due.
    with patch.object(Client, "send_all", with_evictions_lost), patch.object(evictions, "call_off", return_value=[]):
        worker.cycle()
    assert bound(kube).keys() == {"gang-0"}
    kube.delete("Pod", "urgent")
    worker.cycle()
    assert evicted(kube) == {"gang-0"}
    worker.cycle()
    (event,) = worker.cluster.events.filter(type="Evicted")
    assert "the rest of its gang could not be bound" in event.message


def test_a_gang_with_enough_pods_that_lacks_a_task_is_released(worker, kube, refuse_bind, impatient):
    members = pods("gang", 3, group="gang")
    members[2]["metadata"]["annotations"]["volcano.sh/task-spec"] = "lead"
    kube.create(node("n1", 3), group("gang", "default", minMember=2, minTaskMember={"lead": 1}), *members)
    refuse_bind("gang-2")
    worker.cycle()
    assert bound(kube).keys() == {"gang-0", "gang-1"}
    worker.cycle()
    assert (bound(kube), evicted(kube)) == ({}, {"gang-0", "gang-1"})


def test_a_pod_whose_bind_has_not_gone_through_is_no_victim(worker, kube, refuse_bind):
    kube.create(
        node("n1", 1), pod("first", "default"), {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
    )
    refuse_bind("first")
    services.set_evictions(worker.cluster, True, actor=None)
    with patch.object(intents, "GIVE_UP_AFTER", math.inf):
        worker.cycle()
        kube.create(pod("urgent", "default", priorityClassName="high"))
        worker.cycle()
        worker.cycle()
    assert (kube.list("Pod").keys(), bound(kube), worker.cluster.evictions.count()) == ({"first", "urgent"}, {}, 0)
    with patch.multiple(intents, GIVE_UP_AFTER=0, RETRY_AFTER=0):
        successor = worker.successor()
        wait_for(lambda: successor.cycle() or bound(kube))
    assert (kube.list("Pod").keys(), bound(kube)) == ({"first", "urgent"}, {"urgent": "n1"})


def test_a_pod_still_counts_in_its_queue_once_its_group_is_deleted(worker, kube):
    kube.create(node("n1", 4), queue("small", capability={"cpu": "1"}), group("first", "small"))
    kube.create(*pods("first", 1, group="first"))
    worker.cycle()
    kube.delete("PodGroup", "first")
    kube.create(pod("next", "small"))
    worker.cycle()
    assert (bound(kube).keys(), worker.cluster.jobs.get(name="next").reason) == ({"first-0"}, "AtCapability")


def test_a_gang_whose_first_eviction_is_refused_stays_whole(worker, kube):
    kube.create(node("n1", 2), group("low", "default", minMember=2))
    kube.create(*pods("low", 2, group="low", nodeName="n1", labels={"app": "low"}))
    run(kube, "low-0", "low-1")
    kube.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9})
    kube.create(pod("urgent", "default", priorityClassName="high"))
    services.set_evictions(worker.cluster, True, actor=None)
    worker.sync()
    budget = {"selector": {"matchLabels": {"app": "low"}}, "maxUnavailable": 0}
    kube.create({"kind": "PodDisruptionBudget", "metadata": {"name": "unseen"}, "spec": budget})
    worker.cycle(sync=False)
    assert (evicted(kube), worker.cluster.intents.count(), worker.cluster.evictions.count()) == (set(), 0, 0)
    assert "could not evict" in worker.cluster.alerts[0]


def test_a_second_installation_waits_for_the_lease_to_lapse(worker, kube, monkeypatch):
    monkeypatch.setattr(election, "TERM", 1)
    worker.cycle()
    kube.create(node("n1", 1), pod("one", "default"))
    other = Worker(kube, services.add_cluster("other", {"kubeconfig": str(kube.kubeconfig), "mode": "schedule"}))
    began = time.monotonic()
    other.cycle()
    assert worker.cluster.identity in other.cluster.alerts[0]
    assert not bound(kube)
    wait_for(lambda: other.cycle(sync=False) or bound(kube))
    assert time.monotonic() - began >= 1
    assert kube.list("Lease")["apportion"]["spec"]["holderIdentity"] == other.cluster.identity


def test_a_pause_or_a_stale_mirror_stops_binds_and_the_pages_say_so(worker, kube, client, admin):
    client.force_login(admin)
    kube.create(node("n1", 1), pod("one", "default"))
    client.post("/clusters/real/pause/", {"on": "true"})
    worker.cycle()
    page = client.get("/clusters/real/jobs/").text
    assert "Scheduling is paused." in page
    assert "Apportion would bind 1 of its pods now, on n1." in page
    client.post("/clusters/real/pause/", {"on": "false"})
    Cluster.objects.update(mirror_ready=False)
    worker.cycle(sync=False)
    assert "Nothing is bound or evicted until" in client.get("/clusters/real/").text
    assert not bound(kube)
    worker.cycle()
    assert bound(kube)


def test_the_pages_list_who_would_be_evicted_and_one_click_allows_it(worker, kube, client, admin):
    client.force_login(admin)
    kube.create(node("n1", 2), queue("a"), queue("b"), *pods("held", 2, "a", nodeName="n1"), pod("claimant", "b"))
    worker.cycle()
    assert "1 pod would be evicted" in client.get("/clusters/real/").text
    (victim,) = worker.cluster.would_evict
    assert f"{victim.pod} on" in client.get("/clusters/real/evictions/").text
    client.post("/clusters/real/evictions/switch/", {"on": "true"})
    worker.cycle()
    assert {f"team/{name}" for name in evicted(kube)} == {victim.pod}


def test_an_observed_job_shows_its_own_schedulers_message_first(worker, kube, client, admin):
    client.force_login(admin)
    services.configure_cluster(worker.cluster, {"mode": "observe"})
    kube.create(node("n1", 1), pod("big", "default", cpu=2))
    said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 <b>nodes</b>"}
    kube.patch("Pod", "big/status", {"status": {"conditions": [said]}})
    worker.cycle()
    page = client.get("/clusters/real/jobs/team/big/").text
    assert page.index("what Apportion would do") < page.index("0/1 &lt;b&gt;nodes") < page.index("It needs at least")


def test_an_edit_checks_the_live_queue_and_outlasts_a_status_write(worker, kube, admin, monkeypatch):
    kube.create(queue("q"))
    worker.cycle()
    etag = worker.cluster.queues.get(name="q").etag
    kube.patch("Queue", "q", {"spec": {"priority": 1}})
    with pytest.raises(Conflict):
        services.edit_queue(worker.cluster, "q", {"weight": 2}, actor=admin, etag=etag)
    patch = examiner.queue_patch

    def meanwhile(name, change):
        def once(*arguments):
            monkeypatch.setattr(examiner, "queue_patch", patch)
            kube.patch("Queue", name, change)
            return patch(*arguments)

        monkeypatch.setattr(examiner, "queue_patch", once)

    meanwhile("q/status", {"status": {"allocated": {"cpu": "1"}}})
    assert services.edit_queue(worker.cluster, "q", {"weight": 2}, actor=admin).weight == 2
    meanwhile("q", {"spec": {"weight": 9}})
    with pytest.raises(Conflict):
        services.edit_queue(worker.cluster, "q", {"weight": 3}, actor=admin)
    assert kube.get("Queue", "q")["spec"]["weight"] == 9


def test_a_queue_that_annotations_place_keeps_its_place_when_edited(worker, kube, admin):
    kube.create(queue("dev", {"volcano.sh/hierarchy": "root/eng/dev", "volcano.sh/hierarchy-weights": "1/2/3"}))
    row = services.edit_queue(worker.cluster, "dev", {"weight": 5}, actor=admin)
    assert (row.parent, row.weight) == ("root.eng", 5)
    assert kube.get("Queue", "dev")["metadata"]["annotations"]["volcano.sh/hierarchy-weights"] == "1/2/5"
    row = services.edit_queue(worker.cluster, "dev", {"parent": "root"}, actor=admin)
    assert (row.parent, row.weight) == ("root", 5)


def test_a_refusal_is_shown_on_the_form_and_a_manifest_is_undone(worker, kube, refuse, client, admin):
    client.force_login(admin)
    probe = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "z"}}
    refuse(
        "scheduling.volcano.sh", "queues", "object != null && object.metadata.name == 'z'", (path_of("Queue"), probe)
    )
    form = {"name": "z", "parent": "root", "weight": 1, "priority": 0}
    assert "the house rules forbid it" in client.post("/clusters/real/new-queue/", form).text
    with pytest.raises(ValidationError, match="house rules"):
        services.apply_manifest(worker.cluster, together(queue("a"), queue("z")), actor=admin)
    with pytest.raises(ValidationError, match="only Queues"):
        services.apply_manifest(worker.cluster, "kind: Node\nmetadata: {name: n}", actor=admin)
    assert not kube.list("Queue")
    assert not worker.cluster.audit.filter(kind="Queue")


def test_edits_of_several_queues_are_rehearsed_and_undone_and_what_remains_is_named(worker, kube, refuse, admin):
    def attempt(**edits):
        services.edit_queues(worker.cluster, edits, actor=admin, etags={})

    def weights():
        return {name: item["spec"]["weight"] for name, item in kube.list("Queue").items() if name in ("a", "b", "z")}

    kube.create(*(json.loads(queue(name, weight=1)) for name in "abz"))
    worker.cycle()
    probe = json.loads(queue("probe", weight=9))
    # 9 fails its dry run; 8 passes it, and is then refused; b cannot go back from 2.
    rule = (
        "object != null && (object.spec.weight == 9 || (object.spec.weight == 8 && !request.dryRun) || "
        "(oldObject != null && object.metadata.name == 'b' && oldObject.spec.weight == 2))"
    )
    refuse("scheduling.volcano.sh", "queues", rule, (path_of("Queue"), probe))
    with pytest.raises(ValidationError, match="house rules"):
        attempt(b={"weight": 2}, z={"weight": 9})
    assert weights() == {"a": 1, "b": 1, "z": 1}
    with pytest.raises(Unreachable, match="The changes to b could not be undone"):
        attempt(a={"weight": 2}, b={"weight": 2}, z={"weight": 8})
    assert weights() == {"a": 1, "b": 2, "z": 1}


def test_a_preview_of_a_real_cluster_names_who_would_go(worker, kube, answerer, admin):
    kube.create(node("n1", 2), json.loads(queue("a")), json.loads(queue("b")), pod("old-0", "a"), pod("old-1", "a"))
    worker.cycle()
    kube.create(pod("new", "b"))
    services.set_evictions(worker.cluster, False, actor=None)
    services.edit_queue(worker.cluster, "a", {"weight": 9}, actor=admin)
    worker.cycle()
    asked = whatif.preview(worker.cluster, whatif.propose(worker.cluster, {"a": {"weight": 1}}), actor=admin)
    found = PREVIEW.answer_of(asked)
    assert (found.evictions, [item.for_job for item in found.evictions_if_on]) == ([], ["team/new"])
