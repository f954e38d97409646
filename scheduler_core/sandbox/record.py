"""The record of a simulation: what became of each job, and what each queue had over time."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from scheduler_core.model.amounts import Amounts, display_order, resource_label, say_duration
from scheduler_core.model.objects import FINAL_PHASES, ROOT
from scheduler_core.model.plan import Eviction, Reason
from scheduler_core.sandbox.cluster import Sandbox
from scheduler_core.sandbox.events import Event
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
        used = _integral([(sample.at, sample.allocated) for sample in self.samples.get(ROOT, ())], end)
        return {
            resource: used[resource] / offered for resource, offered in _integral(self.pools, end).items() if offered
        }

    @property
    def waits(self) -> list[int]:
        """From submission to first start, of the jobs that started."""
        return sorted(job.started - job.submitted for job in self.jobs.values() if job.started is not None)

    @property
    def mean_wait(self) -> float | None:
        return round(fmean(waits), 3) if (waits := self.waits) else None

    @property
    def p95_wait(self) -> int | None:
        """By nearest rank, so it is a wait that some job had."""
        return waits[-(-len(waits) * 95 // 100) - 1] if (waits := self.waits) else None

    def summary(self) -> list[tuple[str, str]]:
        phases = Counter(job.phase for job in self.jobs.values())
        used, mean, p95 = self.utilisation, self.mean_wait, self.p95_wait
        shares = (f"{resource_label(resource)} {used[resource]:.0%}" for resource in display_order(used))
        wait = "no job started"
        if mean is not None and p95 is not None:
            wait = f"mean {say_duration(round(mean))}, 95th percentile {say_duration(p95)}"
        return [
            ("Jobs", ", ".join(f"{count:,} {name}" for name, count in phases.most_common()) or "none"),
            ("Makespan", say_duration(self.makespan)),
            ("Utilisation", ", ".join(shares) or "no time passed"),
            ("Wait", wait),
            ("Evicted pods", f"{len(self.evictions):,}"),
        ]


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
