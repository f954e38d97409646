"""What the pages tell of a job's life, for every kind of job."""

import json
import re
from datetime import UTC, datetime

import pytest
from django.core.exceptions import ValidationError

from clusters import services, stories
from clusters.results.activity import past_events
from scheduler_core.model.objects import Job
from scheduler_core.workloads.workload import Workload
from tests.dashboard.helpers import HOME, figure, text
from tests.sandboxes import NOON, job, node, pod, pod_group, queue, together

KINDS = ["Job", "PodGroup", "BatchJob", "PyTorchJob", "Deployment"]
SUSPENDABLE = KINDS[:3]
AT_ONCE = {"apportion/reclaim-within": "0s"}


def manifest(kind, pods=2, cpu=2, least=None, script=None, **pod_spec):
    """The job team/it in queue a: a gang of all its pods, unless `least` is less."""
    item = json.loads(pod("", "a", cpu=cpu, **pod_spec))
    template = {"metadata": {"annotations": script or {}}, "spec": item["spec"]}
    if kind == "Job":
        tasks = [{"name": "worker", "replicas": pods, "template": template}]
        return job("it", "a", tasks=tasks, minAvailable=least or pods)
    if kind == "PodGroup":
        notes = {"scheduling.k8s.io/group-name": "it"} | (script or {})
        members = (
            item | {"metadata": {"name": f"it-{n}", "namespace": "team", "annotations": notes}} for n in range(pods)
        )
        return together(pod_group("it", "a", minMember=least or pods), *map(json.dumps, members))
    version, spec = {
        "BatchJob": (
            "batch/v1",
            {"parallelism": pods, "completions": pods, "backoffLimit": pods, "template": template},
        ),
        "PyTorchJob": (
            "kubeflow.org/v1",
            {
                "pytorchReplicaSpecs": {"Worker": {"replicas": pods, "template": template}},
                "runPolicy": {"backoffLimit": pods},
            },
        ),
        "Deployment": ("apps/v1", {"replicas": pods, "template": template}),
    }[kind]
    notes = {"scheduling.volcano.sh/queue-name": "a", "scheduling.volcano.sh/group-min-member": str(least or pods)}
    metadata = {"name": "it", "namespace": "team", "annotations": notes}
    return json.dumps({"apiVersion": version, "kind": kind.removeprefix("Batch"), "metadata": metadata, "spec": spec})


def life(cluster):
    (spans,) = stories.spans(cluster, [cluster.jobs.get(key="team/it")], cluster.now).values()
    return [(span.doing.name.lower(), span.end - span.start) for span in spans]


def steps(client):
    return [step.name for step in client.get(HOME + "jobs/team/it/").context["steps"]]


def remedies(client, name="it"):
    client.get(f"{HOME}jobs/team/{name}/")  # The first look starts the search.
    return client.get(f"{HOME}jobs/team/{name}/").context["advice"].remedies


@pytest.fixture
def command(cycle, admin):
    def run(cluster, action, then=0):
        services.command_job(cluster, "team/it", action, actor=admin)
        cycle(cluster, then)

    return run


@pytest.fixture
def apply(cycle, admin):
    def run(cluster, text, then=0):
        services.apply_manifest(cluster, text, actor=admin)
        cycle(cluster, then)

    return run


def test_a_job_that_was_written_as_running_keeps_that_run_if_the_first_cycle_evicts_it(client, make_cluster):
    running, began = (
        json.loads(pod("it", "a", cpu=4, nodeName="n")),
        f"{datetime.fromtimestamp(NOON - 600, UTC):%FT%TZ}",
    )
    running["metadata"]["creationTimestamp"], running["status"] = began, {"phase": "Running", "startTime": began}
    queues = queue("a"), queue("b", AT_ONCE, weight=3)
    cluster = make_cluster(node("n", 4), *queues, json.dumps(running), job("owner", "b", cpu=3))
    assert (life(cluster), steps(client)[:3]) == ([("running", 600)], ["Submitted", "Started", "Evicted"])


