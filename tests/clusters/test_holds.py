"""What a manifest that is submitted again does to something that is held."""

import json
from pathlib import Path

import pytest

from clusters import services, whatif
from clusters.questions.kinds import PREVIEW
from tests.sandboxes import job, node, pod_group, queue

SPARK = (Path(__file__).resolve().parents[2] / "examples" / "spark.yaml").read_text()
STAYS = "stays suspended: applying its manifest does not resume it."


def changed(manifest, section, **fields):
    item = json.loads(manifest)
    return json.dumps(item | {section: item.get(section, {}) | fields})


def test_a_suspended_spark_application_stays_so_until_it_is_resumed(make_cluster, cycle, admin):
    cluster, key = make_cluster(SPARK), "default/orders-podgroup"
    services.command_job(cluster, key, "suspend", actor=admin)
    asked = whatif.preview(cluster, whatif.propose(cluster, {}, SPARK), actor=admin)
    applied = services.apply_manifest(cluster, SPARK, actor=admin)
    cycle(cluster, 5)
    assert cluster.jobs.get(key=key).state == "suspended"
    assert applied.warnings == PREVIEW.answer_of(asked).warnings == [f"PodGroup {key} {STAYS}"]
    assert {outcome.action for outcome in applied.objects} == {"unchanged"}
    services.command_job(cluster, key, "resume", actor=admin)
    assert services.apply_manifest(cluster, SPARK, actor=admin).warnings == []
    assert cluster.jobs.get(key=key).state != "suspended"


def test_a_suspended_job_stays_so(make_cluster, admin):
    cluster = make_cluster(queue("a"), job("train", "a"))
    services.command_job(cluster, "team/train", "suspend", actor=admin)
    assert services.apply_manifest(cluster, job("train", "a"), actor=admin).warnings == [f"Job team/train {STAYS}"]


NODE, QUEUE, GROUP = node("n"), queue("a"), pod_group("g", "default")
CLOSED = changed(QUEUE, "status", state="Closed")
HOLDS = {
    "Queue a stays closed": (CLOSED, QUEUE),
    "Queue a was closed": (CLOSED, changed(QUEUE, "metadata", uid="1")),
    "Queue a was paused": (queue("a", {"apportion/paused": "true"}), QUEUE),
    "PodGroup team/g was suspended": (changed(GROUP, "metadata", annotations={"apportion/suspended": "true"}), GROUP),
    "Node n was cordoned": (changed(NODE, "spec", unschedulable=True), NODE),
    "Node n was not ready": (changed(NODE, "status", conditions=[{"type": "Ready", "status": "False"}]), NODE),
    "Node n was tainted with repair": (changed(NODE, "spec", taints=[{"key": "repair", "effect": "NoSchedule"}]), NODE),
}


@pytest.mark.parametrize("said", HOLDS)
def test_a_hold_that_a_manifest_does_not_state_is_named(make_cluster, admin, said):
    held, plain = HOLDS[said]
    cluster = make_cluster(held)
    assert services.apply_manifest(cluster, held, actor=admin).warnings == []
    (warning,) = services.apply_manifest(cluster, plain, actor=admin).warnings
    assert warning.startswith(said)


def test_one_resume_frees_a_job_that_its_requeue_limit_and_its_policy_both_stopped(make_cluster, cycle, admin):
    stuck = json.loads(job("stuck", "a", policies=[{"event": "PodEvicted", "action": "AbortJob"}]))
    stuck["spec"]["tasks"][0]["template"]["metadata"] = {"annotations": {"apportion/ready-after": "never"}}
    limits = {"apportion/pods-ready-timeout": "1m", "apportion/requeue-limit": "0"}
    cluster = make_cluster(node("n"), queue("a", limits), json.dumps(stuck))
    cycle(cluster, 70)
    assert cluster.jobs.get().phase == "Aborted"
    services.command_job(cluster, "team/stuck", "resume", actor=admin)
    assert list(cluster.jobs.values_list("state", "retries")) == [("waiting", 1)]
