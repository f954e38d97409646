"""The record of a simulation: what became of each job, and what each queue had over time."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from scheduler_core.model.amounts import (
    MILLI,
    Amounts,
    display_order,
    is_accelerator,
    is_bytes,
    resource_label,
    say_duration,
)
from scheduler_core.model.objects import FINAL_PHASES, ROOT
from scheduler_core.model.plan import Eviction, Reason
from scheduler_core.sandbox.cluster import Sandbox
from scheduler_core.sandbox.events import Event, Loss
from scheduler_core.sandbox.lifecycle import phase
from scheduler_core.scheduler import Scheduler

ENDS = FINAL_PHASES | {"Aborted"}  # Nothing in a manifest resumes a Job.


@dataclass(slots=True)
class JobRecord:
    job: str
    queue: str
    submitted: int
    phase: str = "Pending"
    finished: int | None = None
    runs: list[tuple[int, int | None]] = field(default_factory=list)  # From start to stop; None while it still runs.
    evictions: int = 0
    waits_because: Reason | None = None  # At the end.

    @property
    def started(self) -> int | None:
        return self.runs[0][0] if self.runs else None

    @property
    def wait(self) -> int | None:
        return self.runs[0][0] - self.submitted if self.runs else None

    @property
    def delay(self) -> int | None:
        """To the start of the run that finished, so it takes in the runs that were cut short."""
        return self.runs[-1][0] - self.submitted if self.runs and self.phase in FINAL_PHASES else None


class Spread(Struct, frozen=True):
    """Of some times in seconds. Both are None if there are none."""

    mean: float | None
    p95: int | None  # By nearest rank, so it is a time that some job had.

    @classmethod
    def of(cls, times: Iterable[int | None]) -> "Spread":
        known = sorted(time for time in times if time is not None)
        return cls(round(fmean(known), 3), known[-(-len(known) * 95 // 100) - 1]) if known else cls(None, None)

    def say(self) -> list[str]:
        return ["-" if time is None else say_duration(round(time)) for time in (self.mean, self.p95)]


class Figures(Struct, frozen=True):
    """How some jobs fared. `used` and `lost` are in hours of a core, a byte or any other unit."""

    jobs: int
    wait: Spread
    delay: Spread
    evictions: int
    used: dict[str, float]
    lost: dict[str, float]


class Sample(Struct, frozen=True, gc=False):
    """A queue's figures, which hold until its next sample."""

    at: int
    allocated: Amounts
    deserved: Amounts


