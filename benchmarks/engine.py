"""Times one cycle of the engine on seeded workloads: `make bench`, or `make bench ARGS=gangs`."""

import random
import statistics
import time
from collections.abc import Callable, Iterator

import click
from rich.console import Console
from rich.table import Table

from scheduler_core.cycle import schedule
from scheduler_core.objects import Node, Object, Pod, PodGroup, PodPhase, PriorityClass, Queue
from scheduler_core.shapes import PodTerm, Requirement, Shape
from scheduler_core.snapshot import Snapshot

GIB = 2**30
NOW = 1_800_000_000
HOSTNAME = "kubernetes.io/hostname"


def _shape(cores: int, **rules: tuple[PodTerm, ...]) -> Shape:
    return Shape(requests=(("cpu", cores * 1000), ("memory", cores * 2 * GIB)), **rules)


def _cluster(nodes: int, leaves: int) -> Iterator[Object]:
    for number in range(nodes):
        name = f"node-{number:04}"
        yield Node(name=name, labels={HOSTNAME: name}, allocatable={"cpu": 32_000, "memory": 128 * GIB}, max_pods=110)
    yield from (Queue(name=f"team-{team}", weight=team + 1) for team in range(2))
    yield from (Queue(name=f"leaf-{leaf}", parent=f"team-{leaf % 2}") for leaf in range(leaves))
    yield PriorityClass(name="high", value=100)


def _gang(name: str, size: int, queue: str, shape: Shape, nodes: Iterator[str] | None = None) -> Iterator[Object]:
    yield PodGroup(name=name, namespace="bench", queue=queue, min_member=size, phase="Inqueue")
    for index in range(size):
        yield Pod(
            name=f"{name}-{index}",
            namespace="bench",
            scheduler_name="volcano",
            group=name,
            labels={"job": name},
            shape=shape,
            node=next(nodes) if nodes else "",
            phase=PodPhase.RUNNING if nodes else PodPhase.PENDING,
        )


def gangs() -> Iterator[Object]:
    """100 gangs of 100 pods on 5,000 nodes"""
    yield from _cluster(5000, 10)
    for number in range(100):
        yield from _gang(f"gang-{number}", 100, f"leaf-{number % 10}", _shape(1))


def singles() -> Iterator[Object]:
    """10,000 jobs of one pod, in 8 shapes, on 5,000 nodes"""
    yield from _cluster(5000, 10)
    rng, shapes = random.Random(1), [_shape(cores) for cores in range(1, 9)]
    for number in range(10_000):
        yield from _gang(f"job-{number}", 1, f"leaf-{number % 10}", rng.choice(shapes))


def apart() -> Iterator[Object]:
    """100 gangs of 100 pods that each need a node of their own, on 5,000 nodes"""
    yield from _cluster(5000, 10)
    for number in range(100):
        term = PodTerm(HOSTNAME, (Requirement("job", "In", (f"gang-{number}",)),))
        yield from _gang(f"gang-{number}", 100, f"leaf-{number % 10}", _shape(1, anti_affinity=(term,)))


def reclaim() -> Iterator[Object]:
    """125 gangs of 8 pods reclaim their share of 1,000 full nodes"""
    yield from _cluster(1000, 10)
    slots = (f"node-{number // 8:04}" for number in range(8000))
    for number in range(1000):
        yield from _gang(f"old-{number}", 8, f"leaf-{number % 5 * 2}", _shape(4), slots)
    for number in range(125):
        yield from _gang(f"new-{number}", 8, f"leaf-{number % 5 * 2 + 1}", _shape(4))


WORKLOADS: dict[str, Callable[[], Iterator[Object]]] = {
    item.__name__: item for item in (gangs, singles, apart, reclaim)
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--runs", default=5, show_default=True)
def main(names: tuple[str, ...], runs: int) -> None:
    table = Table("Workload", "Bound", "Evicted", "Median", "Slowest", box=None)
    for name in names or WORKLOADS:
        snapshot, seconds = Snapshot(WORKLOADS[name]()), []
        for _ in range(runs):
            start = time.perf_counter()
            plan = schedule(snapshot, NOW)
            seconds.append(time.perf_counter() - start)
        counts = f"{len(plan.bindings):,}", f"{len(plan.evictions):,}"
        table.add_row(WORKLOADS[name].__doc__, *counts, f"{statistics.median(seconds):.2f} s", f"{max(seconds):.2f} s")
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
