"""Mixed narrow and wide jobs at 90% load, with reservations on and off: `python -m benchmarks.reservations`."""

import random
from collections.abc import Iterator

import click
import numpy as np
from rich.console import Console
from rich.table import Table

from scheduler_core.model.objects import Node, Object, Pod, PodGroup, Queue
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import Shape
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Sandbox
from scheduler_core.scheduler import Scheduler

START = 1_800_000_000
NODES, CORES = 16, 16
# Among four equal queues the widest jobs are larger than their entitlement, so they need a turn.
QUEUE_COUNTS = (1, 2, 4)
LOAD = 0.9
WIDE_PART = 0.02


class _Job:
    """A narrow job is one pod of 1 to 4 cores, and a wide one takes 3 to 6 whole nodes."""

    def __init__(self, number: int, rng: random.Random, queues: list[str]) -> None:
        self.is_wide = rng.random() < WIDE_PART
        self.name, self.queue = f"job-{number}", rng.choice(queues)
        self.pods, self.cores = (rng.randint(3, 6), CORES) if self.is_wide else (1, rng.randint(1, 4))
        self.run_time = rng.randint(600, 3600) if self.is_wide else rng.randint(120, 3600)
        self.arrival = self.start = 0

    def objects(self) -> Iterator[Object]:
        shape = Shape(requests=(("cpu", self.cores * 1000),))
        yield PodGroup(
            name=self.name, namespace="bench", queue=self.queue, min_member=self.pods, run_time=self.run_time
        )
        for index in range(self.pods):
            name = f"{self.name}-{index}"
            yield Pod(name=name, namespace="bench", scheduler_name="volcano", group=self.name, shape=shape)


def _play(seed: int, count: int, queue_count: int, policy: SchedulerSettings) -> tuple[float, float, float]:
    """The 95th-percentile waits of wide and narrow jobs, and the utilisation while jobs arrive."""
    rng, queues = random.Random(seed), [f"queue-{number}" for number in range(queue_count)]
    jobs = {f"bench/job-{number}": _Job(number, rng, queues) for number in range(count)}
    span = int(sum(job.pods * job.cores * job.run_time for job in jobs.values()) / (LOAD * NODES * CORES))
    cluster = [Node(name=f"node-{number:02}", allocatable={"cpu": CORES * 1000}) for number in range(NODES)]
    sandbox = Sandbox(
        Snapshot([*cluster, *(Queue(name=name) for name in queues)]),
        START,
        policy,
        Scheduler(explains=False, replans=True),
    )
    for job, arrival in zip(jobs.values(), sorted(rng.randrange(span) for _ in jobs), strict=True):
        job.arrival = START + arrival
        sandbox.advance(job.arrival, job.objects())
    while (at := sandbox.next_at) is not None:
        sandbox.advance(at)

    # Only a job's last run counts, so work that an eviction lost is no use of the cluster.
    for event in sandbox.drain().events:
        if event.type == "Started":
            jobs[event.job].start = event.at
    used = sum(job.pods * job.cores * np.clip(START + span - job.start, 0, job.run_time) for job in jobs.values())
    wide, narrow = ([job.start - job.arrival for job in jobs.values() if job.is_wide == kind] for kind in (True, False))
    return float(np.percentile(wide, 95)), float(np.percentile(narrow, 95)), used / (span * NODES * CORES)


@click.command()
@click.option("--jobs", default=3000, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(jobs: int, seed: int) -> None:
    table = Table("Queues", "Reservations", "Wide, p95 wait", "Narrow, p95 wait", "Utilisation", box=None)
    for queues in QUEUE_COUNTS:
        for label, policy in (("off", SchedulerSettings(reserve_after=None)), ("on", SchedulerSettings())):
            wide, narrow, utilisation = _play(seed, jobs, queues, policy)
            table.add_row(str(queues), label, f"{wide / 60:,.0f} min", f"{narrow / 60:,.0f} min", f"{utilisation:.1%}")
    Console().print(table)


if __name__ == "__main__":
    main()
