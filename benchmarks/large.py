"""A seeded cluster at Kubernetes' size limit, as the objects that `kubectl get -o json` prints.

At scale 1 it has 5,000 nodes (a quarter with tainted GPUs, in three zones), 1,000 leaves on three levels, 100,000
running pods, and 20,000 pending ones in gangs of 1 to 64. `python -m benchmarks.large > large.json` writes it.
Its nodes are one pool, or with `pools`, one for the CPU nodes and the rest for models, which half the GPU jobs name.
"""

import json
import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import click

from benchmarks.documents import GPU, MODEL, Document
from benchmarks.features import with_features
from benchmarks.large_devices import with_devices
from benchmarks.lifelike import Dresser

NOW = 1_800_000_000
POOL_LABEL = "apportion/pool"
ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
VOLCANO = "scheduling.volcano.sh/v1beta1"
# mixed: room for most. full: no node has room, and nothing may be evicted. apart: half the pending pods have
# anti-affinity. reclaim: the cluster is full, and idle teams' weights entitle them to 5,000 pods. gpus: like mixed,
# but the pods on GPU nodes hold GPUs, six on each, and no gang is spread over the nodes of two models.
CASES = ("mixed", "full", "apart", "reclaim", "gpus")
_GANG_SIZES = (1, 1, 2, 4, 8, 8, 16, 32, 64)
_PODS_ON_A_NODE = 20


class Resources(NamedTuple):
    cores: int
    memory: int
    gpus: int = 0
    zone: int | None = None


