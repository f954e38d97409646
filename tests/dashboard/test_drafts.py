"""What if and Revert, when the queues or the user's rights are not what they were."""

import pytest

from clusters import services
from tests.dashboard.helpers import HOME, HTMX, form_data, submit, text
from tests.sandboxes import node, queue

BOTH = {"queue": ["a", "b"]}


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(node("n"), queue("a"), queue("b"), queue("eng"), queue("dev", parent="eng"))


def spec(cluster, name):
    return cluster.queues.get(name=name).spec


def test_a_deleted_queue_stops_all_drafts_until_its_own_is_removed(client, cluster, admin):
    path = HOME + "what-if/?set=a:weight=2&set=b:weight=3"
    shown = client.get(path)
    services.delete_queue(cluster, "b", actor=admin)
    assert "There is no queue b." in text(client.post(path, form_data(shown) | BOTH | {"preview": "yes"}))
    for _ in range(2):
        shown = client.post(path, form_data(shown) | BOTH)
        assert "There is no queue b. Nothing is applied until you remove its draft." in text(shown)
    client.post(path, form_data(client.get(path)) | BOTH)
    assert spec(cluster, "a").weight == 1

    rest = client.post(path, form_data(shown) | BOTH | {"dropped": "b", "rearrange": "yes"})
    client.post(path, form_data(rest))
    assert spec(cluster, "a").weight == 2


@pytest.mark.parametrize(
    ("path", "typed"), [("what-if/?set=b:weight=3", {}), ("queues/b/edit/", {"weight": "3"}), ("queues/b/delete/", {})]
)
def test_a_form_of_a_deleted_queue_does_not_reach_a_new_one_just_like_it(client, cluster, admin, cycle, path, typed):
    mine = form_data(client.get(HOME + path)) | typed
    cycle(cluster, 1)
    services.delete_queue(cluster, "b", actor=admin)
    services.create_queue(cluster, "b", {}, actor=admin)
    assert "changed" in text(client.post(HOME + path, mine))
    assert spec(cluster, "b").weight == 1


def test_a_form_works_on_a_queue_that_no_cycle_has_seen(client, cluster, admin):
    services.apply_manifest(cluster, queue("c"), actor=admin)
    submit(client, "queues/c/edit/", {"weight": "3"})
    assert spec(cluster, "c").weight == 3


def test_a_drafted_parent_that_has_gone_does_not_turn_into_the_root(client, cluster, admin):
    services.delete_queue(cluster, "b", actor=admin)
    refused = submit(client, "what-if/?set=dev:parent=b")
    assert "There is no queue 'b'." in text(refused)
    assert form_data(refused)["dev-parent"] == "b"


def test_an_amount_stays_typed_though_someone_else_removed_its_resource(client, cluster, admin):
    fpga, path = "capability.example.com/fpga", HOME + "queues/a/edit/"
    services.edit_queue(cluster, "a", {fpga: 1}, actor=admin)
    mine = form_data(client.get(path)) | {fpga: "2"}
    services.edit_queue(cluster, "a", {fpga: None}, actor=admin)
    client.post(path, form_data(client.post(path, mine)))
    assert spec(cluster, "a").capability == {"example.com/fpga": 2000}


@pytest.mark.parametrize(
    ("path", "field"), [("what-if/?set=dev", "dev-guarantee.cpu"), ("queues/dev/edit/", "guarantee.cpu")]
)
def test_a_refusal_of_rights_is_shown_on_the_form(client, cluster, operator, path, field):
    client.force_login(operator)
    refused = submit(client, path, {field: "4"})
    assert (refused.status_code, form_data(refused)[field]) == (403, "4")
    assert "This would raise the guarantee of eng" in text(refused)
    assert spec(cluster, "dev").guarantee == {}


def test_a_revert_never_edits_a_new_queue_of_the_same_name(client, cluster, admin):
    def edit(weight):
        services.edit_queue(cluster, "b", {"weight": weight}, actor=admin)
        return f"audit/{cluster.audit.first().pk}/revert/"

    old = edit(5)
    opened_before = form_data(client.get(HOME + old))
    services.delete_queue(cluster, "b", actor=admin)
    services.create_queue(cluster, "b", {"weight": 5}, actor=admin)
    for refused in (client.post(HOME + old, opened_before, headers=HTMX), submit(client, old)):
        assert "b was deleted after that edit, so there is nothing to revert." in text(refused)
    assert spec(cluster, "b").weight == 5

    new = edit(7)
    log = client.get(HOME + "audit/").text
    assert (old in log, new in log) == (False, True)
    submit(client, new)
    assert spec(cluster, "b").weight == 5


def test_the_address_has_the_last_word_on_a_revert(client, cluster, admin):
    services.edit_queue(cluster, "b", {"weight": 5}, actor=admin)
    path = f"{HOME}audit/{cluster.audit.first().pk}/revert/"
    assert form_data(client.get(path + "?set=b:weight=2"))["b-weight"] == "2"
    assert "No queue is edited yet" in text(client.get(path + "?set="))


def test_a_few_bytes_that_were_stored_can_be_reverted_to(client, cluster, admin):
    services.apply_manifest(cluster, queue("a", capability={"memory": 64}), actor=admin)
    services.edit_queue(cluster, "a", {"capability.memory": "64Gi"}, actor=admin)
    submit(client, f"audit/{cluster.audit.first().pk}/revert/")
    assert spec(cluster, "a").capability == {"memory": 64}
