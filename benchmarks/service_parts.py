"""Cycles and requests on a stored cluster, run in this process so that each can be timed and its queries counted."""

import gc
import random
import re
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from msgspec.structs import replace

from benchmarks.large import NOW
from benchmarks.measuring import Figure, large
from clusters import lease, mirror, services
from clusters.cycle import Runner
from clusters.models import Cluster, Question
from scheduler_core import manifests
from scheduler_core.model.objects import Node, Pod, PodPhase

RUNS = 11
CHANGED_PODS, CHANGED_NODES = 100, 20
PAGE, API = "/clusters/{}/", "/api/v1/clusters/{}/"
TREES = {"The tree page": PAGE, "queue-tree/": API + "queue-tree/"}
_PLACEHOLDERS = re.compile(r"%s(, %s)*")
_SHARED_LISTS = (
    *("jobs/?", "jobs/?ordering=-submitted&", "jobs/?queue=root&state=running&", "jobs/?search=7&"),
    *("nodes/?", "nodes/?ordering=-pod_count&", "events/?", "events/?queue=org-0&ordering=job&"),
    *("evictions/?", "audit/?"),
)
LISTS = [
    *(f"{PAGE}{path}page=3" for path in (*_SHARED_LISTS, "queues/root/?", "queues/org-0/?")),
    *(f"{API}{path}offset=10" for path in (*_SHARED_LISTS, "queues/?ordering=-share&")),
]


def measure(scale: float) -> Iterator[Figure]:
    small = _sandbox("small", scale / 5)
    _cycle(Runner(small.name))
    cluster, runner = _sandbox("large", scale), Runner("large")
    yield Figure("A sandbox's first cycle, which stores every result", _timed(lambda: _cycle(runner)), "s")
    yield from _steady(cluster, runner)
    del runner
    yield from _requests()

    # From here on it stands for a real cluster that is observed. This plays sync's part, so no server is called.
    Cluster.objects.filter(name="large").update(mode=Cluster.Mode.OBSERVE, mirror_ready=True)
    runner = Runner("large")
    yield Figure("A new worker's first cycle on an observed cluster", _timed(lambda: _cycle(runner)), "s", 5)
    yield from _steady(cluster, runner)
    Cluster.objects.filter(name="large").update(mode=Cluster.Mode.SANDBOX, clock=NOW, paused=False)
    Cluster.objects.filter(name="small").delete()
    Question.objects.all().delete()  # Or working them out would count as idling.


def worker_pid() -> int:
    return int(Cluster.objects.get(name="large").lease_holder.split(":")[1])


def _sandbox(name: str, scale: float) -> Cluster:
    cluster = services.create_sandbox(name, manifests.read(large(scale).read_bytes(), name).objects, NOW)
    Cluster.objects.filter(name=name).update(paused=True)
    return cluster


def _cycle(runner: Runner) -> None:
    if not lease.acquire(runner.name, runner.holder):
        lease.release_all()
        Cluster.objects.update(mirror_ready=True)
    if cluster := lease.acquire(runner.name, runner.holder):
        runner.run(cluster)


def _steady(cluster: Cluster, runner: Runner) -> Iterator[Figure]:
    """A node's heartbeat never reaches the mirror, so these nodes are cordoned, or uncordoned again."""
    rng, pods = random.Random(1), mirror.read_kind(cluster, Pod)[Pod]
    running = sorted(key for key, pod in pods.items() if pod.node and pod.live)
    ending = iter([pods[key] for key in rng.sample(running, 2 * RUNS * CHANGED_PODS)])
    del pods
    for changed_nodes, name in {0: "", CHANGED_NODES: f", and {CHANGED_NODES} nodes changed"}.items():
        nodes, seconds = rng.sample(list(mirror.read_kind(cluster, Node)[Node].values()), changed_nodes), []
        for _ in range(RUNS):
            ended = [replace(pod, phase=PodPhase.SUCCEEDED, finished_at=NOW) for pod in islice(ending, CHANGED_PODS)]
            nodes = [replace(node, cordoned=not node.cordoned) for node in nodes]
            with mirror.locked(cluster):
                mirror.write(cluster, [mirror.Change(type(item), item.key, item) for item in (*ended, *nodes)])
            seconds.append(_timed(lambda: _cycle(runner)))
        yield Figure(f"  then with {CHANGED_PODS} pods ended{name}", statistics.median(seconds), "s", 0.15)


def _requests() -> Iterator[Figure]:
    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.get(is_superuser=True), "django.contrib.auth.backends.ModelBackend")

    def get(path: str, cluster: str = "large") -> None:
        if (status := client.get(path.format(cluster)).status_code) != 200:
            raise RuntimeError(f"{path.format(cluster)} gave {status}.")

    def queries(path: str, cluster: str) -> list[str]:
        """Without their values, so that one which is made for each row is the same each time."""
        statements = []

        def note(execute: Callable[..., object], sql: str, *more: object) -> object:
            statements.append(_PLACEHOLDERS.sub("", sql))
            return execute(sql, *more)

        get(path, cluster)  # A first look may ask for a forecast.
        with connection.execute_wrapper(note):
            get(path, cluster)
        return statements

    def repeats(path: str, cluster: str) -> int:
        """Only these can grow. A page also skips single queries that its rows do not call for, as for a forecast."""
        statements = queries(path, cluster)
        return len(statements) - len(set(statements))

    get(PAGE)
    gc.collect()
    gc.freeze()  # As the web server does, once it has imported the views.
    # In rounds, so that a slow moment of the machine does not fall on one path alone.
    rounds = [{path: _timed(partial(get, path)) for path in (*TREES.values(), *LISTS)} for _ in range(RUNS)]
    milliseconds = {path: 1000 * statistics.median(times[path] for times in rounds) for path in rounds[0]}
    for name, path in TREES.items():
        yield Figure(name, milliseconds[path], "ms", 300)
    slowest, path = max((milliseconds[path], path) for path in LISTS)
    yield Figure(f"The slowest of {len(LISTS)} lists", slowest, "ms", 200)
    yield Figure(f"  {path.format('large')}: its queries", len(queries(path, "large")), "")
    growth = {path: repeats(path, "large") - repeats(path, "small") for path in (*TREES.values(), *LISTS)}
    growing = {path: more for path, more in growth.items() if more > 0}
    yield Figure("Of all these, those with more repeated queries than at a fifth", len(growing), "", 0)
    yield from (Figure(f"  {path.format('large')}", more, "more") for path, more in growing.items())
    gc.unfreeze()


def _timed(action: Callable[[], None]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
