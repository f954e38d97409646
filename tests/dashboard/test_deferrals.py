"""Deferred reclaims, jobs at risk and respites, on pages and over REST."""

import pytest

from clusters import services
from tests.dashboard.helpers import HOME, confirm, submit, text
from tests.sandboxes import job, node, queue

API = "/api/v1/clusters/test/"
DAY = 24 * 3600


@pytest.fixture
def borrowing(make_cluster, cycle, admin):
    """`train` has had all four CPUs for a day, when `late` comes."""

    def make(train=None, cpu=2):
        cluster = make_cluster(node("n", cpu=4), queue("a"), queue("b"), train or job("train", "a", cpu=4))
        cycle(cluster, DAY)
        services.apply_manifest(cluster, job("late", "b", cpu=cpu, run_time="1h"), actor=admin)
        cycle(cluster)
        return cluster

    return make


def get(client, name):
    return client.get(f"{API}jobs/team/{name}/").json()


def test_both_jobs_say_when_and_link_to_each_other(client, borrowing):
    borrowing()
    assert get(client, "late")["deferred"] == {
        "job": "team/late",
        "at": "2026-01-02T16:00:00Z",
        "victims": ["team/train"],
    }
    page = client.get(HOME + "jobs/team/late/")
    assert "Evicts in 4h 2 Jan, 16:00:00 UTC Unless room comes free first, it then takes room from team/train" in text(
        page
    )
    assert f'href="{HOME}jobs/team/train/"' in page.text

    risk = get(client, "train")["at_risk"]
    assert (risk["for"], risk["at"], risk["run_time_lost_s"]) == ("team/late", "2026-01-02T16:00:00Z", DAY + 4 * 3600)
    page = text(client.get(HOME + "jobs/team/train/"))
    assert "At risk of eviction" in page
    assert all(option["effect"] in page for option in risk["options"])
    assert "no protection" in risk["options"][0]["effect"]
    for flag, listed in ("true", "team/train"), ("false", "team/late"):
        assert [row["job"] for row in client.get(f"{API}jobs/?at_risk={flag}").json()["results"]] == [listed]


def test_a_job_that_should_start_in_time_says_when_and_puts_nobody_at_risk(client, borrowing):
    borrowing(job("train", "a", cpu=4, run_time="25h"))
    assert "Starts in 1h 2 Jan, 13:00:00 UTC" in text(client.get(HOME + "jobs/team/late/"))
    assert (get(client, "late")["deferred"]["victims"], get(client, "train")["at_risk"]) == ([], None)


def test_a_checkpoint_interval_limits_the_loss_and_brings_the_eviction_forward(client, borrowing):
    train = job("train", "a", cpu=4, run_time="1h").replace("run-time", "checkpoint-every")
    borrowing(train)
    risk = get(client, "train")["at_risk"]
    assert (risk["at"], risk["run_time_lost_s"]) == ("2026-01-02T14:00:00Z", 3600)


def test_the_risk_outlasts_an_edit_and_ends_with_the_claimant(client, borrowing, cycle, admin):
    cluster = borrowing()
    services.apply_manifest(cluster, job("other", "a"), actor=admin)
    assert get(client, "train")["at_risk"]["for"] == "team/late"
    cycle(cluster)
    assert get(client, "train")["at_risk"]["for"] == "team/late"
    services.delete_job(cluster, "team/late", actor=admin)
    cycle(cluster)
    assert get(client, "train")["at_risk"] is None
    assert "At risk" not in text(client.get(HOME + "jobs/"))


def test_the_minimum_run_time_that_is_suggested_spares_it(client, borrowing, cycle, admin):
    cluster = borrowing()
    assert "more than 28h" in get(client, "train")["at_risk"]["options"][1]["effect"]
    services.edit_queue(cluster, "root", {"min_run_time": "48h"}, actor=admin)
    cycle(cluster, 5 * 3600)
    train = get(client, "train")
    assert (train["spared"]["until"], train["spared"]["cause"]) == ("2026-01-03T12:00:00Z", "min_run_time")
    assert not cluster.evictions.exists()


def test_once_evicted_and_started_again_it_says_until_when_it_is_spared(client, borrowing, cycle):
    cluster = borrowing()
    assert get(client, "train")["spared"] is None
    cycle(cluster, 5 * 3600)
    assert get(client, "train")["spared"]["cause"] == "respite"
    assert "Spared until 5 Jan, 01:00:00 UTC" in text(client.get(HOME + "jobs/team/train/"))
    cycle(cluster, 3 * DAY)
    assert get(client, "train")["spared"] is None


def test_an_edit_that_evicts_only_later_must_be_confirmed(client, borrowing):
    cluster = borrowing(cpu=3)
    asked = text(submit(client, "queues/b/edit/", {"weight": 3}))
    assert "team/late evicts in 4h At 2 Jan, 16:00:00 UTC, it takes room from team/train" in asked
    assert "Evict pods of 1 job later, unless room comes free Nothing is saved until you confirm" in asked
    assert "Nothing is evicted" not in asked
    assert cluster.queues.get(name="b").weight == 1
    assert confirm(client, "queues/b/edit/", {"weight": 3}).status_code == 204
    assert cluster.queues.get(name="b").weight == 3


def test_a_recheck_refuses_later_evictions_that_the_preview_did_not_name(client, borrowing, cycle, admin):
    def preview():
        return client.post(API + "previews/", {"queues": {"b": {"weight": 3}}}, "application/json").json()

    def apply(shown):
        return client.post(f"{API}previews/{shown['id']}/apply/?recheck=true")

    cluster = borrowing(cpu=4)
    harmless = preview()
    services.apply_manifest(cluster, job("smaller", "b", cpu=3), actor=admin)
    cycle(cluster)
    refused, again = apply(harmless), preview()
    assert (harmless["deferred"], refused.status_code) == ([], 412)
    assert "also evict team/train later" in refused.json()["detail"]
    assert again["deferred"] == [{"job": "team/smaller", "at": "2026-01-02T16:00:00Z", "victims": ["team/train"]}]
    assert apply(again).status_code == 200


def test_a_move_is_listed_and_counted_under_its_own_reason(client, make_cluster, cycle, admin):
    cluster = make_cluster(
        node("n1", cpu=4), job("filler", "default", cpu=3, run_time="10s"), job("small-1", "default")
    )
    services.apply_manifest(cluster, node("n2", cpu=4), actor=admin)
    services.apply_manifest(cluster, job("small-2", "default"), actor=admin)
    services.apply_manifest(cluster, job("wide", "default", cpu=4), actor=admin)
    cycle(cluster, 120)
    assert get(client, "wide")["state"] == "running"
    (row,) = client.get(API + "evictions/?reason=moved").json()["results"]
    assert row["for"] == "team/wide"
    assert "Moved" in text(client.get(HOME + "evictions/?reason=moved"))
    assert "moved for team/wide" in text(client.get(f"{HOME}jobs/{row['job']}/"))
    assert 'apportion_evictions_total{cluster="test",reason="moved"} 1.0' in client.get("/metrics").text
