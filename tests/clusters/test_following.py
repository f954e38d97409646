"""What a real cluster's worker keeps from cycle to cycle equals what it would work out afresh."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from clusters.backends.kubernetes.actuate.overlay import Overlay
from clusters.backends.kubernetes.status.queue_statuses import Holdings
from clusters.backends.kubernetes.status.timeline import Timeline
from clusters.backends.kubernetes.status.tracker import JobTracker
from scheduler_core.model.objects import Pod, PodGroup, PodPhase, Queue
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import Shape
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.scheduler import schedule
from scheduler_core.workloads.grouping import workloads

QUEUES = [Queue(name="eng"), Queue(name="dev", parent="eng"), Queue(name="prod", parent="eng"), Queue(name="sci")]
PATHS = {"dev": ("dev", "eng", "root"), "prod": ("prod", "eng", "root"), "sci": ("sci", "root"), "lost": ("lost",)}


def changing_snapshot(rng):
    snapshot = Snapshot(QUEUES)
    for _ in range(200):
        for _ in range(rng.randint(0, 3)):
            pod = Pod(
                name=f"pod-{rng.randrange(8)}",
                namespace="team",
                scheduler_name=rng.choice(["volcano", "volcano", "other"]),
                group=rng.choice(["", "a", "b"]),
                queue=rng.choice(list(PATHS)),
                shape=Shape(requests=(("cpu", rng.choice([1000, 2000])),)),
                node=rng.choice(["", "", "n1"]),
                nominated_node=rng.choice(["", "n1", "n2"]),
                phase=rng.choice([PodPhase.PENDING, PodPhase.RUNNING, PodPhase.SUCCEEDED]),
            )
            item = rng.choice([pod, pod, PodGroup(name=rng.choice("ab"), namespace="team", queue=pod.queue)])
            if rng.random() < 0.25:
                snapshot.discard(type(item), item.key)
            else:
                snapshot.put(item)
        yield snapshot


@pytest.mark.parametrize("seed", range(3))
def test_an_overlay_shows_just_the_latest_nominations(seed):
    rng, overlay = random.Random(seed), Overlay()
    for mirrored in changing_snapshot(rng):
        nominations = rng.choice([None, {f"team/pod-{n}": rng.choice(["n1", "n2"]) for n in rng.sample(range(8), 3)}])
        view = overlay.reset(mirrored)
        overlay.nominate(nominations, ["volcano"])
        assert view[Pod] == {
            key: pod
            if pod.node or nominations is None or pod.scheduler_name == "other"
            else replace(pod, nominated_node=nominations.get(key, ""))
            for key, pod in mirrored[Pod].items()
        }
        if view[Pod]:  # The cluster catches up with one of them.
            mirrored.put(rng.choice(list(view[Pod].values())))


@pytest.mark.parametrize("seed", range(3))
def test_owners_and_holdings_follow_the_jobs(seed):
    rng, tracker, holdings = random.Random(seed), JobTracker(), Holdings()
    tree = schedule(Snapshot(QUEUES), 0).queues
    for snapshot in changing_snapshot(rng):
        policy = SchedulerSettings(scheduler_names=("volcano", "other")) if rng.random() < 0.05 else SchedulerSettings()
        jobs = tracker.follow(snapshot, policy)
        pods = [(pod, job) for job in workloads(snapshot, policy).values() for pod in job.pods]
        owners = {key: job.key for key, job in tracker.owners.items()}
        assert owners == {pod.key: job.key for pod, job in pods if not pod.node}

        held = {}
        for pod, job in pods:
            for name in PATHS[job.queue] if pod.node and pod.live else ():
                held.setdefault(name, Counter()).update(dict(pod.shape.requests), pods=1000)
        assert holdings.follow(tree, jobs) == held


def test_a_timeline_tells_of_each_admission_once():
    tracker, timeline, snapshot = JobTracker(), Timeline(), Snapshot()
    row = {"uid": "a", "state": "waiting", "phase": "Pending", "reason": "", "allocated": {}, "pods": {}, "requeues": 0}
    rows = {f"team/{name}": row | {"uid": name} for name in "ab"}

    def told(**phases):
        for name, phase in phases.items():
            snapshot.put(PodGroup(name=name, namespace="team", uid=name, phase=phase, min_member=len(phases)))
        jobs = tracker.follow(snapshot, SchedulerSettings())
        return [(event.job, event.type) for event in timeline.events(rows, jobs, tracker.take_changed(), set(), 0)]

    assert told(a="Pending", b="Pending") == told() == told(a="Pending") == []
    assert told(b="Inqueue") == [("team/b", "Admitted")]
    assert told(a="Inqueue", b="Inqueue") == [("team/a", "Admitted")]
    assert told(a="Inqueue") == []
