from tests.sandboxes import job, node


def test_a_reservation_shows_on_its_job_and_its_node_and_outlives_the_worker(client, viewer, make_cluster, cycle):
    jobs = (
        job("a-long", "default", run_time="20m"),
        job("wide", "default", pods=8),
        job("z-short", "default", run_time="6m"),
    )
    cluster = make_cluster(node("n1", cpu=8), *jobs)
    cycle(cluster, 360)
    cycle.runners.clear()
    cluster.lease_expires = None
    cluster.save()
    cycle(cluster, 1)

    client.force_login(viewer)
    expected = {"job": "team/wide", "nodes": ["n1"], "at": "2026-01-01T12:20:00Z"}
    for path in ("jobs/team/wide/", "nodes/n1/"):
        assert client.get(f"/api/v1/clusters/test/{path}").json()["reservation"] == expected
    assert client.get("/api/v1/clusters/test/jobs/team/a-long/").json()["reservation"] is None
    assert "Should be free at 1 Jan, 12:20:00 UTC" in client.get("/clusters/test/jobs/team/wide/").text
    for path in ("nodes/", "nodes/n1/"):
        assert "team/wide</a> at 1 Jan, 12:20" in client.get(f"/clusters/test/{path}").text
