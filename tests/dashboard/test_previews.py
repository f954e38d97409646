import re
from html import unescape

import pytest

from clusters import services, whatif
from clusters.questions import asking
from tests.dashboard.helpers import HOME, HTMX, confirm, form_data, submit, text
from tests.sandboxes import job, node, queue

EDIT = "queues/sci/edit/"
LIVE = {"preview": "yes"}


def weights(cluster):
    return dict(cluster.queues.exclude(weight=1).values_list("name", "weight"))


def test_a_form_shows_what_its_edit_would_do(client, cluster, cycle):
    cycle(cluster, 60)
    shown = text(submit(client, EDIT, LIVE | {"weight": "3"}))
    assert "3 pods evicted" in shown
    assert "team/fold 6 → 9 pods" in shown
    assert "team/build loses 3 pods In dev. Reclaimed for team/fold, with 3m of run time lost." in shown
    assert "sci 6 → 9 CPUs" in shown
    assert weights(cluster) == {}


@pytest.mark.parametrize(
    ("path", "typed", "said"),
    [
        (EDIT, {}, "Change a setting"),
        (EDIT, {"weight": "x"}, "Weight of sci: 'x' is not a whole number"),
        (EDIT, {"weight": ""}, "Weight: This field is required."),
        ("queues/prod/edit/", {"weight": "3"}, "When every queue is busy, these do"),
        ("queues/sci/move/", {"parent": "eng"}, "eng 6 → 12 CPUs"),
        ("queues/sci/close/", {}, "No share moves."),
        ("new-queue/", {"name": "qa", "parent": "root", "guarantee.cpu": "8"}, "0 → 8 CPUs"),
    ],
)
def test_every_form_that_edits_a_queue_has_a_preview(client, cluster, path, typed, said):
    assert said in text(submit(client, path, LIVE | typed))
    assert not cluster.audit.filter(kind="Queue").exists()


def test_consent_to_some_evictions_does_not_cover_more(client, cluster):
    asked = submit(client, EDIT, {"weight": "2"})
    assert "Evict 2 pods" in text(asked)
    consent = re.search(r'name="confirmed" value="([^"]*)"', asked.text)[1]
    assert "Evict 4 pods" in text(submit(client, EDIT, {"weight": "5", "confirmed": consent}))
    assert weights(cluster) == {}
    submit(client, EDIT, {"weight": "2", "confirmed": consent})
    assert weights(cluster) == {"sci": 2}


def test_with_evictions_off_there_is_nothing_to_confirm(client, cluster):
    services.set_evictions(cluster, False, actor=None)
    assert "If they were on, this would evict 3 pods" in text(submit(client, EDIT, LIVE | {"weight": "3"}))
    assert submit(client, EDIT, {"weight": "3"}).status_code == 204


def test_without_a_worker_an_edit_can_still_be_saved_knowingly(client, cluster, no_worker):
    assert "Save without a preview" in text(submit(client, EDIT, {"weight": "3"}))
    assert weights(cluster) == {}
    confirm(client, EDIT, {"weight": "3"})
    assert weights(cluster) == {"sci": 3}


def test_typing_supersedes_earlier_previews_and_never_meets_the_limit(client, cluster, answerer, no_worker):
    for weight in range(2, asking.MOST_PENDING + 4):
        waiting = submit(client, EDIT, LIVE | {"weight": str(weight)})
    for question in cluster.questions.all():
        answerer.answer(question.pk)
    assert [question.status for question in cluster.questions.exclude(answer=None)] == ["done"]
    assert "still being worked out" in text(waiting)
    assert "5 pods evicted" in text(client.get(re.search(r'hx-get="([^"]*)"', waiting.text)[1], headers=HTMX))


