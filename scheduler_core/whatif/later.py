"""The evictions that a change brings about only later, once deferred reclaims fall due."""

from collections.abc import Iterable

from scheduler_core.model.plan import Deferral
from scheduler_core.sandbox import Sandbox

_MOST_INSTANTS = 12  # Somebody waits for the answer. Past this, the plan's own victims stand.


def later_reclaims(before: Iterable[Deferral], trial: Sandbox) -> list[Deferral]:
    """Those that are new, sooner or have other victims, the soonest first. It moves the trial's clock."""
    old, queues = {item.job: item for item in before}, {item.job: item.queue for item in trial.plan.pending}
    found = {item.job: item for item in trial.plan.deferred if item.job not in old or _is_worse(item, old[item.job])}
    if evicting := [item for item in found.values() if item.victims]:
        # A plan prices each step by itself, so several name one victim, and those behind a reservation name none.
        claiming = {queues.get(item.job) for item in evicting}
        for item in _played_out(trial, max(item.at for item in evicting)):
            is_promised = item.job in found and not found[item.job].victims
            is_news = item.job in found or item.job not in old or _is_worse(item, old[item.job])
            if queues.get(item.job) in claiming and is_news and not is_promised:
                found[item.job] = item
    return sorted(found.values(), key=lambda item: (item.at, item.job))


def _is_worse(new: Deferral, old: Deferral) -> bool:
    return bool(new.victims) and (new.at < old.at or not set(new.victims) <= set(old.victims))


def _played_out(trial: Sandbox, until: int) -> Iterable[Deferral]:
    """The reclaims that happen if no room comes free."""
    trial.stop_timers()
    trial.drain()
    for _ in range(_MOST_INSTANTS):
        if (at := trial.next_at) is None or at > until:
            break
        trial.advance(at)
    found: dict[str, Deferral] = {}
    for at, eviction in trial.drain().evictions:
        if eviction.reason in ("reclaimed", "moved") and (job := eviction.for_job):
            first = found.get(job, Deferral(job, at, ()))
            found[job] = first._replace(victims=tuple(sorted({*first.victims, eviction.job})))
    return found.values()
