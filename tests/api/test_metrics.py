from prometheus_client.parser import text_string_to_metric_families

from clusters.models import Cluster

ACCEPT = "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.3"


def scrape(api):
    response = api.get("/metrics", headers={"Accept": ACCEPT, "Host": "127.0.9.9:8000"})
    assert response["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = (sample for family in text_string_to_metric_families(response.text) for sample in family.samples)
    return {(name.removeprefix("apportion_"), *labels.values()): value for name, labels, value, *_ in samples}


def test_a_name_stays_one_label(api, cluster):
    name = 'a"} 1\napportion_forged{b="\\'
    cluster.queues.filter(name="sci").update(name=name)
    assert scrape(api)["queue_weight", "test", name] == 1


def test_figures_and_totals_follow_the_cluster_and_outlast_a_worker(api, cluster, cycle):
    first = scrape(api)
    assert (first["binds_total", "test"], first["evictions_total", "test", "reclaimed"]) == (12, 0)
    assert first["queue_allocated", "test", "prod", "cpu"] == 0
    assert ("queue_capability", "test", "sci", "cpu") not in first

    api.patch("queues/sci/", {"weight": 3, "capability": {"cpu": "9500m"}})
    cycle.runners.clear()
    Cluster.objects.update(lease_expires=None)
    cycle(cluster)
    cycle(cluster)  # With nothing to do.
    expected = {
        ("queue_deserved", "test", "sci", "cpu"): 9,
        ("queue_capability", "test", "sci", "cpu"): 9.5,
        ("queue_jobs", "test", "eng", "running"): 1,
        ("cluster_pool", "test", "memory"): 64 * 2**30,
        ("cluster_stale", "test"): 0,
        ("binds_total", "test"): 15,
        ("evictions_total", "test", "reclaimed"): 3,
        ("cycle_seconds_count", "test"): 2,
    }
    second = scrape(api)
    assert {key: second[key] for key in expected} == expected
    assert second["cycle_seconds_sum", "test"] > first["cycle_seconds_sum", "test"] > 0
