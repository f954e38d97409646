import pytest

from clusters import mirror
from scheduler_core.model.plan_json import queue_json
from scheduler_core.scheduler import schedule
from tests.sandboxes import job, node, queue


def test_a_queue_has_all_that_a_plan_gives(api, cluster):
    shown = api.get("queues/dev/").json()
    plan = schedule(mirror.read_part(cluster, ["team"]), cluster.now)
    assert shown.items() >= next(queue_json(figures, {}) for figures in plan.queues if figures.name == "dev").items()
    assert (shown["deserved"], shown["allocated"], shown["demand"]) == ({"cpu": 6}, {"cpu": 6}, {"cpu": 12})
    assert shown["as_of"] == api.get("").json()["as_of"]


def test_the_tree_nests_children_and_counts_their_jobs(api):
    root = api.get("queue-tree/").json()
    assert (root["name"], root["parent"], root["running_jobs"]) == ("root", None, 2)
    nested = {child["name"]: [leaf["name"] for leaf in child["children"]] for child in root["children"]}
    assert nested == {"eng": ["dev", "prod"], "sci": []}


def test_a_weight_shows_at_once_and_its_shares_with_the_next_cycle(api, cluster, cycle):
    assert api.patch("queues/sci/", {"weight": 3}).json()["weight"] == 3
    assert api.get("queues/sci/").json().items() >= {"weight": 3, "deserved": {"cpu": 6}}.items()
    assert not api.get("").json()["settled"]
    cycle(cluster)
    assert api.get("queues/sci/").json().items() >= {"weight": 3, "deserved": {"cpu": 9}}.items()
    assert api.get("").json()["settled"]
    [entry] = api.get("audit/?kind=Queue").json()["results"]
    assert (entry["actor"], entry["before"]["weight"], entry["after"]["weight"]) == ("admin", 1, 3)
    evictions = api.get("evictions/").json()["results"]
    assert [(row["job"], row["for"], row["reason"]) for row in evictions] == 3 * [
        ("team/build", "team/fold", "reclaimed")
    ]


def test_create_move_and_delete_a_queue_with_a_dot_in_its_name(api):
    fields = {"name": "ml.json", "parent": "prod", "capability": {"cpu": "1500m", "memory": "1Gi"}, "floor": {"cpu": 1}}
    created = api.post("queues/", fields)
    assert created.status_code == 201
    assert created["Location"].endswith("/api/v1/clusters/test/queues/ml.json/")
    assert api.get("queues/ml.json/").json()["capability"] == {"cpu": 1.5, "memory": 2**30}
    assert not api.get("queues/prod/").json()["leaf"]
    assert api.patch("queues/ml.json/", {"parent": "root", "capability.cpu": 2}).json()["capability"]["memory"] == 2**30
    assert api.get("queues/prod/").json()["leaf"]
    assert api.delete("queues/ml.json/").status_code == 204
    assert api.get("queues/ml.json/").status_code == 404


def test_closing_a_queue_closes_its_subtree_until_it_opens(api, cluster, cycle):
    api.patch("queues/eng/", {"state": "Closed"})
    assert api.names("queues/?state=Closed") == ["dev", "eng", "prod"]
    cycle(cluster)
    assert api.names("queues/?state=Closed") == ["dev", "eng", "prod"]
    api.patch("queues/eng/", {"state": "Open"})
    assert api.names("queues/?state=Closed") == []


def test_an_etag_follows_edits_but_not_figures(api, cluster, cycle):
    etag = api.get("queues/prod/")["ETag"]
    api.apply(job("more", "prod"))
    cycle(cluster)
    changed = api.patch("queues/prod/", {"weight": 2}, HTTP_IF_MATCH=f'"other", {etag}')
    assert changed.status_code == 200
    assert etag != changed["ETag"] == api.get("queues/prod/", HTTP_ACCEPT_ENCODING="gzip")["ETag"]
    assert api.patch("queues/prod/", {"weight": 5}, HTTP_IF_MATCH=etag).status_code == 412
    assert api.delete("queues/prod/", HTTP_IF_MATCH=etag).status_code == 412
    assert api.get("queues/prod/").json()["weight"] == 2


REFUSALS = [
    ("patch", "queues/dev/", {"weight": -1}, "weight"),
    ("patch", "queues/dev/", {"weight": 1.5}, "weight"),
    ("patch", "queues/dev/", {"weight": None}, "weight"),
    ("patch", "queues/dev/", {"weight": 2, "wieght": 2}, "wieght"),
    ("patch", "queues/dev/", {"deserved": {"cpu": 1}}, "deserved"),
    ("patch", "queues/dev/", {"name": "other"}, "name"),
    ("patch", "queues/dev/", {"capability": {"memory": "8GB"}}, "capability"),
    ("patch", "queues/dev/", {"capability": [4]}, "capability"),
    ("patch", "queues/dev/", {"guarantee": {"cpu": 4}, "capability": {"cpu": 2}}, "guarantee"),
    ("patch", "queues/eng/", {"parent": "dev"}, "parent"),
    ("patch", "queues/dev/", [1], "detail"),
    ("post", "queues/", {"weight": 1}, "name"),
    ("post", "queues/", {"name": "dev"}, "name"),
    ("post", "queues/", {"name": "new", "parent": "sci"}, "parent"),
    ("delete", "queues/eng/", None, "name"),
    ("delete", "queues/sci/", None, "name"),
]


def test_a_refusal_names_the_field_and_changes_nothing(api, cluster):
    revision, entries = cluster.revision, cluster.audit.count()
    for method, path, body, field in REFUSALS:
        response = getattr(api, method)(path, body)
        assert (response.status_code, list(response.json())) == (400, [field]), body
    cluster.refresh_from_db()
    assert (cluster.revision, cluster.audit.count()) == (revision, entries)


@pytest.mark.parametrize("body", ['{"weight": 2, "weight": 3}', "{", "[" * 100_000, r'{"\ud800": 1}'], ids=range(4))
def test_unusable_json_is_refused(api, body):
    assert api.patch("queues/dev/", body, content_type="application/json").status_code == 400


def test_an_invalid_queue_is_listed_with_its_cause_and_can_be_mended(make_cluster, api_as, admin):
    make_cluster(node("a"), queue("lost", parent="gone"))
    api = api_as(admin)
    [lost] = api.get("queues/?state=Invalid").json()["results"]
    assert "gone" in lost["cause"]
    assert api.get("queue-tree/").json()["children"] == []
    assert api.patch("queues/lost/", {"parent": "root"}).json().items() >= {"state": "Open", "cause": None}.items()


def test_durations_read_back_as_they_are_written(api):
    def durations(response):
        return response.json()["reclaim_within"], response.json()["min_run_time"]

    assert durations(api.get("queues/root/")) == (None, None)
    assert durations(api.patch("queues/root/", {"reclaim_within": "0s", "min_run_time": "90m"})) == ("0s", "1h30m")
    assert durations(api.patch("queues/root/", {"min_run_time": None})) == ("0s", None)
    for bad in (30, "soon", "-1h", True, ["1h"]):
        refused = api.patch("queues/root/", {"min_run_time": bad})
        assert (refused.status_code, "is not a duration" in refused.text) == (400, True)
    assert api.get("").json().items() >= {"half_life": "24h", "moves": True}.items()
