import pytest

from clusters import services
from clusters.models import AuditEntry
from dashboard.changes import difference
from tests.dashboard.helpers import HOME, text
from tests.sandboxes import job, node, queue

GPU = "nvidia.com/gpu"


def test_the_ledger_counts_the_hours_that_were_lost(client, make_cluster, cycle, admin):
    def gpu_job(name, queue):
        containers = [{"name": "main", "resources": {"requests": {"cpu": "1500m", GPU: 2}}}]
        return job(name, queue, pods=4, minAvailable=1, pod_spec={"containers": containers})

    gpu_node = node("n", cpu=6).replace('"memory"', f'"{GPU}": 8, "memory"')
    cluster = make_cluster(gpu_node, queue("a"), queue("b", {"apportion/reclaim-within": "0s"}), gpu_job("first", "a"))
    cycle(cluster, 1800)
    services.apply_manifest(cluster, gpu_job("second", "b"), actor=admin)
    cycle(cluster)

    rows = client.get("/api/v1/clusters/test/evictions/?ordering=-gpu_hours_lost").json()["results"]
    expected = {"job": "team/first", "for": "team/second", "reason": "reclaimed", "run_time_lost_s": 1800}
    expected |= {"gpu_hours_lost": 1.0, "cpu_hours_lost": 0.75}
    assert [{name: row[name] for name in expected} for row in rows] == [expected] * 2
    assert len({row["pod"] for row in rows}) == 2
    page = text(client.get(HOME + "evictions/"))
    assert "2 pods of 1 job GPU-hours lost 2.00 CPU-hours lost 1.50 Lost the most a 2 pods" in page
    assert "GPU-hours lost" not in text(client.get(HOME + "evictions/?queue=b"))


CHANGES = {
    "only the resource that changed": (
        {"weight": 1, "capability": {"cpu": 8, GPU: 4}},
        {"weight": 1, "capability": {"cpu": 8, "memory": 2**30}},
        [("Memory capability", "no limit", "1 GiB"), ("GPU capability", "4 GPUs", "no limit")],
    ),
    "a limit of zero is a limit": (
        {"capability": {}},
        {"capability": {"cpu": 0}},
        [("CPU capability", "no limit", "0 CPUs")],
    ),
    "what was made": (
        None,
        {"guarantee": {"cpu": 2}, "floor": {}, "weight": 3},
        [("weight", "", "3"), ("CPU guarantee", "", "2 CPUs")],
    ),
    "what was made paused": (
        None,
        {"weight": 0, "reclaimable": False},
        [("weight", "", "0"), ("reclaimable", "", "false")],
    ),
    "what was deleted": ({"name": "a", "parent": "root"}, None, [("parent", "root", "")]),
    "names that came and went": ({"of": ["a", "b"]}, {"of": ["b", "c"]}, [("of", "a", ""), ("of", "", "c")]),
    "deep inside": ({"tasks": [{"replicas": 1}]}, {"tasks": [{"replicas": 2}]}, [("tasks[0].replicas", "1", "2")]),
}


@pytest.mark.parametrize(("before", "after", "lines"), CHANGES.values(), ids=list(CHANGES))
def test_a_change_is_shown_as_what_differs(before, after, lines):
    assert difference(AuditEntry(kind="Queue", before=before, after=after)).lines == lines