@pytest.mark.parametrize("kind", KINDS)
def test_time_after_an_eviction_is_not_drawn_as_running(client, make_cluster, cycle, apply, kind):
    cluster = make_cluster(node("n", 4), queue("a"), queue("b", AT_ONCE, weight=3), manifest(kind))
    cycle(cluster, 10)
    apply(cluster, job("owner", "b", cpu=3, run_time="20s"), then=50)
    assert life(cluster) == [("running", 10), ("evicted", 20), ("running", 30)]
    bars = figure(client.get(HOME + "jobs/?name=it"))["data"]
    assert {bar["name"]: bar["x"] for bar in bars} == {"Running": [10_000, 30_000], "Evicted, waiting": [20_000]}
    told = ["Started", "Running", "Evicted", "Stopped", "Pending", "Started", "Running"]
    assert [step for step in steps(client) if step not in ("Submitted", "Admitted")] == [
        step for step in told if kind == "Job" or step not in ("Running", "Pending")
    ]


def test_a_job_that_loses_only_some_pods_runs_on(make_cluster, cycle, apply):
    cluster = make_cluster(node("n", 4), queue("a"), queue("b", AT_ONCE), manifest("Job", least=1))
    cycle(cluster, 10)
    apply(cluster, job("owner", "b", cpu=2), then=20)
    assert (cluster.evictions.count(), life(cluster)) == (1, [("running", 30)])


@pytest.mark.parametrize(
    ("rival", "spans"), [(False, [("running", 20)]), (True, [("running", 10), ("waiting", 5), ("running", 10)])]
)
def test_pods_that_follow_each_other_are_one_run_unless_the_next_must_wait(make_cluster, cycle, apply, rival, spans):
    relay = json.loads(manifest("BatchJob", pods=1, cpu=4, script={"apportion/run-time": "10s"}))
    relay["spec"]["completions"] = 2
    cluster = make_cluster(node("n", 4), queue("a"), queue("b", priority=1), json.dumps(relay))
    if rival:
        apply(cluster, job("rival", "b", cpu=2, run_time="5s", pod_spec={"preemptionPolicy": "Never"}))
    cycle(cluster, 60)
    assert life(cluster) == spans


@pytest.mark.parametrize("kind", SUSPENDABLE)
def test_a_suspended_job_reads_the_same_whatever_its_kind(client, make_cluster, cycle, command, kind):
    cluster = make_cluster(node("n", 4), queue("a"), manifest(kind))
    cycle(cluster, 10)
    command(cluster, "suspend", then=20)
    assert "team/ it Suspended" in text(client.get(HOME + "jobs/team/it/"))
    assert "Requests 4 CPUs" in text(client.get(HOME + "jobs/team/it/"))
    for path in ("jobs/?ordering=status", "queues/a/"):
        assert "Suspended team/it" in text(client.get(HOME + path))
    with pytest.raises(ValidationError, match="it is suspended"):
        command(cluster, "restart")
    command(cluster, "resume", then=5)
    assert life(cluster) == [("running", 10), ("suspended", 20), ("running", 5)]
    told = [step for step in steps(client) if step not in ("Submitted", "Admitted", "Running", "Pending")]
    assert told == ["Started", "Suspended", "Resumed", "Started"]


def test_a_job_that_its_requeue_limit_holds_reads_suspended(client, make_cluster, cycle):
    limits = {"apportion/pods-ready-timeout": "1m", "apportion/requeue-limit": "0"}
    cluster = make_cluster(node("n", 4), queue("a", limits), manifest("Job", script={"apportion/ready-after": "never"}))
    cycle(cluster, 100)
    assert "team/ it Suspended Volcano calls it Pending" in text(client.get(HOME + "jobs/team/it/"))
    assert life(cluster) == [("running", 60), ("suspended", 40)]


@pytest.mark.parametrize("kind", KINDS[:4])
@pytest.mark.parametrize(("code", "end", "symbol"), [("0", "Completed", "circle"), ("1", "Failed", "x")])
def test_a_finished_job_shows_how_it_ended_and_keeps_its_requests(client, make_cluster, cycle, kind, code, end, symbol):
    script = {"apportion/run-time": "10s", "apportion/exit-code": code}
    cluster = make_cluster(node("n", 4), queue("a"), manifest(kind, script=script))
    cycle(cluster, 60)
    _, mark = figure(client.get(HOME + "jobs/"))["data"]
    assert (mark["name"], mark["marker"]["symbol"]) == (end, symbol)
    assert cluster.jobs.get().requests == {"cpu": 4000}


