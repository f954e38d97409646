"""Plays manifests, with every plan held to the promises, and tells what became of each job in one line.

`Completed 0-10 30-90 evicted=2` ran from 0 to 10 s and from 30 to 90 s, and lost two pods. `30-` still runs. `@95` is
an end that is not that of a run. A last word such as `NoRoom` is why the job, or part of it, waits at the end.
"""

import math
from dataclasses import replace

import pytest

from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Sandbox
from scheduler_core.sandbox.simulation import simulate
from scheduler_core.scheduler import Scheduler, schedule
from tests.scheduler_core.promises import check
from tests.scheduler_core.sandbox.manifests import CLASSES, T0, read


def checked_schedule(snapshot, now, policy):
    plan = schedule(snapshot, now, policy)
    check(snapshot, now, policy, plan)
    return plan


class CheckedScheduler(Scheduler):
    """The simulator's own quick engine, which must decide as a cold one that explains itself does."""

    def __call__(self, *given):
        full, quick = checked_schedule(*given), super().__call__(*given)
        unread = {"deferred": [], "wake_at": None}  # The simulator plans again at its next event, whatever this says.
        bare = replace(full, queues=[], queues_before=[], pending=[], warnings=[], past_use={}, turns=[], **unread)
        assert replace(quick, **unread) == bare
        next_event = max(self.next_event() or math.inf, given[1] + 1)
        assert min(quick.wake_at or math.inf, next_event) == min(full.wake_at or math.inf, next_event)
        return quick


def play(*manifests, until=None):
    return simulate(read(CLASSES, *manifests), until, scheduler=CheckedScheduler(explains=False, replans=True))


def at_time(seconds, *manifests):
    """A sandbox that has been given what arrives up to then."""
    sandbox, objects = Sandbox(Snapshot(), T0, scheduler=checked_schedule), read(CLASSES, *manifests)
    for at in sorted({item.created for item in objects if item.created < T0 + seconds} | {T0 + seconds}):
        sandbox.advance(at, [item for item in objects if item.created == at])
    return sandbox


def stories(record):
    return {key.removeprefix("default/"): _story(job) for key, job in record.jobs.items()}


def _story(job):
    words = [job.phase, *(f"{start - T0}-{'' if stop is None else stop - T0}" for start, stop in job.runs)]
    if job.finished is not None and job.finished not in [stop for _, stop in job.runs[-1:]]:
        words.append(f"@{job.finished - T0}")
    if job.evictions:
        words.append(f"evicted={job.evictions}")
    if job.waits_because:
        words.append(job.waits_because.code)
    return " ".join(words)


def case(*manifests, **expected):
    return list(manifests), expected


def each(cases):
    return pytest.mark.parametrize(("manifests", "expected"), cases.values(), ids=list(cases))
