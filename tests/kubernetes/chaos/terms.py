"""The node pools, racks and settings for tenants of a chaos run: what jobs ask of them, and what that promises."""

import json
import time
from dataclasses import dataclass, field

from tests import sandboxes
from tests.kubernetes import neighbours, world

POOL, RACK = "apportion/pool", "example.com/rack"
SAFE = "safe"  # It stays within its guarantee, with jobs of one priority: it loses only guests and jobs that move.
BRIEF, LONGEST_RUN = "brief", 8  # Its jobs are stopped after so many seconds.
EDITS = "edits"  # The parent of the operator's queues. Under the root, they would come to hold all the entitlement.
BARRED = "probe-barred"  # A pod in a queue that does not admit its namespace.


def rack_of(node):
    return f"rack-{int(node[1:]) // 2}"


def pool_of(node):
    return "costly" if rack_of(node) == "rack-2" else "cheap"


def located(node):
    name = node["metadata"]["name"]
    node["metadata"]["labels"] |= {POOL: pool_of(name), RACK: rack_of(name)}
    return node


def objects():
    def rack(name):
        members = [{"type": "Node", "selector": {"labelMatch": {"matchLabels": {RACK: name}}}}]
        return {"kind": "HyperNode", "metadata": {"name": name}, "spec": {"tier": 1, "members": members}}

    settings = {
        "a": {"order": "users", "max-priority": "5", "node-pools": json.dumps({"costly": {"weight": 8}})},
        "b": {"namespaces": "tea*", "protected-up-to": "entitlement"},
        BRIEF: {"max-run-time": f"{LONGEST_RUN}s"},
        "barred": {"namespaces": "others"},
        "probes": {},
        EDITS: {},
    }
    queues = [
        sandboxes.queue(name, {f"apportion/{key}": own[key] for key in own}, weight=4 if name in ("a", "b") else 1)
        for name, own in settings.items()
    ]
    return [*map(rack, ("rack-0", "rack-1", "rack-2")), *queues, world.pod(BARRED, "barred", cpu=0)]


@dataclass
class Terms:
    """One job's."""

    user: str
    pool: str | None
    in_one_rack: bool
    protected: bool
    submitted: float = field(default_factory=time.monotonic)
    lost_nodes: set[str] = field(default_factory=set)  # Nobody can tell the rack of a node that is away.
    ran_on: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, number, queue, cores, in_a_rack):
        # Nobody asks for what they could never have, or the waiting jobs would all come to be those.
        fits_a_rack, protected = cores <= in_a_rack, queue == "b" and cores <= 2
        # A guarantee covers one pool after another, so only within one pool is every job under it safe.
        pool = "cheap" if queue == SAFE else "costly" if fits_a_rack and number % 7 == 2 else None
        return cls(f"user{number % 2}", pool, fits_a_rack and number % 5 < 2, protected)

    @property
    def of_a_group(self):
        return {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}} if self.in_one_rack else {}

    @property
    def of_an_owner(self):
        return {"apportion/same-domain": RACK} if self.in_one_rack else {}

    def on_pod(self, pod):
        metadata = pod["metadata"]
        metadata["labels"] = (metadata.get("labels") or {}) | {"apportion/user": self.user}
        if self.protected:
            metadata["annotations"] = (metadata.get("annotations") or {}) | {"volcano.sh/preemptable": "false"}
        if self.pool:
            pod["spec"]["nodeSelector"] = {POOL: self.pool}
        return pod


def broken(pods, jobs, nodes):
    if "nodeName" in pods[BARRED]["spec"]:
        yield "A pod was bound in a queue that does not admit its namespace."
    for job in jobs:
        live = (pod for pod in job.pods_in(pods).values() if "deletionTimestamp" not in pod["metadata"])
        used = {pod["spec"].get("nodeName") for pod in live if not neighbours.has_ended(pod)} & nodes
        job.terms.ran_on |= used
        if job.terms.in_one_rack and len(set(map(rack_of, used - job.terms.lost_nodes))) > 1:
            yield f"{job.name} asked for one rack, and runs on {sorted(used)}."
        if job.terms.pool and set(map(pool_of, used)) - {job.terms.pool}:
            yield f"{job.name} asked for the pool {job.terms.pool}, and runs on {sorted(used)}."


def in_use(jobs):
    """How many jobs ran with each."""
    ran = [job for job in jobs if job.terms.ran_on]
    return {
        "in one rack": sum(job.terms.in_one_rack for job in ran),
        "in the costly pool": sum("costly" in map(pool_of, job.terms.ran_on) for job in ran),
        "protected": sum(job.terms.protected for job in ran),
        "with a longest run": sum(job.queue == BRIEF for job in ran),
    }
