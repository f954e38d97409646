from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from clusters.models import Cluster
from tests.sandboxes import job, node, queue, together

LISTS = ["queues/", "jobs/", "nodes/", "events/", "evictions/", "audit/"]


def test_lists_filter_sort_and_page(api):
    assert api.names("queues/?under=eng&leaf=true&ordering=-name") == ["prod", "dev"]
    assert api.names("jobs/?queue=eng&phase=Running&search=BUI", "job") == ["team/build"]
    assert set(api.names("events/?queue=sci", "job")) == {"team/fold"}
    assert api.names("events/?ordering=at", "id") == api.names("events/", "id")[::-1]
    page = api.get("queues/?limit=2&offset=2&ordering=weight").json()
    assert (page["count"], [row["name"] for row in page["results"]]) == (5, ["prod", "root"])
    assert "offset=4" in page["next"]
    assert api.names("/api/v1/clusters/?format=json") == ["test"]


def test_a_parameter_that_cannot_be_followed_is_named(api):
    for query in [
        *("queues/?leaf=maybe", "queues/?ordering=colour", "jobs/?phase=Runing", "jobs/?qeueu=dev"),
        *("jobs/?queue=dev&queue=sci", "nodes/?limit=many", "nodes/?limit=0", "events/?offset=-1"),
        "/api/v1/clusters/?name=test",
    ]:
        response = api.get(query)
        assert (response.status_code, list(response.json())) == (400, [query.split("?")[1].split("=")[0]])


def test_what_is_missing_gets_json(api):
    for path in ["/api/v1/clusters/none/queues/", "queues/none/", "jobs/a/b/", "nodes/none/", "none/", "/api/v2/"]:
        response = api.get(path)
        assert response.status_code == 404
        assert response.json()["detail"].startswith("There is no ")


def test_a_write_without_its_last_slash_keeps_its_method(api):
    response = api.post("queues", {"name": "new"})
    assert (response.status_code, response["Location"]) == (308, "/api/v1/clusters/test/queues/")


def test_a_chunked_body_is_refused_rather_than_read_as_empty(api):
    response = api.patch("queues/dev/", {"weight": 4}, CONTENT_LENGTH="", HTTP_TRANSFER_ENCODING="chunked")
    assert response.status_code == 411


def test_queries_do_not_grow_with_rows(api, cluster, cycle, no_worker):
    def count_queries():
        counts = {}
        for path in [*LISTS, "queue-tree/", "jobs/?queue=root", "jobs/team/build/", "nodes/node-1.example/"]:
            with CaptureQueriesContext(connection) as queries:
                assert api.get(path).status_code == 200
            # A token's last use is written whenever the clock reaches a new minute.
            counts[path] = sum('SET "last_used"' not in query["sql"] for query in queries)
        return counts

    api.patch("queues/sci/", {"weight": 3})
    cycle(cluster)
    before = count_queries()
    api.apply(together(*(part for n in range(5) for part in (node(f"n{n}", 1), queue(f"q{n}"), job(f"j{n}", f"q{n}")))))
    cycle(cluster)
    assert count_queries() == before


def test_the_schema_is_valid_and_has_no_warnings(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")
    assert "/api/v1/clusters/{cluster}/jobs/{namespace}/{name}/suspend/" in (tmp_path / "schema.yaml").read_text()


def test_the_schemas_page_has_no_inline_script(client, viewer):
    assert client.get("/api/docs/")["Location"].startswith("/sign-in/")
    client.force_login(viewer, "django.contrib.auth.backends.ModelBackend")
    page = client.get("/api/docs/")
    assert "script-src 'self';" in page["Content-Security-Policy"]
    assert page.text.count("<script") == page.text.count('<script src="/') == 3


@pytest.mark.parametrize(("age", "status"), [(0, 200), (31, 503)])
def test_readiness_needs_a_recent_cycle(client, cluster, age, status):
    Cluster.objects.update(as_of=timezone.now() - timedelta(seconds=age))
    assert client.get("/readyz").status_code == status
    assert client.get("/healthz").status_code == 200
