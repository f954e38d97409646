import pytest

from clusters import services
from tests.dashboard.helpers import HOME, HTMX, confirm, form_data, submit, text
from tests.sandboxes import node, queue

EDIT = "queues/sci/edit/"


def spec(cluster, name="sci"):
    return cluster.queues.get(name=name).spec


@pytest.mark.parametrize("typed", ["64Gi", "64 GiB", " 64Gi "])
def test_amounts_are_typed_as_people_say_them(client, cluster, typed):
    assert confirm(client, EDIT, {"capability.memory": typed, "weight": "3"}).status_code == 204
    assert (spec(cluster).capability, spec(cluster).weight) == ({"memory": 64 * 2**30}, 3)
    assert "weight 1 → 3 Memory capability no limit → 64 GiB" in text(client.get(HOME + "audit/"))


def test_saving_an_untouched_form_changes_nothing(client, make_cluster):
    odd = {"capability": {"cpu": "1001m", "memory": 123456789012, "example.com/fpga": 0}, "reclaimable": False}
    cluster = make_cluster(node("n"), queue("sci", {"apportion/paused": "true"}, weight=4, **odd))
    before = spec(cluster)
    assert "Nothing to change" in submit(client, EDIT)["HX-Trigger"]
    submit(client, EDIT, {"priority": "2"})
    after = spec(cluster)
    assert (after.capability, after.weight, after.paused, after.reclaimable) == (before.capability, 4, True, False)
    assert cluster.audit.filter(kind="Queue").count() == 1


def test_an_emptied_box_removes_only_that_limit(client, make_cluster):
    cluster = make_cluster(node("n"), queue("sci", capability={"cpu": 4, "memory": "1Gi"}))
    submit(client, EDIT, {"capability.cpu": ""})
    assert spec(cluster).capability == {"memory": 2**30}


@pytest.mark.parametrize(
    ("typed", "field", "cause"),
    [
        ({"weight": "-1"}, "weight", "not a whole number"),
        ({"guarantee.cpu": "2", "guarantee.memory": "8GB"}, "guarantee.memory", "Write 8Gi"),
        ({"capability.memory": "64"}, "capability.memory", "Did you mean 64Gi?"),
        ({"guarantee.cpu": "8", "capability.cpu": "4"}, "guarantee.cpu", "is above the capability"),
    ],
)
def test_an_error_sits_beside_its_field_and_keeps_what_was_typed(client, cluster, typed, field, cause):
    before = spec(cluster)
    response = submit(client, EDIT, typed)
    assert list(response.context["form"].errors) == [field]
    assert cause in text(response)
    assert typed.items() <= form_data(response).items()
    assert spec(cluster) == before


def test_a_concurrent_edit_is_a_conflict_and_is_never_overwritten(client, cluster, admin):
    mine = form_data(client.get(HOME + EDIT, headers=HTMX)) | {"priority": "7"}
    services.edit_queue(cluster, "sci", {"weight": 5}, actor=admin)
    conflict = client.post(HOME + EDIT, mine, headers=HTMX)
    assert "Someone else changed this queue meanwhile: weight is now 5." in text(conflict)
    assert (spec(cluster).weight, spec(cluster).priority) == (5, 0)
    client.post(HOME + EDIT, form_data(conflict), headers=HTMX)
    assert (spec(cluster).weight, spec(cluster).priority, spec(cluster).reclaimable) == (5, 7, True)


def test_a_stale_confirmation_deletes_nothing(client, cluster, admin):
    confirmed = form_data(client.get(HOME + "queues/prod/delete/", headers=HTMX))
    services.edit_queue(cluster, "prod", {"weight": 5}, actor=admin)
    assert "nothing was done" in text(client.post(HOME + "queues/prod/delete/", confirmed, headers=HTMX))
    assert spec(cluster, "prod").weight == 5


def test_a_queue_is_created_moved_closed_opened_and_deleted(client, cluster, cycle):
    created = submit(client, "new-queue/", {"name": "qa", "parent": "eng", "weight": "2"})
    assert created["HX-Redirect"] == HOME + "queues/qa/"
    assert "Created qa." in text(client.get(created["HX-Redirect"]))
    assert (spec(cluster, "qa").parent, spec(cluster, "qa").weight) == ("eng", 2)
    submit(client, "queues/qa/move/", {"parent": "root"})
    assert spec(cluster, "qa").parent == "root"
    submit(client, "queues/qa/close/")
    assert "qa Closed" in text(client.get(HOME + "queues/qa/"))
    submit(client, "queues/qa/open/")
    assert spec(cluster, "qa").state == "Open"
    submit(client, "queues/qa/delete/")
    cycle(cluster)
    assert client.get(HOME + "queues/qa/").status_code == 404


@pytest.mark.parametrize(
    ("path", "typed", "cause"),
    [
        ("queues/sci/delete/", {}, "sci has unfinished jobs"),
        ("queues/eng/move/", {"parent": "prod"}, "not one of the available choices"),
        ("new-queue/", {"name": "My Team", "parent": "root"}, "as in 'my-team'"),
    ],
)
def test_a_refusal_is_shown_on_its_form(client, cluster, path, typed, cause):
    assert cause in text(submit(client, path, typed))
    assert not cluster.audit.filter(kind="Queue").exists()


def test_a_form_works_as_a_page_of_its_own(client, cluster):
    response = client.post(HOME + EDIT, form_data(client.get(HOME + EDIT)) | {"priority": "9"}, follow=True)
    assert "Saved sci." in text(response)
    assert spec(cluster).priority == 9


def test_a_duration_is_inherited_from_the_root_and_can_be_reverted(client, cluster):
    def placeholder(name):
        return (
            client.get(f"{HOME}queues/{name}/edit/").context["form"]["reclaim_within"].field.widget.attrs["placeholder"]
        )

    assert placeholder("dev") == "4h, the default"
    submit(client, "queues/root/edit/", {"reclaim_within": "0s", "min_run_time": "90m"})
    assert (spec(cluster, "root").reclaim_within, spec(cluster, "root").min_run_time) == (0, 5400)
    assert (placeholder("dev"), placeholder("root")) == ("0s, from root", "4h, the default")
    assert "reclaim_within inherited → 0s min_run_time inherited → 1h30m" in text(client.get(HOME + "audit/"))
    submit(client, f"audit/{cluster.audit.first().pk}/revert/")
    assert (spec(cluster, "root").reclaim_within, spec(cluster, "root").min_run_time) == (None, None)


def test_a_duration_needs_its_unit(client, cluster):
    assert "Add a unit" in submit(client, EDIT, {"min_run_time": "30"}).context["form"].errors["min_run_time"][0]
