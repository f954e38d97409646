"""`apportion plan` on the large snapshot, against the first release; and a cycle that only places gangs."""

import json
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.large import NOW
from benchmarks.measuring import APPORTION, MIB, Figure, Run, in_turn, large, released
from scheduler_core.model.objects import Node, Object, Pod, PodGroup, Queue
from scheduler_core.model.shapes import Shape
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.scheduler import schedule

WORST_CASES = {
    "full": "a full cluster where nothing fits",
    "apart": "half the pending pods have anti-affinity",
    "reclaim": "a weight change reclaims pods",
}
_JSON_LOAD = """
import gc, json, os, sys
gc.disable()
with open(sys.argv[1]) as file:
    content = json.load(file)
os._exit(0)
"""


class _Timing(NamedTuple):
    whole: float
    cycle: float
    peak_bytes: float
    bound: float
    evicted: float


def large_snapshot(scale: float) -> Iterator[Figure]:
    dumps = {"one node pool": large(scale), "four node pools and a backlog of GPU jobs": large(scale, "gpus", 4)}
    for description, path in dumps.items():
        *plans, floor = in_turn(_plan(path), _plan(path, released()), (sys.executable, "-c", _JSON_LOAD, path))
        today, then = map(_timing, plans)
        yield Figure(f"All of plan: {description}", today.whole, "s")
        yield Figure("  the first release", then.whole, "s")
        yield Figure("  against that", today.whole / then.whole, "x", 0.5)
        yield Figure("  json.load with the collector off", floor.seconds, "s")
        yield Figure("  its peak memory", today.peak_bytes / MIB, "MiB")
        yield _cycle(today)


def growth(scale: float) -> Iterator[Figure]:
    tenth, whole = _plans(*(_plan(large(size, "gpus", 4, "--features")) for size in (scale / 10, scale)))
    yield Figure("All of plan, with every feature in use", whole.whole, "s")
    yield _cycle(whole)
    yield Figure("  growth in time from a tenth of the size", whole.whole / tenth.whole, "x", 12)
    yield Figure("  growth in memory", whole.peak_bytes / tenth.peak_bytes, "x", 12)


def worst_cases(scale: float) -> Iterator[Figure]:
    for case, description in WORST_CASES.items():
        (timing,) = _plans(_plan(large(scale, case)))
        yield Figure(f"All of plan: {description}", timing.whole, "s")
        yield _cycle(timing)


def node_pools(scale: float) -> Iterator[Figure]:
    for case, description in {"mixed": "the large snapshot", "full": WORST_CASES["full"]}.items():
        one, eight = _plans(_plan(large(scale, case)), _plan(large(scale, case, 8)))
        yield Figure(f"All of plan with eight pools: {description}", eight.whole, "s")
        yield Figure("  against one pool", eight.whole / one.whole, "x", 1.5)
        outcome = f"{eight.evicted:,.0f} pods evicted, against {one.evicted:,.0f}"
        yield Figure(f"  cycle_s against one pool ({outcome})", eight.cycle / one.cycle, "x", 1.5)


def _cycle(timing: _Timing) -> Figure:
    return Figure(f"  cycle_s ({timing.bound:,.0f} pods bound, {timing.evicted:,.0f} evicted)", timing.cycle, "s")


def _plan(path: Path, command: Sequence[str | Path] = (APPORTION,)) -> Sequence[str | Path]:
    return *command, "plan", "-f", path, "-o", "json"


def _plans(*commands: Sequence[str | Path]) -> list[_Timing]:
    return list(map(_timing, in_turn(*commands)))


def _timing(measured: Run) -> _Timing:
    seconds, peak_bytes, output = measured
    plan = json.loads(output)
    return _Timing(seconds, plan["timing"]["cycle_s"], peak_bytes, len(plan["bindings"]), len(plan["evictions"]))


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
