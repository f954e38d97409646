"""Schedule mode with the large snapshot on a real API server: `python -m benchmarks.live steady`."""

import random
import re
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import cycle
from typing import Any

from benchmarks import large
from benchmarks.lifelike import Dresser
from benchmarks.measuring import MIB, Figure, idle_percent, peak_bytes
from tests.installation import Installation, family
from tests.kubernetes.apiserver import AT_ONCE, ApiServer, path_of

ROUNDS, CHANGED_PODS = 5, 100
QUIET_FOR = 4
REPORT_EVERY = 250  # Seconds, for each node. A kubelet reports every 300 s, and sooner if anything has changed.


def populate(kube: ApiServer, scale: float) -> list[dict[str, Any]]:
    """Gives the metadata of the pods that run."""
    dress = Dresser()
    items = [dress(item) if item["kind"] == "Node" else item for item in large.bare(scale=scale)]
    for item in items:
        for made_by_the_server in ("resourceVersion", "creationTimestamp", "uid"):
            item["metadata"].pop(made_by_the_server, None)
    namespaces = {item["metadata"].get("namespace") for item in items} - {None}
    kube.create(*({"kind": "Namespace", "metadata": {"name": name}} for name in namespaces))
    kube.create(*items)
    return [item["metadata"] for item in items if item["kind"] == "Pod" and "nodeName" in item["spec"]]


@contextmanager
def reporting_nodes(kube: ApiServer) -> Iterator[None]:
    """As their kubelets would: each gives the time, and an image that it has pulled."""
    nodes, stop = kube.list("Node"), threading.Event()

    def report() -> None:
        for number, name in enumerate(cycle(nodes)):
            if stop.wait(began + number * REPORT_EVERY / len(nodes) - time.monotonic()):
                return
            status, heard = nodes[name]["status"], {"lastHeartbeatTime": f"{datetime.now(UTC):%FT%TZ}"}
            images = [{"names": [f"registry.example.com/train:{number}"]}, *status["images"][1:]]
            conditions = [condition | heard for condition in status["conditions"]]
            kube.patch("Node", f"{name}/status", {"status": {"conditions": conditions, "images": images}})

    began = time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        reporter = pool.submit(report)
        try:
            yield
        finally:
            stop.set()
        reporter.result()


def measure(kube: ApiServer, installation: Installation, running: list[dict[str, Any]]) -> Iterator[Figure]:
    began = time.monotonic()
    _, _, binds = _once_quiet(installation)
    yield Figure(f"Until {binds:,.0f} pods are bound and every status is written", time.monotonic() - began, "s")
    doomed, means, counts = random.Random(1).sample(running, ROUNDS * CHANGED_PODS), [], []
    for start in range(ROUNDS):
        paths = [path_of("Pod", pod["name"], pod["namespace"]) for pod in doomed[start::ROUNDS]]
        cycles_before, seconds_before, _ = _totals(installation)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda path: kube.call("DELETE", path, AT_ONCE), paths))
        cycles, seconds, _ = _once_quiet(installation)
        counts.append(cycles - cycles_before)
        means.append((seconds - seconds_before) / counts[-1])
    yield Figure(f"A cycle after {CHANGED_PODS} pods are deleted, with its calls", statistics.median(means), "s")
    yield Figure("  cycles until it is quiet again", statistics.median(counts), "")
    processes = family(installation.process.pid)
    yield Figure("While only nodes report, all its processes: the part of a core", idle_percent(processes), "%")
    yield Figure("The largest process's peak memory", max(map(peak_bytes, processes)) / MIB, "MiB")


def _once_quiet(installation: Installation) -> list[float]:
    before = None
    while (totals := _totals(installation)) != before or not totals[0] or not installation.get("default/")["settled"]:
        before = totals
        time.sleep(QUIET_FOR)
    return totals


def _totals(installation: Installation) -> list[float]:
    _, text = installation.request("GET", "/metrics")
    names = ("cycle_seconds_count", "cycle_seconds_sum", "binds_total")
    return [sum(map(float, re.findall(rf"^apportion_{name}\S* (\S+)", text, re.MULTILINE))) for name in names]
