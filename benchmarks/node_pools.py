"""A week of real jobs, spread over three GPU models: `python -m benchmarks.node_pools WEEK.csv`.

The file has the columns submitted_s, team, gpus and run_s. Each team brings the nodes that its work would load to 90%,
and that is its weight. The cluster is looked at every ten minutes.
"""

import csv
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
from rich.console import Console
from rich.table import Table

from scheduler_core.model.objects import Node, Object, Pod, PodGroup, Queue
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import Requirement, Shape
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Sandbox
from scheduler_core.scheduler import Scheduler

START, WEEK, LOOK_EVERY = 1_800_000_000, 7 * 86_400, 600
GPU, MODEL, GPUS_ON_A_NODE, LOAD = "nvidia.com/gpu", "nvidia.com/gpu.product", 8, 0.9
SCARCE = "H100"
MEMORY = {"T4": "15360", "A100": "40960", SCARCE: "81559"}
OF_TEN_NODES = [SCARCE] * 2 + ["A100"] * 3 + ["T4"] * 5
# The models that a job takes, and the part of the jobs that do.
WISHES = {(SCARCE,): 0.2, ("A100", SCARCE): 0.2, tuple(MEMORY): 0.6}


class _Job(NamedTuple):
    name: str
    submitted: int
    team: str
    gpus: int
    run_time: int
    models: tuple[str, ...]

    def objects(self) -> Iterator[Object]:
        each, count = min(self.gpus, GPUS_ON_A_NODE), max(1, self.gpus // GPUS_ON_A_NODE)
        shape = Shape(
            requests=(("cpu", 8000 * each), (GPU, 1000 * each)), node_selector=(Requirement(MODEL, "In", self.models),)
        )
        yield PodGroup(name=self.name, namespace="bench", queue=self.team, min_member=count, run_time=self.run_time)
        for number in range(count):
            name = f"{self.name}-{number}"
            yield Pod(name=name, namespace="bench", scheduler_name="volcano", group=self.name, shape=shape)


class _Tally:
    """In GPUs, summed over the looks."""

    def __init__(self, jobs: list[_Job], weights: dict[str, int]) -> None:
        self._jobs, self._weights = {job.name: job for job in jobs}, weights
        self.held, self.due, self.short = (defaultdict[str, float](float) for _ in range(3))
        self.looks = self.idle = self.waiting = 0

    def look(self, snapshot: Snapshot) -> None:
        model_of = {name: node.labels[MODEL] for name, node in snapshot[Node].items()}
        free = Counter({model: nodes * GPUS_ON_A_NODE for model, nodes in Counter(model_of.values()).items()})
        scarce, held, wanted, takeable = free[SCARCE], Counter[str](), Counter[str](), Counter[str]()
        for pod in (pod for pod in snapshot[Pod].values() if pod.live):
            job, gpus = self._jobs[pod.group], dict(pod.shape.requests)[GPU] // 1000
            if pod.node:
                free[model_of[pod.node]] -= gpus
                held[job.team] += gpus * (model_of[pod.node] == SCARCE)
            else:
                self.waiting += gpus
                takeable.update(dict.fromkeys(job.models, gpus))
                wanted[job.team] += gpus * (job.models == (SCARCE,))
        self.looks += 1
        self.idle += (free & takeable).total()
        for team, due in _by_weight(scarce, held + wanted, self._weights).items():
            self.held[team] += held[team]
            self.due[team] += due
            self.short[team] += max(due - held[team], 0)


def _by_weight(amount: float, demand: Counter[str], weights: dict[str, int]) -> dict[str, float]:
    """What each team would get of one model, with none getting more than it wants."""
    shares, weight = {}, sum(weights[team] for team in demand)
    for team in sorted(demand, key=lambda team: demand[team] / weights[team]):
        shares[team] = min(demand[team], amount * weights[team] / weight)
        amount, weight = amount - shares[team], weight - weights[team]
    return shares


def _read(path: Path) -> list[_Job]:
    rng = random.Random("models")
    with path.open(newline="") as file:
        rows = [
            (int(r["submitted_s"]), r["team"], int(r["gpus"]), max(int(r["run_s"]), 1)) for r in csv.DictReader(file)
        ]
    wishes = rng.choices(list(WISHES), list(WISHES.values()), k=len(rows))
    return [_Job(f"job-{number}", *row, wishes[number]) for number, row in enumerate(sorted(rows))]


def _cluster(weights: dict[str, int]) -> Iterator[Object]:
    yield from (Queue(name=team, weight=weight) for team, weight in weights.items())
    for number in range(sum(weights.values())):
        model, room = OF_TEN_NODES[number % 10], {"cpu": 96_000, GPU: 1000 * GPUS_ON_A_NODE}
        yield Node(name=f"node-{number:03}", labels={MODEL: model, f"{GPU}.memory": MEMORY[model]}, allocatable=room)


@click.command()
@click.argument("week", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(week: Path) -> None:
    jobs, work = _read(week), Counter[str]()
    for job in jobs:
        work[job.team] += job.gpus * min(job.run_time, WEEK - job.submitted)
    weights = {team: math.ceil(work[team] / WEEK / GPUS_ON_A_NODE / LOAD) for team in sorted(work)}
    sandbox = Sandbox(Snapshot(), START, SchedulerSettings(), Scheduler(explains=False, replans=True))
    sandbox.advance(START, list(_cluster(weights)))
    tally, arriving, lost = _Tally(jobs, weights), jobs[::-1], 0
    for now in range(LOOK_EVERY, WEEK + 1, LOOK_EVERY):
        while arriving and arriving[-1].submitted <= now:
            at, batch = arriving[-1].submitted, list[Object]()
            while arriving and arriving[-1].submitted == at:
                batch += arriving.pop().objects()
            sandbox.advance(START + at, batch)
        sandbox.advance(START + now)
        tally.look(sandbox.snapshot)
        lost += sum(item.run_time_lost * dict(item.requests)[GPU] // 1000 for _, item in sandbox.drain().evictions)
        sandbox.prune(keep=0)

    table = Table("Team", "Weight", f"{SCARCE}s held", "Due", "Short of due", box=None)
    for team, weight in weights.items():
        means = (f"{figure[team] / tally.looks:.1f}" for figure in (tally.held, tally.due, tally.short))
        table.add_row(team, str(weight), *means)
    Console().print(table)
    click.echo(f"Short of due, in all: {sum(tally.short.values()) / tally.looks:.1f} GPUs")
    click.echo(f"Idle beside jobs that take their model: {tally.idle / tally.looks:.1f} GPUs")
    click.echo(f"Waiting: {tally.waiting / tally.looks:.1f} GPUs. Lost to evictions: {lost / 3600:,.0f} GPU-hours")


if __name__ == "__main__":
    main()