@dataclass(slots=True)
class Record:
    """Times are on the input's clock, on which the run lasts from `start` to `end`."""

    start: int
    end: int
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    evictions: list[tuple[int, Eviction]] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    pools: list[tuple[int, Amounts]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def makespan(self) -> int:
        """Up to the last job's end, or to the end of the run if any job was still running then."""
        stops = [job.finished or 0 for job in self.jobs.values()]
        stops += [self.end if stop is None else stop for job in self.jobs.values() for _, stop in job.runs]
        return max([self.start, *stops]) - self.start

    @property
    def utilisation(self) -> dict[str, float]:
        """What was allocated over the makespan, as a part of the pool."""
        end = self.start + self.makespan
        used = self._allocated(ROOT, end)
        return {
            resource: used[resource] / offered for resource, offered in _integral(self.pools, end).items() if offered
        }

    @property
    def overall(self) -> Figures:
        return self._figures(ROOT, list(self.jobs.values()), self.losses, self.start + self.makespan)

    @property
    def by_queue(self) -> dict[str, Figures]:
        """Of the queues that had jobs, by name."""
        jobs, losses, end = defaultdict(list), defaultdict(list), self.start + self.makespan
        for job in self.jobs.values():
            jobs[job.queue].append(job)
        for loss in self.losses:
            losses[loss.queue].append(loss)
        return {name: self._figures(name, jobs[name], losses[name], end) for name in sorted(jobs)}

    def summary(self) -> list[tuple[str, str]]:
        phases = Counter(job.phase for job in self.jobs.values())
        used, overall = self.utilisation, self.overall
        shares = (f"{resource_label(resource)} {used[resource]:.0%}" for resource in display_order(used))
        spread = "mean {}, 95th percentile {}"
        lines = [
            ("Jobs", ", ".join(f"{count:,} {name}" for name, count in phases.most_common()) or "none"),
            ("Makespan", say_duration(self.makespan)),
            ("Utilisation", ", ".join(shares) or "no time passed"),
            ("Wait", "no job started" if overall.wait.mean is None else spread.format(*overall.wait.say())),
            ("Delay", "no job finished" if overall.delay.mean is None else spread.format(*overall.delay.say())),
            ("Evicted pods", f"{len(self.evictions):,}"),
        ]
        lost = [
            f"{_say_hours(resource, hours)} {_hours_of(resource)} ({hours / overall.used[resource]:.1%} of those used)"
            for resource, hours in overall.lost.items()
            if resource in overall.used
        ]
        return [*lines, ("Work lost", ", ".join(lost))] if lost else lines

    def comparison(self) -> list[list[str]]:
        """A table of the queues, with its titles first. Hours are of GPUs if any were used."""
        used = self.overall.used
        resource = next(filter(is_accelerator, used), next(iter(used), "cpu"))
        titles = ["Queue", "Jobs", "Mean wait", "p95", "Mean delay", "p95", "Evicted", _hours_of(resource), "Lost"]
        return [titles] + [
            [name, f"{own.jobs:,}", *own.wait.say(), *own.delay.say(), f"{own.evictions:,}"]
            + [_say_hours(resource, hours.get(resource, 0)) for hours in (own.used, own.lost)]
            for name, own in self.by_queue.items()
        ]

    def _figures(self, queue: str, jobs: list[JobRecord], losses: list[Loss], end: int) -> Figures:
        lost: Counter[str] = Counter()
        for loss in losses:
            lost.update({resource: amount * loss.seconds for resource, amount in loss.requests})
        wait, delay = Spread.of(job.wait for job in jobs), Spread.of(job.delay for job in jobs)
        evictions = sum(job.evictions for job in jobs)
        return Figures(len(jobs), wait, delay, evictions, _in_hours(self._allocated(queue, end)), _in_hours(lost))

    def _allocated(self, queue: str, end: int) -> Counter[str]:
        return _integral([(sample.at, sample.allocated) for sample in self.samples.get(queue, ())], end)


def _in_hours(area: Counter[str]) -> dict[str, float]:
    return {name: area[name] / 3600 / (1 if is_bytes(name) else MILLI) for name in display_order(+area)}


def _hours_of(resource: str) -> str:
    label = resource_label(resource)
    return f"{label} GiB-hours" if is_bytes(resource) else f"{label}-hours"


def _say_hours(resource: str, hours: float) -> str:
    hours /= 2**30 if is_bytes(resource) else 1
    return f"{hours:,.{0 if hours >= 100 or not hours else 1 if hours >= 1 else 2}f}"


def _integral(steps: list[tuple[int, Amounts]], end: int) -> Counter[str]:
    area: Counter[str] = Counter()
    for (since, amounts), (until, _) in pairwise([*steps, (end, {})]):
        area.update({resource: amount * max(min(until, end) - since, 0) for resource, amount in amounts.items()})
    return area


class Recorder:
    def __init__(self, sandbox: Sandbox, engine: Scheduler) -> None:
        """`engine` is the sandbox's own."""
        self.record = Record(sandbox.now, sandbox.now)
        self.ended = 0
        self._sandbox, self._engine = sandbox, engine

    def observe(self) -> list[Event]:
        """Takes in the instant at which the sandbox has just settled, and gives its events."""
        record, sandbox, plan = self.record, self._sandbox, self._sandbox.plan
        record.end = sandbox.now
        if not record.pools or record.pools[-1][1] != plan.pool:
            record.pools.append((sandbox.now, plan.pool))
        holdings, warnings = self._engine.holdings_and_warnings()
        for queue, allocated, deserved in holdings:
            samples = record.samples.setdefault(queue, [])
            if not samples or samples[-1].allocated != allocated or samples[-1].deserved != deserved:
                samples.append(Sample(sandbox.now, allocated, deserved))
        record.warnings += [warning for warning in warnings if warning not in record.warnings]

        changes = sandbox.drain()
        record.events += changes.events
        record.evictions += changes.evictions
        record.losses += changes.losses
        for event in changes.events:
            self._note(event)
        outcomes = {event.job: event.type for event in changes.events if event.type in FINAL_PHASES}
        for key in {event.job for event in changes.events}:
            self._update(record.jobs[key], outcomes.get(key))
        return changes.events

    def close(self) -> Record:
        for job in self.record.jobs.values():
            if job.finished is None:
                self._update(job)
        for waiting in self._sandbox.explain().pending:
            if waiting.job in self.record.jobs:
                self.record.jobs[waiting.job].waits_because = waiting.reason
        return self.record

    def _note(self, event: Event) -> None:
        job = self.record.jobs.setdefault(event.job, JobRecord(event.job, event.queue, event.at))
        if event.type == "Started":
            _stop(job, event.at)
            job.runs.append((event.at, None))
        elif event.type == "Evicted":
            job.evictions += 1

    def _update(self, job: JobRecord, outcome: str | None = None) -> None:
        workload, now = self._sandbox.workload(job.job), self._sandbox.now
        was = job.phase
        if workload:
            job.queue, job.phase = workload.queue, phase(workload)
        elif was not in FINAL_PHASES:
            # It is gone: by a TTL of zero, or with no outcome because the pod that owned it ended.
            job.phase = outcome or "Completed"
        if not (workload and workload.started):
            _stop(job, now)
        if job.phase != was:
            job.finished = now if job.phase in ENDS else None
            self.ended += (job.phase in ENDS) - (was in ENDS)


def _stop(job: JobRecord, at: int) -> None:
    if job.runs and job.runs[-1][1] is None:
        job.runs[-1] = (job.runs[-1][0], at)
