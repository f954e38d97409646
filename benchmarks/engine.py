"""`apportion plan` on the large snapshot, against `json.load` of the same file; and a cycle that only places gangs."""

import json
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.large import NOW
from benchmarks.measuring import APPORTION, MIB, Figure, large, run
from scheduler_core.model.objects import Node, Object, Pod, PodGroup, Queue
from scheduler_core.model.shapes import Shape
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.scheduler import schedule

RUNS = 3
WORST_CASES = {
    "full": "a full cluster where nothing fits",
    "apart": "half the pending pods have anti-affinity",
    "reclaim": "a weight change reclaims pods",
}
_JSON_LOAD = """
import json, os, sys, time
with open(sys.argv[1]) as file:
    began = time.perf_counter()
    content = json.load(file)
print(time.perf_counter() - began, flush=True)
os._exit(0)
"""


class _Timing(NamedTuple):
    json_load: float
    whole: float
    cycle: float
    peak_bytes: float
    bound: float
    evicted: float


def large_snapshot(scale: float) -> Iterator[Figure]:
    tenth, whole = _median(large(scale / 10)), _median(large(scale))
    yield Figure("json.load of the large snapshot", whole.json_load, "s")
    yield Figure("All of apportion plan", whole.whole, "s")
    yield Figure("  against json.load", whole.whole / whole.json_load, "x", 1.5)
    yield Figure("  its peak memory", whole.peak_bytes / MIB, "MiB")
    yield Figure("  growth in time from a tenth of the size", whole.whole / tenth.whole, "x", 15)
    yield Figure("  growth in memory", whole.peak_bytes / tenth.peak_bytes, "x", 10)
    yield from _cycle("the large snapshot", whole)
    yield Figure("  growth in time from a tenth of the size", whole.cycle / tenth.cycle, "x", 15)
    for case, description in WORST_CASES.items():
        yield from _cycle(description, _median(large(scale, case)))


def node_pools(scale: float) -> Iterator[Figure]:
    for case, description in {"mixed": "the large snapshot", "full": WORST_CASES["full"]}.items():
        paths = large(scale, case), large(scale, case, pools=8)
        one, eight = map(_middle, zip(*([_time(path) for path in paths] for _ in range(RUNS)), strict=True))
        yield Figure(f"All of plan with eight pools: {description}", eight.whole, "s")
        yield Figure("  against one pool", eight.whole / one.whole, "x", 1.5)
        outcome = f"{eight.evicted:,.0f} pods evicted, against {one.evicted:,.0f}"
        yield Figure(f"  cycle_s against one pool ({outcome})", eight.cycle / one.cycle, "x", 1.5)


def _cycle(description: str, timing: _Timing) -> Iterator[Figure]:
    yield Figure(f"cycle_s: {description}", timing.cycle, "s")
    outcome = f"{timing.bound:,.0f} pods bound, {timing.evicted:,.0f} evicted"
    yield Figure(f"  against json.load ({outcome})", timing.cycle / timing.json_load, "x", 0.5)


def _median(path: Path) -> _Timing:
    return _middle(_time(path) for _ in range(RUNS))


def _middle(timings: Iterable[_Timing]) -> _Timing:
    return _Timing(*map(statistics.median, zip(*timings, strict=True)))


def _time(path: Path) -> _Timing:
    json_load = float(run(sys.executable, "-c", _JSON_LOAD, path).output)
    seconds, peak_bytes, output = run(APPORTION, "plan", "-o", "json", "-f", path)
    plan = json.loads(output)
    cycle = plan["timing"]["cycle_s"]
    return _Timing(json_load, seconds, cycle, peak_bytes, len(plan["bindings"]), len(plan["evictions"]))


def gangs(scale: float) -> Iterator[Figure]:
    count, nodes = max(int(100 * scale), 1), int(5000 * scale)
    snapshot, seconds = Snapshot(_gangs_on_empty_nodes(count, nodes)), []
    for _ in range(5):
        began = time.perf_counter()
        plan = schedule(snapshot, NOW)
        seconds.append(time.perf_counter() - began)
    name = f"{count} gangs of 100 pods on {nodes:,} nodes ({len(plan.bindings):,} pods bound)"
    yield Figure(name, statistics.median(seconds), "s")


def _gangs_on_empty_nodes(count: int, nodes: int) -> Iterator[Object]:
    for number in range(nodes):
        yield Node(name=f"node-{number:04}", allocatable={"cpu": 32_000, "memory": 128 << 30}, max_pods=110)
    yield from (Queue(name=f"team-{team}", weight=team + 1) for team in range(2))
    yield from (Queue(name=f"leaf-{leaf}", parent=f"team-{leaf % 2}") for leaf in range(10))
    shape = Shape(requests=(("cpu", 1000), ("memory", 2 << 30)))
    for number in range(count):
        name = f"gang-{number}"
        yield PodGroup(name=name, namespace="bench", queue=f"leaf-{number % 10}", min_member=100, phase="Inqueue")
        for index in range(100):
            yield Pod(name=f"{name}-{index}", namespace="bench", scheduler_name="volcano", group=name, shape=shape)