def test_the_row_fills_in_for_events_that_are_gone(make_cluster, cycle, apply):
    cluster = make_cluster(node("n", 4), queue("a"), job("first", "a", cpu=4, run_time="10s"))
    apply(cluster, manifest("Job"), then=30)
    cluster.events.all().delete()
    assert life(cluster) == [("waiting", 10), ("running", 20)]


def test_a_past_that_is_read_from_a_jobs_status_is_in_order():
    phases = ["Pending", "Running", "Restarting", "Pending", "Running", "Completed"]
    found = Job(name="it", uid="1", tasks=(), min_available=1, past_phases=tuple(enumerate(phases, NOON)))
    assert [event.type for event in past_events([Workload("team/it", "a", NOON, job=found)])] == [
        *("Submitted", "Pending", "Started", "Running", "Restarting"),
        *("Stopped", "Pending", "Started", "Running", "Completed"),
    ]


@pytest.mark.parametrize("pause", [0, 5], ids=["in the same second", "later"])
def test_evictions_are_counted_without_those_of_an_earlier_namesake(client, make_cluster, apply, command, admin, pause):
    def evict(pods):
        apply(cluster, manifest("Job", pods=pods, cpu=1))
        apply(cluster, job("owner", "b", cpu=15), then=pause)

    cluster = make_cluster(node("n", 16), queue("a"), queue("b", AT_ONCE, weight=99))
    evict(3)
    services.delete_job(cluster, "team/owner", actor=admin)
    command(cluster, "delete")
    evict(12)
    assert cluster.evictions.count() == 15
    for name, word in (("it", "suffered"), ("owner", "caused")):
        page = client.get(f"{HOME}jobs/team/{name}/")
        assert "These are the latest 10 of 12 evicted pods." in text(page)
        (link,) = re.findall(rf'href="([^"]*)">12 {word}<', page.text)
        assert client.get(link).context["listing"].rows.paginator.count == 12


TAINTED = json.dumps(json.loads(node("n", 4)) | {"spec": {"taints": [{"key": "own", "effect": "NoSchedule"}]}})
FIXES = {
    "taint": (TAINTED, {}, "with a toleration for own:NoSchedule", {"tolerations": [{"key": "own"}]}),
    "pods": (node("n", 4), {"cpu": 5, "least": 1}, "with pods that ask for at most 4 CPUs", {"cpu": 4}),
    "gang": (node("n", 4), {"pods": 3}, " 2 instead of 3", {"least": 2}),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("nodes", "given", "words", "fix"), FIXES.values(), ids=list(FIXES))
def test_advice_to_change_a_job_works_as_it_is_written(
    client, make_cluster, apply, command, kind, nodes, given, words, fix
):
    cluster = make_cluster(nodes, queue("a"), manifest(kind, **given))
    (action,) = (remedy.action for remedy in remedies(client) if words in remedy.action)
    assert action.startswith("Apply it again" if kind == "Deployment" or "least" in fix else "Delete it, then submit")
    if action.startswith("Delete"):
        command(cluster, "delete")
    apply(cluster, manifest(kind, **given | fix))
    assert cluster.jobs.get().state == "running"


def test_advice_to_submit_again_counts_the_loss_of_its_place_and_its_pods(client, make_cluster, apply):
    cluster = make_cluster(node("n", 4), queue("a"), manifest("Job", cpu=3, least=1))
    assert remedies(client)[0].message == (
        "Delete it, then submit it again with pods that ask for at most 2 CPUs. "
        "Its running pod stops, and that work is lost."
    )
    # This one is behind it in line now, but would be ahead then.
    apply(cluster, job("next", "a", cpu=3), then=5)
    cluster.questions.all().delete()
    assert [remedy for remedy in remedies(client) if "submit it again" in remedy.action] == []


def test_only_advice_that_was_tried_is_said_to_be(client, make_cluster):
    make_cluster(node("n", 4), queue("a", capability={"cpu": 1}), manifest("Job"), pod("lost", "nowhere"))
    for name, tried in (("it", True), ("lost", False)):
        assert remedies(client, name)
        assert ("Tried on a copy" in text(client.get(f"{HOME}jobs/team/{name}/"))) == tried
