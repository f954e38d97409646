"""Plays a workload through a sandbox, and keeps the record of what became of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from scheduler_core.model.amounts import say_duration
from scheduler_core.model.objects import Job, Object, Owner, Queue
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox.cluster import Sandbox
from scheduler_core.sandbox.events import Event
from scheduler_core.sandbox.record import ENDS, Record, Recorder
from scheduler_core.sandbox.store import family_of
from scheduler_core.sandbox.updates import stamped
from scheduler_core.scheduler import Scheduler

LOOP_LIMIT = 100
_POD_SETBACKS = (
    "Crashed",
    "Evicted",
    "PodFailed",
)  # However many pods they befall at once, that is one setback for the job.


Progress = Callable[[int, int, int], None]  # Seconds simulated, jobs ended, jobs in all.


def simulate(
    objects: Iterable[Object],
    until: int | None = None,
    progress: Progress | None = None,
    scheduler: Scheduler | None = None,
    policy: SchedulerSettings | None = None,
) -> Record:
    """Runs until nothing more can happen, only loops are left, or `until` seconds have passed. May raise `Refused`."""
    arrivals = _timetable(list(objects))
    start = min(arrivals, default=0)
    to_come = sorted(arrivals, reverse=True)
    families = {family_of(item) for batch in arrivals.values() for item in batch} - {None}
    scheduler = scheduler or Scheduler(explains=False, replans=True)
    sandbox = Sandbox(Snapshot(), start, policy, scheduler)
    scheduler.next_event = sandbox.next_timer
    recorder, loops = Recorder(sandbox, scheduler), _Loops()

    while times := [at for at in (sandbox.next_at, *to_come[-1:]) if at is not None]:
        at = min(times)
        if until is not None and at > start + until:
            recorder.record.end = start + until
            break
        arriving = arrivals.pop(to_come.pop()) if to_come and to_come[-1] == at else []
        sandbox.advance(at, arriving)
        events = recorder.observe()
        if progress:
            progress(at - start, recorder.ended, len(families))
        if until is None and not to_come and (why := loops.why_endless(events, sandbox)):
            recorder.record.warnings.append(f"Stopped at {say_duration(at - start)}: {why}")
            break
    return recorder.close()


def _timetable(objects: list[Object]) -> dict[int, list[Object]]:
    """A Job's group and pods from a dump come with the Job, or its controller would make others in the meantime."""
    start = min((item.created for item in objects if item.created is not None), default=0)
    job_arrivals = {
        family_of(item): item.created for item in objects if isinstance(item, Job | Owner) and family_of(item)
    }
    arrivals = defaultdict(list)
    for item in objects:
        at = item.created if isinstance(item, Job | Owner) else job_arrivals.get(family_of(item), item.created)
        at = start if at is None else at
        # With a uid, a later Queue sets the state too, so that a workload can reopen one.
        arrivals[at].append(stamped(item, at) if isinstance(item, Queue) else item)
    return arrivals


class _Loops:
    """Counts each job's setbacks since any job last ended."""

    def __init__(self) -> None:
        self._setbacks: Counter[str] = Counter()

    def why_endless(self, events: list[Event], sandbox: Sandbox) -> str | None:
        if any(event.type in ENDS for event in events):
            self._setbacks.clear()
        self._setbacks.update(event.job for event in events if event.type == "Restarting")
        self._setbacks.update({event.job for event in events if event.type in _POD_SETBACKS})
        looping = {job for job, count in self._setbacks.items() if count >= LOOP_LIMIT}
        if not looping or sandbox.next_at is None or not sandbox.jobs_with_timers() <= looping:
            return None
        others = f" and {len(looping) - 1} more" if len(looping) > 1 else ""
        return (
            f"{min(looping)}{others} crashed, restarted or lost pods {LOOP_LIMIT} times over, "
            "and nothing else is left to happen. To run on, set a time limit."
        )
