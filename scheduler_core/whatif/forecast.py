"""When each waiting job will start: the same engine and controllers, run forward on a copy with no new arrivals."""

from collections import Counter, defaultdict
from collections.abc import Collection
from statistics import median
from typing import Literal

from msgspec import Struct

from scheduler_core.model.amounts import say_duration
from scheduler_core.model.objects import Pod
from scheduler_core.model.plan import Plan
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.queues.tenancy import tenancies
from scheduler_core.sandbox import Changes, Sandbox, kubelet
from scheduler_core.scheduler import Scheduler
from scheduler_core.whatif.baseline import Checkpoint, OutOfTime, carry_on, running_pods
from scheduler_core.workloads.grouping import workloads
from scheduler_core.workloads.workload import Workload

HORIZON = 30 * 24 * 3600
OVERDUE_ENDS_IN = 60
MOST_PODS_TO_FORECAST = 10_000  # Above this, merely setting a forecast up would hold a preview or a remedy back.
_NAMED = 3

Source = Literal["declared", "limit", "median", "overdue", "none"]
Obstacle = Literal["blocked", "no_run_time", "never", "too_far", "out_of_time"]


class Start(Struct, frozen=True, omit_defaults=True):
    """Either a time with what it rests on, or what stands in the way of giving one."""

    at: int | None = None
    obstacle: Obstacle | None = None
    jobs: tuple[str, ...] = ()  # The first few whose pods end just then, or that have no run time.
    run_times: dict[Source, int] = {}  # Counts of the jobs that end before it; under `none`, of those that run on.
    victims: tuple[str, ...] = ()  # The first few jobs that are evicted for it.

    @property
    def estimated(self) -> bool:
        return bool(self.run_times.keys() - {"declared"})

    @property
    def message(self) -> str:
        named = ", ".join(self.jobs)
        if self.obstacle:
            more = self.run_times.get("none", 0) - len(self.jobs)
            return _OBSTACLES[self.obstacle].format(jobs=named + (f" and {more:,} more" if more else ""))
        grounds = [
            text.format(jobs=f"{count:,} job{'s' * (count != 1)}")
            for source, text in _GROUNDS.items()
            if (count := self.run_times.get(source))
        ]
        room = f"Pods of {named} end just then. " if named else ""
        room = f"It then evicts {', '.join(self.victims)}. " if self.victims else room
        return f"{room}It rests on: {'; '.join([*grounds, 'no new arrivals'])}."


_GROUNDS: dict[Source, str] = {
    "declared": "the declared run time of {jobs}",
    "limit": "the queue's max-run-time for {jobs}",
    "median": "the queue's median run time for {jobs}",
    "overdue": "{jobs} past the expected end, taken to end in a minute",
    "none": "{jobs} with no run time, taken to run on",
}
_OBSTACLES: dict[Obstacle, str] = {
    "blocked": "Time alone does not lift what blocks it.",
    "no_run_time": "Nothing says when {jobs} will end. Annotate jobs with apportion/run-time.",
    "never": "It still waits once all that runs has ended.",
    "too_far": f"It does not start within {say_duration(HORIZON)}.",
    "out_of_time": "It starts later than the forecast had time to look.",
}


class Forecast(Struct, frozen=True):
    made_at: int
    starts: dict[str, Start]  # Of every job that waits with no pod running.


class Move(Struct, frozen=True):
    job: str
    before: int | None  # Seconds from now. None where no start is in sight.
    after: int | None

    @property
    def sooner(self) -> bool:
        return self.after is not None and (self.before is None or self.after < self.before)


class Moves(Struct, frozen=True):
    found: list[Move] = []
    complete: bool = False  # Both forecasts reached every waiting job.


def is_final(code: str, blocked: bool) -> bool:
    """Whether a reason for waiting stands until somebody acts."""
    return blocked and code != "Backoff"


def forecast(settled: Sandbox, checkpoint: Checkpoint = carry_on) -> Forecast:
    """`settled` is left as it is, and its plan must have reasons. Out of time, this gives what it has found."""
    starts, waiting = {}, set()
    for job, _, reason, *_ in settled.plan.pending:
        if running_pods(settled, job):
            continue
        if is_final(reason.code, reason.blocked):
            starts[job] = Start(obstacle="blocked")
        else:
            waiting.add(job)
    if waiting:
        try:
            rest = _Future(settled, checkpoint).run(waiting, starts)
        except OutOfTime:
            rest = Start(obstacle="out_of_time")
        starts |= dict.fromkeys(waiting - starts.keys(), rest)
    return Forecast(settled.now, starts)


def starts_by(settled: Sandbox, job: str, at: int, checkpoint: Checkpoint = carry_on) -> bool:
    """Whether the forecast has the job start by then. It looks no further."""
    starts: dict[str, Start] = {}
    _Future(settled, checkpoint).run({job}, starts, at - settled.now)
    return job in starts


