from pathlib import Path

import pytest

from clusters import services
from clusters.errors import Forbidden
from tests.dashboard.helpers import HOME, submit, text
from tests.sandboxes import batch_job, node, queue

EXAMPLES = Path(__file__).parents[2] / "examples" / "jobs"


def test_a_jobs_page_shows_its_kind_and_its_leader(client, make_cluster):
    make_cluster(*((EXAMPLES / f"{name}.yaml").read_text() for name in ("cluster", "ray-job", "batch-job")))
    page = text(client.get(HOME + "jobs/default/tune/"))
    assert "RayJob in research" in page
    assert "Leader tune-head-0" in page
    assert "Leader" not in text(client.get(HOME + "jobs/default/train/"))


def test_a_sandboxs_form_asks_for_more_than_volcanos_kinds(client, make_cluster):
    make_cluster(node("n"))
    assert "Jobs, Deployments, pods, queues, nodes and the like" in text(client.get(HOME + "submit/"))


def test_a_batch_job_is_submitted_metered_suspended_resumed_and_deleted(client, make_cluster, cycle):
    cluster = make_cluster(node("n"), queue("a"))
    assert "Kubernetes Job team/train created" in text(
        submit(client, "submit/", {"manifest": batch_job("train", "a", 3)})
    )
    cycle(cluster)
    cycle(cluster, 3600)
    used = client.get("/api/v1/clusters/test/usage/?by=queue&span=24h").json()["results"]
    assert [(row["name"], row["used"]) for row in used] == [("a", {"cpu": 3})]
    for command, state in (("suspend", "suspended"), ("resume", "running")):
        submit(client, f"jobs/team/train/{command}/")
        cycle(cluster, 5)
        assert cluster.jobs.get().state == state
    submit(client, "jobs/team/train/delete/")
    cycle(cluster)
    assert not cluster.jobs.exists()


def test_an_operator_submits_an_owner_only_to_their_own_queue(make_cluster):
    cluster = make_cluster(node("n"), queue("a"), queue("b"))
    operator = services.set_role("operator", operates=[cluster.queues.get(name="a")])
    assert services.apply_manifest(cluster, batch_job("mine", "a"), actor=operator).jobs == ["team/mine"]
    foreign = batch_job("other", "a").replace('"volcano"', '"default-scheduler"')
    for manifest in (batch_job("theirs", "b"), batch_job("idle", "b", 0), foreign):
        with pytest.raises(Forbidden):
            services.apply_manifest(cluster, manifest, actor=operator)
