"""Keeps the database bounded. The audit log is never pruned; a sandbox prunes its own finished jobs."""

from datetime import timedelta
from typing import Any

from django.contrib.sessions.models import Session
from django.db.models import QuerySet
from django.utils import timezone

from clusters import journal, mirror
from clusters.metering.totals import DAY, KEPT
from clusters.models import Cluster, Question, Reading, SignInLink, Token

EVENTS_KEPT = 24 * 3600
EVICTIONS_KEPT = 30 * 24 * 3600
QUESTIONS_KEPT = timedelta(hours=1)
MOST_ROWS = 100_000


def prune() -> None:
    for cluster in Cluster.objects.all():
        # A job keeps its timeline for as long as it is listed.
        _delete(cluster.events.filter(at__lt=cluster.now - EVENTS_KEPT).exclude(job__in=cluster.jobs.values("key")))
        _delete(cluster.evictions.filter(at__lt=cluster.now - EVICTIONS_KEPT))
        for rows in (cluster.events.all(), cluster.evictions.all()):
            for newest_to_go in rows.values_list("id", flat=True)[MOST_ROWS : MOST_ROWS + 1]:
                _delete(rows.filter(id__lte=newest_to_go))
        _delete(Reading.objects.filter(expires__lt=cluster.now, meter__cluster=cluster))
        _delete(cluster.meters.filter(stopped__lt=cluster.now - KEPT - DAY))
        mirror.prune_tombstones(cluster)
        journal.prune(cluster)
    now = timezone.now()
    _delete(Session.objects.filter(expire_date__lt=now))
    _delete(Question.objects.filter(asked__lt=now - QUESTIONS_KEPT))
    _delete(SignInLink.objects.filter(expires__lt=now))
    _delete(Token.objects.filter(expiry__lt=now))


def _delete(rows: QuerySet[Any]) -> None:
    """In batches, since on SQLite every other writer waits meanwhile."""
    while batch := list(rows.order_by().values_list("pk", flat=True)[: mirror.BATCH]):
        rows.model.objects.filter(pk__in=batch).delete()