class _Generator:
    def __init__(self, case: str, scale: float, pools: int) -> None:
        self._pools = pools
        self._case, self._rng, self._uid = case, random.Random(case), 0
        self._nodes, self._leaves, self._pending = int(5000 * scale), int(1000 * scale), int(20_000 * scale)
        self._is_full = case in ("full", "reclaim")

    def documents(self) -> Iterator[Document]:
        yield from map(self._node, range(self._nodes))
        yield self._object("scheduling.k8s.io/v1", "PriorityClass", "high") | {"value": 100}
        yield from self._queues()
        yield from self._running()
        yield from self._waiting()

    def _node(self, number: int) -> Document:
        name, has_gpus = f"node-{number:04}", number % 4 == 0
        cores = "60" if self._case == "reclaim" else "64"
        allocatable = {"cpu": cores, "memory": "512Gi", "pods": "110"} | ({GPU: "8"} if has_gpus else {})
        labels = {HOSTNAME: name, ZONE: f"zone-{number % 3}"}
        if self._pools == 1:
            labels[POOL_LABEL] = "all"
        elif has_gpus:
            labels[MODEL] = self._model(number // 4)
        return self._object("v1", "Node", name, labels=labels) | {
            "spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}]} if has_gpus else {},
            "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
        }

    def _model(self, number: int) -> str:
        return f"model-{number % (self._pools - 1)}"

    def _queues(self) -> Iterator[Document]:
        for level, size, above in (("org", 100, None), ("team", 10, "org"), ("leaf", 1, "team")):
            for number in range(-(-self._leaves // size)):
                spec = {"weight": self._rng.randint(1, 4), "reclaimable": self._case != "full"}
                if self._case == "reclaim" and (number + 1) * size > self._leaves * 9 // 10:
                    spec["weight"] = 20
                spec |= {"parent": f"{above}-{number // 10}"} if above else {}
                yield self._object(VOLCANO, "Queue", f"{level}-{number}") | {"spec": spec}

    def _running(self) -> Iterator[Document]:
        """Every node runs 20 pods, which take 60 cores where the cluster is full, and 40 otherwise."""
        kinds = [(range(self._nodes), 0, _PODS_ON_A_NODE), (range(0, self._nodes, 4), 0, _PODS_ON_A_NODE)]
        if self._case == "gpus":
            models = range(max(self._pools - 1, 1))
            kinds = [(range(self._nodes), 0, 25), *((range(4 * n, self._nodes, 4 * len(models)), 1, 6) for n in models)]
        for kind, (numbers, gpus, pods) in enumerate(kinds):
            places = [f"node-{number:04}" for number in numbers if kind or number % 4] * pods
            self._rng.shuffle(places)
            while places:
                size = min(self._rng.choice(_GANG_SIZES), len(places))
                shape = Resources(3 if self._is_full else 2, self._rng.choice((4, 8, 16)), gpus)
                leaf = self._rng.randrange(self._leaves * 9 // 10 if self._case == "reclaim" else self._leaves)
                yield from self._gang(leaf, shape, [places.pop() for _ in range(size)])

    def _waiting(self) -> Iterator[Document]:
        rng, left = self._rng, self._pending // 4 if self._case == "reclaim" else self._pending
        cores = (5, 6, 8, 12) if self._is_full else (1, 2, 4, 8)
        shapes = [Resources(c, c * m, g, z) for c in cores for m in (2, 4) for g in (0, 1) for z in (None, 0, 1)]
        while left:
            size = min(rng.choice(_GANG_SIZES), left)
            left -= size
            leaf = rng.randrange(self._leaves * 9 // 10 if self._case == "reclaim" else 0, self._leaves)
            shape = Resources(3, 8) if self._case == "reclaim" else rng.choice(shapes)
            yield from self._gang(leaf, shape, [""] * size, apart=self._case == "apart" and left < self._pending // 2)

    def _gang(self, leaf: int, shape: Resources, nodes: list[str], *, apart: bool = False) -> Iterator[Document]:
        name, namespace, age = f"job-{self._uid}", f"team-{leaf // 10}", self._rng.randrange(86_400)
        least = len(nodes) if self._rng.random() < 0.8 else (len(nodes) + 1) // 2
        spec = {"queue": f"leaf-{leaf}", "minMember": least}
        spec |= {"priorityClassName": "high"} if self._case != "full" and self._rng.random() < 0.1 else {}
        yield self._object(VOLCANO, "PodGroup", name, age, namespace=namespace) | {
            "spec": spec,
            "status": {"phase": "Running" if nodes[0] else "Inqueue"},
        }
        metadata = {
            "namespace": namespace,
            "labels": {"job": name},
            "annotations": {"scheduling.k8s.io/group-name": name},
        }
        spec = pod_spec(shape, name if apart else "")
        if shape.gpus and self._pools > 2 and age % 2:
            model = self._model(int(nodes[0].removeprefix("node-")) // 4 if nodes[0] else age // 2)
            spec["nodeSelector"] = spec.get("nodeSelector", {}) | {MODEL: model}
        for index, node in enumerate(nodes):
            yield self._object("v1", "Pod", f"{name}-{index}", age, **metadata) | {
                "spec": spec | ({"nodeName": node} if node else {}),
                "status": {"phase": "Running", "startTime": timestamp(age)} if node else {"phase": "Pending"},
            }

    def _object(self, version: str, kind: str, name: str, age: int = 86_400, **metadata: Any) -> Document:
        self._uid += 1
        identity = {"name": name, "resourceVersion": str(self._uid)}
        return {
            "apiVersion": version,
            "kind": kind,
            "metadata": identity | {"creationTimestamp": timestamp(age)} | metadata,
        }


def pod_spec(shape: Resources, apart_from: str = "") -> Document:
    requests = {"cpu": str(shape.cores), "memory": f"{shape.memory}Gi"} | ({GPU: str(shape.gpus)} if shape.gpus else {})
    spec: Document = {
        "schedulerName": "volcano",
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "busybox", "resources": {"requests": requests, "limits": requests}}],
    }
    if shape.gpus:
        spec["tolerations"] = [{"key": GPU, "operator": "Exists"}]
    if shape.zone is not None:
        spec["nodeSelector"] = {ZONE: f"zone-{shape.zone}"}
    if apart_from:
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"job": apart_from}}}
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return spec


def timestamp(age: int) -> str:
    return f"{datetime.fromtimestamp(NOW - age, UTC):%Y-%m-%dT%H:%M:%SZ}"


def bare(case: str = "mixed", scale: float = 1, pools: int = 1) -> Iterator[Document]:
    """Without what a cluster adds."""
    return _Generator(case, scale, pools).documents()


def as_json(case: str = "mixed", scale: float = 1, pools: int = 1, *, features: bool = False) -> str:
    documents = bare(case, scale, pools)
    items = list(map(Dresser(), with_devices(with_features(documents)) if features else documents))
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


@click.command()
@click.option("--case", type=click.Choice(CASES), default="mixed", show_default=True)
@click.option("--scale", default=1.0, show_default=True)
@click.option("--pools", default=1, show_default=True)
@click.option("--features", is_flag=True, help="With racks, claims, run times, quotas and the settings for tenants.")
def main(case: str, scale: float, pools: int, features: bool) -> None:
    sys.stdout.write(as_json(case, scale, pools, features=features))


if __name__ == "__main__":
    main()
