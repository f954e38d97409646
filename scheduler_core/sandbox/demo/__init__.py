"""The demo: a made-up company's cluster, to which jobs keep arriving."""

from collections import Counter

from scheduler_core.model.objects import Queue
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox.cluster import Sandbox, Scheduler
from scheduler_core.sandbox.demo.company import fixtures, past
from scheduler_core.sandbox.demo.stream import Submission, submissions, warm_up

__all__ = ["advance", "fixtures", "next_at", "start"]

_WARM_UP_MINUTES = 15
_BACKLOG = 3  # A team with this many jobs waiting submits no more, so nothing piles up, even in a paused queue.


def start(now: int, policy: SchedulerSettings | None = None, scheduler: Scheduler | None = None) -> Sandbox:
    """The demo, settled at `now`, as if it had run for a while. Its first `drain` has every object and that history.

    It looks the same whenever it starts.
    """
    began = now - _WARM_UP_MINUTES * 60
    sandbox = Sandbox(Snapshot(past(began)), began, policy, scheduler)
    sandbox.advance(began, fixtures())
    for minute in range(1, _WARM_UP_MINUTES + 1):
        _submit(sandbox, began + minute * 60, warm_up(minute))
    return sandbox


def advance(sandbox: Sandbox, to: int) -> None:
    """`Sandbox.advance`, with the jobs that arrive meanwhile. Pruning is left to the caller."""
    for at, batch in submissions(sandbox.now, to):
        _submit(sandbox, at, batch)
    sandbox.advance(to)


def next_at(sandbox: Sandbox) -> int:
    """`Sandbox.next_at`, counting arrivals."""
    arrival, _ = next(submissions(sandbox.now, None))
    return arrival if sandbox.next_at is None else min(arrival, sandbox.next_at)


def _submit(sandbox: Sandbox, at: int, batch: list[Submission]) -> None:
    sandbox.advance(at - 1)
    waiting = Counter(job.queue for job in sandbox.plan.pending)
    queues = sandbox.snapshot[Queue]
    objects = []
    for queue, parts in batch:
        if queue in queues and queues[queue].state == "Open" and waiting[queue] < _BACKLOG:
            waiting[queue] += 1
            objects += parts
    sandbox.advance(at, objects)
