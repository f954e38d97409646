"""Keeps jobs arriving, stands in for their controllers and kubelets, and notes every broken promise that it sees.

Every third job is a batch/v1 Job, whose pods the real controller makes. Every second one has resource claims.
`terms.py` has the pools, racks and settings.
Only this frees room, and it looks before it does, so a node cannot be overfull without its seeing that.
"""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from tests import sandboxes
from tests.kubernetes import neighbours, world
from tests.kubernetes.apiserver import AT_ONCE, path_of
from tests.kubernetes.chaos import terms
from tests.kubernetes.chaos.devices import WITH_A_CLAIM, Devices
from tests.kubernetes.chaos.terms import BRIEF, SAFE, Terms
from tests.kubernetes.chaos.visitors import VISITOR, Visitors

NODES, CORES = 6, 4
# Ordinary jobs outlast an outage. Urgent ones come whenever those have nearly filled the cluster, and so must evict.
ORDINARY_JOBS, URGENT_JOBS, NEARLY_FULL = 14, 3, 17
ORDINARY_RUN, URGENT_RUN = (5, 30), (0.5, 2)
IN_PART_AT_MOST = 60
RESTART_AFTER = 3
GIVEN_UP_AFTER = 90  # Or the jobs that are hardest to start would come to be the only ones.


@dataclass
class Job:
    name: str
    queue: str
    size: int
    cpu: int
    urgent: bool
    to_run: float
    native: bool
    terms: Terms
    created: bool = False
    hurt_at: float | None = None  # When a fault took a bound pod: it is no scheduler's doing if it is now in part.
    in_part_since: float | None = None
    waited_at: list[float] = field(default_factory=list)

    @property
    def spec(self):
        return WITH_A_CLAIM if self.queue != SAFE and int(self.name[3:]) % 2 else {}

    def pods_in(self, pods):
        return {name: pod for name, pod in pods.items() if _job_of(name) == self.name}


@dataclass
class Loss:
    """An eviction, as the cluster showed it."""

    at: float
    job: Job
    was_in_part: bool