def compare(before: Forecast, after: Forecast, starting: Collection[str], submitted: Collection[str]) -> Moves:
    """The starts that a change moves, the soonest first. `starting` start at once; `submitted` come with it."""
    now, found, complete = before.made_at, [], True
    for job, new in (after.starts | {job: Start(now) for job in starting if job in before.starts}).items():
        old = before.starts.get(job, Start() if job in submitted else Start(now))
        if "out_of_time" in (old.obstacle, new.obstacle):
            complete = False
        elif old.at != new.at:
            found.append(Move(job, *(None if start.at is None else start.at - now for start in (old, new))))
    return Moves(sorted(found, key=lambda move: (move.after is None, move.after, move.job)), complete)


class _Future:
    def __init__(self, settled: Sandbox, checkpoint: Checkpoint) -> None:
        scheduler = Scheduler(explains=False, replans=True)

        def cycle(snapshot: Snapshot, now: int, policy: SchedulerSettings) -> Plan:
            checkpoint()
            return scheduler(snapshot, now, policy)

        checkpoint()
        self._sandbox = settled.fork(cycle)
        scheduler.next_event = self._sandbox.next_timer
        jobs = workloads(self._sandbox.snapshot, settled.policy)
        self._checkpoint, self._began, self._medians = checkpoint, settled.now, _medians(jobs.values())
        limits = tenancies(settled.plan.queues) if settled.policy.evictions else {}
        self._limited = {queue for queue, own in limits.items() if own.max_run_time}
        self._sources = {key: self._source(job) for key, job in jobs.items()}
        self._guessed = {key for key, source in self._sources.items() if source == "median"}
        self._endless = {key for key, job in jobs.items() if job.started and self._sources[key] == "none"}
        self._ended: set[str] = set()
        self._counts: Counter[Source] = Counter()
        self._sandbox.expect(self._run_time)

    def run(self, waiting: set[str], starts: dict[str, Start], horizon: int = HORIZON) -> Start:
        """Adds the starts as it finds them, and gives what holds for the jobs that are left."""
        sandbox, left = self._sandbox, set(waiting)
        while left and (at := sandbox.next_at) is not None:
            if at > self._began + horizon:
                return Start(obstacle="too_far")
            self._checkpoint()
            sandbox.advance(at)
            changes = sandbox.drain()
            freeing = self._take_ends(changes)
            started = {event.job for event in changes.events if event.type == "Started"}
            counts = {source: count for source, count in self._counts.items() if count}
            if self._endless:
                counts["none"] = len(self._endless)
            for job in started & left:
                victims = {item.job for _, item in changes.evictions if item.for_job == job}
                starts[job] = Start(at, None, _first(freeing - {job}), counts, _first(victims))
            self._endless.update(job for job in started if self._sources.get(job) == "none")
            left -= started
        if not self._endless:
            return Start(obstacle="never")
        return Start(None, "no_run_time", _first(self._endless), {"none": len(self._endless)})

    def _take_ends(self, changes: Changes) -> set[str]:
        """The jobs whose pods have just ended."""
        gone = [pod for pod in changes.deleted if isinstance(pod, Pod) and pod.node and not pod.finished]
        gone += [pod for pod in changes.put if isinstance(pod, Pod) and pod.finished]
        stopped = {eviction.job for _, eviction in changes.evictions if eviction.reason == "max_run_time"}
        self._sources |= dict.fromkeys(stopped, "limit")
        evicted = {eviction.job for _, eviction in changes.evictions} - stopped
        jobs = {job for pod in gone if (job := self._sandbox.job_of(pod)) in self._sources} - evicted | stopped
        self._endless -= {job for job in evicted if not running_pods(self._sandbox, job)}
        self._counts.update(self._sources[job] for job in jobs - self._ended if self._sources[job] != "none")
        self._ended |= jobs
        return jobs

    def _source(self, job: Workload) -> Source:
        if any(kubelet.expected_run_time(pod, job) is not None for pod in (*job.pods, *job.templates)):
            return "declared"
        return "limit" if job.queue in self._limited else "median" if job.queue in self._medians else "none"

    def _run_time(self, pod: Pod, job: Workload) -> int | None:
        """The engine does not see these guesses, so it backfills no job that it would not backfill in earnest.

        A sandbox's actual run times stay unread, since no real cluster could know them.
        """
        run_time = self._medians[job.queue] if job.key in self._guessed else kubelet.expected_run_time(pod, job)
        if run_time is None or pod.bound_at is None or not pod.live:
            return run_time
        so_far = pod.saved + max(self._began - kubelet.container_start(pod), 0)
        if so_far <= run_time:
            return run_time
        self._sources[job.key] = "overdue"
        return so_far + OVERDUE_ENDS_IN


def _first(jobs: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(jobs)[:_NAMED])


def _medians(jobs: Collection[Workload]) -> dict[str, int]:
    """By queue, of its finished jobs' times from the first bind to the last end."""
    run_times = defaultdict(list)
    for job in jobs:
        spans = [
            (p.bound_at - p.saved, p.finished_at)
            for p in job.pods
            if p.bound_at is not None and p.finished_at is not None
        ]
        if job.finished and spans:
            run_times[job.queue].append(max(max(end for _, end in spans) - min(start for start, _ in spans), 0))
    return {queue: round(median(found)) for queue, found in run_times.items()}
