"""A queue's figures over time."""

from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from django.db.models import Q

from clusters import queries
from clusters.metering.totals import (
    DAY,
    HOUR,
    JOBS,
    Figures,
    Jobs,
    RunningTotals,
    Share,
    decode_totals,
    in_pool,
    plus,
    step_at,
)
from clusters.models import AuditEntry, Cluster, Reading
from scheduler_core.model.amounts import Amounts

SPANS = {"1h": HOUR, "6h": 6 * HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "1y": 365 * DAY}
MOST_EDITS = 100


class Point(NamedTuple):
    """Means over the observed part of one step. They are None in a gap."""

    at: int
    observed: int
    demand: Amounts | None = None
    deserved: Amounts | None = None
    allocated: Amounts | None = None
    in_line: float | None = None
    starts: int = 0
    mean_wait: int | None = None


class History(NamedTuple):
    start: int
    end: int
    step: int
    points: list[Point]
    edits: list[AuditEntry]


def history(cluster: Cluster, queue: str, span: int, node_pool: str = "") -> History:
    """The last `span` seconds, or as many as are on record, in the finest steps that are kept for all of them."""
    meters = list(cluster.meters.filter(queue=queue, namespace=None).values_list("id", "began", "dial"))
    current = {meter: decode_totals(state) for meter, _, state in meters}
    # A cycle may have been stored since the cluster was read.
    now = max([cluster.now, *(state.since for state in current.values())])
    start = max(now - span, min((began for _, began, _ in meters), default=now))
    step = step_at(start, now)
    moments = range(start - start % step, now, step)

    past: defaultdict[int, list[tuple[int, RunningTotals]]] = defaultdict(list)
    readings = Reading.objects.filter(meter__in=list(current), until__gte=moments.start).order_by("until")
    for meter, until, body in readings.values_list("meter", "until", "dial"):
        past[meter].append((until, decode_totals(body)))

    def totals(moment: int) -> Figures:
        found: Figures = {}
        for meter, state in current.items():
            if moment == now:
                found = plus(found, state.at(now))
            else:
                index = bisect_left(past[meter], moment, key=lambda reading: reading[0])
                found = plus(found, (past[meter][index][1] if index < len(past[meter]) else state).before(moment))
        return in_pool(found, node_pool)

    steps = zip(moments, pairwise(map(totals, [*moments, now])), strict=True)
    points = [_point(at, plus(closing, opening, -1)) for at, (opening, closing) in steps if start < now]
    return History(moments.start, now, step, points, _edits(cluster, queue, start))


def _point(at: int, totals: Figures) -> Point:
    jobs = Jobs(*totals.pop(JOBS, ()))
    wait = round(jobs.waited / jobs.starts) if jobs.starts else None
    if not jobs.observed:
        return Point(at, 0, starts=jobs.starts, mean_wait=wait)
    shares = {resource: Share(*row) for resource, row in totals.items()}

    def mean(figure: str) -> Amounts:
        means = {resource: round(getattr(share, figure) / jobs.observed) for resource, share in shares.items()}
        return {resource: amount for resource, amount in means.items() if amount}

    in_line = round(jobs.in_line / jobs.observed, 2)
    return Point(at, jobs.observed, mean("demand"), mean("deserved"), mean("allocated"), in_line, jobs.starts, wait)


def _edits(cluster: Cluster, queue: str, since: int) -> list[AuditEntry]:
    """Of the queues whose settings decide this one's share: itself, its ancestors, and the siblings of each."""
    parents = queries.queue_parents(cluster)
    own = queries.lineage(parents, queue)
    siblings = cluster.queues.filter(parent__in=own[1:]).values("name")
    edits = cluster.audit.filter(Q(target__in=own) | Q(target__in=siblings), kind="Queue", clock__gte=since)
    return list(edits[:MOST_EDITS])[::-1]
