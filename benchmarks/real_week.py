"""A week of real GPU jobs, from a file with the columns submitted_s, team, gpus and run_s."""

import csv
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from scheduler_core.model.objects import Object, Pod, PodGroup
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import Selector, Shape
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Sandbox
from scheduler_core.scheduler import Scheduler

START, WEEK = 1_800_000_000, 7 * 86_400
GPU, GPUS_ON_A_NODE, LOAD = "nvidia.com/gpu", 8, 0.9
NODE_ROOM = {"cpu": 96_000, GPU: 1000 * GPUS_ON_A_NODE}


class Job(NamedTuple):
    name: str
    submitted: int
    team: str
    gpus: int
    run_time: int
    namespace: str = "bench"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def width(self) -> int:
        return max(1, self.gpus // GPUS_ON_A_NODE)

    def objects(self, selector: Selector = (), **settings: Any) -> Iterator[Object]:
        """A gang in its team's queue. `settings` are its PodGroup's."""
        each = min(self.gpus, GPUS_ON_A_NODE)
        shape = Shape(requests=(("cpu", 8000 * each), (GPU, 1000 * each)), node_selector=selector)
        own: dict[str, Any] = {"queue": self.team, "min_member": self.width, "run_time": self.run_time}
        yield PodGroup(name=self.name, namespace=self.namespace, **own | settings)
        for number in range(self.width):
            name = f"{self.name}-{number}"
            yield Pod(name=name, namespace=self.namespace, scheduler_name="volcano", group=self.name, shape=shape)


def read(path: Path) -> list[Job]:
    """In the order of their arrival."""
    with path.open(newline="") as file:
        rows = [
            (int(r["submitted_s"]), r["team"], int(r["gpus"]), max(int(r["run_s"]), 1)) for r in csv.DictReader(file)
        ]
    return [Job(f"job-{number}", *row) for number, row in enumerate(sorted(rows))]


def nodes_by_team(jobs: Iterable[Job]) -> dict[str, int]:
    """Each team brings the nodes that its work would load to 90%, and that is its weight."""
    work: Counter[str] = Counter()
    for job in jobs:
        work[job.team] += job.gpus * min(job.run_time, WEEK - job.submitted)
    return {team: math.ceil(work[team] / WEEK / GPUS_ON_A_NODE / LOAD) for team in sorted(work)}


def new_sandbox(objects: Iterable[Object], settings: SchedulerSettings | None = None) -> Sandbox:
    sandbox = Sandbox(Snapshot(), START, settings, scheduler := Scheduler(explains=False, replans=True))
    scheduler.next_event = sandbox.next_timer
    sandbox.advance(START, list(objects))
    return sandbox


def submit_until(
    sandbox: Sandbox, arriving: list[Job], until: int, objects_of: Callable[[Job], Iterable[Object]] = Job.objects
) -> None:
    """Takes the jobs that have come by then from the end of `arriving`, and submits each at its time."""
    while arriving and (at := arriving[-1].submitted) <= until:
        batch: list[Object] = []
        while arriving and arriving[-1].submitted == at:
            batch += objects_of(arriving.pop())
        sandbox.advance(START + at, batch)
