"""A confirmation covers only the cost that it stated."""

from clusters import services, tasks
from tests.dashboard.helpers import HOME, HTMX, form_data, submit, text
from tests.sandboxes import job, node, queue

ASKED_AGAIN = "The cost has changed since you opened this, so nothing was done."


def opened(client, command):
    return client.get(f"{HOME}jobs/team/train/{command}/", headers=HTMX)


def confirmed(client, shown):
    return client.post(shown.request["PATH_INFO"], form_data(shown), headers=HTMX)


def test_a_job_that_has_started_meanwhile_is_not_stopped_unasked(client, make_cluster, cycle, admin):
    cluster = make_cluster(queue("a"), job("train", "a"))
    shown = [opened(client, command) for command in ("delete", "restart", "suspend")]
    assert all("no work is lost" in text(each) for each in shown)
    services.apply_manifest(cluster, node("n"), actor=admin)
    cycle(cluster)
    for each in shown:
        again = confirmed(client, each)
        assert f"{ASKED_AGAIN} Read it again. Its running pods are stopped" in text(again)
    assert list(cluster.jobs.values_list("state", "retries")) == [("running", 0)]
    confirmed(client, again)
    assert cluster.jobs.get().state == "suspended"


def test_a_retry_that_someone_else_has_spent_is_not_counted_on(client, make_cluster, admin):
    cluster = make_cluster(queue("a"), job("train", "a", maxRetry=2))
    shown = opened(client, "restart")
    assert "it has 1 left" in text(shown)
    services.command_job(cluster, "team/train", "restart", actor=admin)
    assert f"{ASKED_AGAIN} Read it again. No pod" in (again := text(confirmed(client, shown)))
    assert "A restart fails the Job" in again
    assert cluster.jobs.get().phase == "Pending"


def test_a_cost_that_has_fallen_is_not_asked_about(client, make_cluster, cycle):
    cluster = make_cluster(node("n"), queue("a"), job("train", "a", run_time="1m"))
    shown = opened(client, "delete")
    assert "their work is lost" in text(shown)
    cycle(cluster, 90)
    confirmed(client, shown)
    assert not cluster.jobs.exists()


def test_an_edit_is_previewed_again_if_another_lands_during_its_preview(client, cluster, admin, answerer, monkeypatch):
    services.edit_queue(cluster, "eng", {"reclaimable": False}, actor=admin)

    def answer_then_edit(question):
        answerer.answer(question)
        services.edit_queue(cluster, "eng", {"reclaimable": True}, actor=admin)

    monkeypatch.setattr(tasks.answer_question, "delay", answer_then_edit)
    assert "Evict 3 pods" in text(submit(client, "queues/sci/edit/", {"weight": "3"}))
    assert cluster.queues.get(name="sci").weight == 1


def test_the_advice_is_not_to_resume_a_job_that_this_would_fail(client, make_cluster, cycle):
    cluster = make_cluster(node("n"), queue("a"), job("train", "a"))
    advice = []
    for command in ("suspend", "resume", "restart", "suspend"):
        submit(client, f"jobs/team/train/{command}/")
        cycle(cluster, 5)
        client.get(HOME + "jobs/team/train/")  # The first look starts the work.
        advice.append([offer.remedy.message for offer in client.get(HOME + "jobs/team/train/").context["remedies"]])
    assert advice[0] == ["Resume it."]
    assert advice[3] == [
        "Delete it, and submit it again. A resume fails the Job: it has no retries left (maxRetry is 3)."
    ]