class Tenants:
    def __init__(self, kube, seed):
        self.kube, self._random, self._numbers = kube, random.Random(seed), count()
        self.jobs, self.active, self.problems = {}, {}, []
        self.binds = defaultdict(set)  # The uids that were bound under each name.
        self.losses = defaultdict(dict)  # By name, then uid.
        self.visitors = Visitors(kube, seed)
        self.busy = True  # Jobs come and go.
        self._nodes, self._lock = {f"n{number}" for number in range(NODES)}, threading.Lock()
        self._looked = time.monotonic()
        self.devices = Devices(kube, self._nodes, lambda name: name.startswith(VISITOR))
        kept = {"resource": {"cpu": CORES}}
        kube.create(*(terms.located(world.node(name, CORES)) for name in self._nodes), *terms.objects())
        kube.create(sandboxes.queue(SAFE, guarantee=kept, deserved={"cpu": CORES}, capability={"cpu": CORES}))
        kube.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9})

    def turn(self):
        neighbours.revive_scheduler(self.kube)
        with self._lock:
            pods = self._look()
            now = time.monotonic()
            elapsed, self._looked = now - self._looked, now
            for name, pod in pods.items():
                node = pod["spec"].get("nodeName")
                if node and node not in self._nodes:
                    self._take(pod)
                elif _ending(pod) or _job_of(name) not in (*self.active, "probe", VISITOR):
                    self._remove(pod)
                elif node and pod["status"]["phase"] == "Pending":
                    self.kube.request("PATCH", path_of("Pod", f"{name}/status"), {"status": {"phase": "Running"}})
            if self.busy:
                self._top_up(pods)
                self.visitors.come_and_go(pods)
            for job in list(self.active.values()):
                self._control(job, pods, now, elapsed)

    @property
    def in_part(self):
        return [job.name for job in list(self.active.values()) if job.in_part_since]

    @property
    def native_binds(self):
        return sum(len(uids) for name, uids in self.binds.items() if self.jobs[_job_of(name)].native)

    @contextmanager
    def without_a_node(self):
        with self._lock:
            name = self._random.choice(sorted(self._nodes))
            self._nodes.remove(name)
            self.kube.delete("Node", name)
            for job in self.active.values():
                job.terms.lost_nodes.add(name)
        yield
        with self._lock:
            self.kube.create(terms.located(world.node(name, CORES)))
            self._nodes.add(name)

    @contextmanager
    def with_pods_remade(self):
        with self._lock:
            pods = self._look()
            remade = [(job, name) for job in self.active.values() for name in job.pods_in(pods)]
            for job, name in self._random.sample(remade, len(remade) // 4):
                self._take(pods[name])
                if not job.native:
                    self._create(job, name)
        yield

    def _look(self):
        pods, used = self.kube.list("Pod"), Counter()
        for name, pod in pods.items():
            if (job := self.jobs.get(_job_of(name))) and (node := pod["spec"].get("nodeName")):
                used[node] += 0 if neighbours.has_ended(pod) else job.cpu
                self.binds[name].add(uid := pod["metadata"]["uid"])
                # Our own deletions give no grace, and show too if the API server dies between their two writes.
                # The garbage collector's, of an ended Job's pods, do give it.
                if pod["metadata"].get("deletionGracePeriodSeconds") and (job.name in self.active or not job.native):
                    self.losses[name].setdefault(uid, Loss(time.monotonic(), job, bool(job.in_part_since)))
        self.problems += [f"{node} held {cpu} of {CORES} CPUs." for node, cpu in used.items() if cpu > CORES]
        self.problems += terms.broken(pods, self.active.values(), self._nodes)
        self.problems += self.visitors.admit(pods, {node: CORES - used[node] for node in self._nodes})
        self.problems += self.devices.problems(pods)
        return pods

    def _top_up(self, pods):
        ordinary = [job for job in self.active.values() if not job.urgent]
        bound = {name for name, pod in pods.items() if "nodeName" in pod["spec"] and not _ending(pod)}
        is_full = sum(job.cpu * len(bound.intersection(job.pods_in(pods))) for job in ordinary) >= NEARLY_FULL
        if is_full and len(self.active) - len(ordinary) < URGENT_JOBS:
            self._submit(urgent=True)
        if len(ordinary) < ORDINARY_JOBS:
            self._submit(urgent=False)

    def _submit(self, urgent):
        choose, name = self._random.choice, f"job{next(self._numbers)}"
        queue = choose(("a", "b") if urgent else ("a", "a", "a", "b", "b", SAFE, BRIEF))
        size, cpu = (2, 1) if queue == SAFE else (choose((2, 3, 4) if urgent else (1, 2, 3, 4, 6)), choose((1, 1, 2)))
        to_run = self._random.uniform(*(URGENT_RUN if urgent else ORDINARY_RUN))
        number = len(self.jobs)
        own = Terms.of(number, queue, size * cpu, 2 * CORES)
        self.jobs[name] = self.active[name] = Job(name, queue, size, cpu, urgent, to_run, number % 3 == 0, own)

    def _control(self, job, pods, now, elapsed):
        staying = [pod for pod in job.pods_in(pods).values() if not _ending(pod)]
        bound = sum("nodeName" in pod["spec"] for pod in staying)
        job.in_part_since = (job.in_part_since or now) if 0 < bound < job.size else None
        if bound < job.size:
            job.waited_at.append(now)
        elif self.busy:
            job.to_run -= elapsed
        stopped = job.queue == BRIEF and not bound and any(_job_of(name) == job.name for name in self.losses)
        gives_up = not bound and now - job.terms.submitted > GIVEN_UP_AFTER
        if job.to_run < 0 or stopped or gives_up:
            self._delete("BatchJob" if job.native else "PodGroup", job.name)
            del self.active[job.name]
            return
        if job.hurt_at and now - job.hurt_at > RESTART_AFTER:
            for pod in staying if job.in_part_since else ():
                self._remove(pod)
            job.hurt_at = None
        elif job.in_part_since and now - job.in_part_since > IN_PART_AT_MOST:
            self.problems.append(f"{job.name} had {bound} of its {job.size} pods for {IN_PART_AT_MOST} s.")
        job.created = job.created or self._post(*_head(job))
        for name in () if job.native else (f"{job.name}-{index}" for index in range(job.size)):
            if name not in pods:
                self._create(job, name)

    def _take(self, pod):
        taken = self._remove(pod)
        if taken.get("spec", {}).get("nodeName") and (job := self.active.get(_job_of(pod["metadata"]["name"]))):
            job.hurt_at = time.monotonic()

    def _remove(self, pod):
        name = pod["metadata"]["name"]
        return neighbours.kill(self.kube, pod) if pod["metadata"].get("ownerReferences") else self._delete("Pod", name)

    def _create(self, job, name):
        self._post("Pod", job.terms.on_pod(world.pod(name, group=job.name, cpu=job.cpu, **job.spec)))

    def _post(self, kind, item):
        return self.kube.request("POST", path_of(kind), item).status in (201, 409)

    def _delete(self, kind, name):
        return self.kube.request("DELETE", path_of(kind, name), AT_ONCE).json()


def _head(job):
    priority = {"priorityClassName": "urgent"} if job.urgent else {}
    if not job.native:
        return "PodGroup", world.group(job.name, job.queue, minMember=job.size, **priority, **job.terms.of_a_group)
    manifest = json.loads(sandboxes.batch_job(job.name, job.queue, job.size, job.cpu, backoffLimit=100_000))
    manifest["spec"]["template"]["spec"] |= priority | job.spec
    job.terms.on_pod(manifest["spec"]["template"])
    manifest["metadata"]["annotations"] |= job.terms.of_an_owner
    return "BatchJob", manifest


def _job_of(pod_name):
    return pod_name.rpartition("-")[0]


def _ending(pod):
    return "deletionTimestamp" in pod["metadata"] or neighbours.has_ended(pod)