def test_several_queues_are_applied_together_on_top_of_a_conflict(client, cluster, admin):
    path = HOME + "what-if/?set=prod:weight=2&set=dev:capability.example.com/fpga=4"
    both = {"queue": ["prod", "dev"]}
    mine = form_data(client.get(path)) | both
    services.edit_queue(cluster, "dev", {"priority": 5}, actor=admin)
    conflict = client.post(path, mine)
    assert "Someone else changed dev meanwhile" in text(conflict)
    assert weights(cluster) == {}

    assert "Saved prod, dev." in text(client.post(path, form_data(conflict) | both, follow=True))
    dev = cluster.queues.get(name="dev").spec
    assert (weights(cluster), dev.priority, dev.capability) == ({"prod": 2}, 5, {"example.com/fpga": 4000})


def test_adding_and_removing_queues_keeps_what_was_typed(client, cluster):
    added = submit(client, "what-if/?set=prod", {"prod-weight": "x", "add": "sci", "rearrange": "yes"})
    assert (form_data(added)["prod-weight"], form_data(added)["sci-weight"]) == ("x", "1")
    posted = form_data(added) | {"queue": ["prod", "sci"]}
    dropped = client.post(HOME + "what-if/", posted | {"dropped": "prod", "rearrange": "y"})
    assert "prod-weight" not in form_data(dropped)
    refused = client.post(HOME + "what-if/", posted)
    assert list(refused.context["form"].drafts[0].errors) == ["weight"]


def test_a_link_with_mistakes_says_so(client, cluster):
    shown = text(client.get(HOME + "what-if/?set=<b>x:weight=2&set=sci:wieght=2"))
    assert "There is no queue <b>x." in shown
    assert "sci has no setting wieght." in shown


def test_a_viewer_previews_but_cannot_apply(client, cluster, viewer):
    client.force_login(viewer)
    path = "what-if/?set=sci:weight=3"
    assert "Send them the link." in text(client.get(HOME + path))
    shown = submit(client, path, LIVE)
    assert "3 pods evicted sci weight 1 → 3" in text(shown)
    assert "confirmed" not in shown.text
    assert f'href="{HOME}{path}"' in unescape(shown.text)
    assert "team/try starts, 2 pods" in text(submit(client, "would-it-start/", {"manifest": job("try", "prod", 2)}))


def test_a_revert_undoes_only_its_own_edit(client, make_cluster, admin):
    cluster = make_cluster(node("n"), queue("a", capability={"memory": "1Gi"}, reclaimable=False))
    before = cluster.queues.get(name="a").spec
    changes = {"capability": {"cpu": 2}, "weight": 4, "reclaimable": True, "state": "Closed"}
    services.edit_queue(cluster, "a", changes, actor=admin)
    path = f"audit/{cluster.audit.first().pk}/revert/"
    services.edit_queue(cluster, "a", {"weight": 6, "floor": {"cpu": 1}}, actor=admin)

    assert HOME + path in client.get(HOME + "audit/").text
    shown = client.get(HOME + path)
    assert "Its weight changed again after that edit." in text(shown)
    assert form_data(shown)["a-capability.memory"] == "1Gi"
    submit(client, path)
    after = cluster.queues.get(name="a").spec
    assert (after.capability, after.weight, after.reclaimable, after.state) == (before.capability, 1, False, "Open")
    assert after.floor == {"cpu": 1000}
    assert whatif.reversal(cluster.audit.last()) == {}


def test_a_job_page_keeps_polling_until_its_remedies_are_in(client, cluster, answerer, no_worker):
    working = client.get(HOME + "jobs/team/fold/")
    assert "Trying edits on a copy" in text(working)
    assert 'data-version=""' in working.text
    answerer.answer(cluster.questions.get().pk)
    ready = client.get(HOME + "jobs/team/fold/")
    assert "Raise the weight of sci to 2. This evicts 2 pods in dev." in text(ready)
    assert "what-if/?set=sci:weight=2&job=team/fold" in unescape(ready.text)
    assert 'data-version=""' not in ready.text
