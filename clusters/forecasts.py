"""Expected starts, as pages and the API ask for them. One forecast, made in the background, serves a whole cluster."""

from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from clusters.access import Actor
from clusters.models import Cluster, JobRow
from clusters.questions import asking
from clusters.questions.kinds import FORECAST
from clusters.services.editing import rules_mark
from scheduler_core.whatif.forecast import Forecast, Start, is_final

# The engine would start these now, so they have no forecast.
_NOT_FOR_ROOM = ("", "WouldStart", "SchedulingPaused", "SchedulerError")
_OVERTAKEN_FRESH_FOR = timedelta(seconds=1)


class Outlook(NamedTuple):
    starts: dict[str, Start]  # Of those jobs that wait, as far as they are worked out.
    made_at: int
    working: bool = False
    failure: str = ""


def outlook(cluster: Cluster, jobs: Iterable[JobRow], *, actor: Actor) -> Outlook:
    """The first look starts the work, and later ones keep it up to date."""
    waiting = [job for job in jobs if job.reason not in _NOT_FOR_ROOM and not job.allocated]
    starts = {job.key: Start(obstacle="blocked") for job in waiting if is_final(job.reason, job.blocked)}
    wanted = [job for job in waiting if job.key not in starts]
    if not wanted:
        return Outlook(starts, cluster.now)

    def look(fresh_for: timedelta) -> tuple[Forecast, bool, str]:
        last, working = asking.standing_answer(
            cluster, FORECAST, None, actor=actor, subject=rules_mark(cluster), fresh_for=fresh_for
        )
        return FORECAST.answer_of(last) or Forecast(cluster.now, {}), working, last.cause if last else ""

    found, working, failure = look(asking.FRESH_FOR)
    known = {job.key: start for job in wanted if (start := _still_true(found, job, cluster.now))}
    if len(known) < len(wanted) and not (working or failure):
        working = look(_OVERTAKEN_FRESH_FOR)[1]
    return Outlook(starts | known, found.made_at, working, failure)


def _still_true(found: Forecast, job: JobRow, now: int) -> Start | None:
    start = found.starts.get(job.key)
    if start is None or start.obstacle == "blocked" or (job.submitted or 0) > found.made_at:
        return None
    return start if start.at is None or start.at >= now else None
