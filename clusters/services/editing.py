from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from django.core.exceptions import ValidationError
from django.db import transaction

from clusters import mirror, tasks
from clusters.backends import backend_of
from clusters.backends.base import Editor
from clusters.models import Cluster, JobRow
from clusters.models.cluster import etag_of

Result = TypeVar("Result")

_MOST_PREVIEWS = 3


@contextmanager
def editing(cluster: Cluster, namespaces: Collection[str] = ()) -> Iterator[Editor]:
    with backend_of(cluster).editing(cluster, namespaces) as editor:
        yield editor
    wake(cluster)


def wake(cluster: Cluster) -> None:
    transaction.on_commit(lambda: tasks.send(tasks.run_cycle, cluster.name))


def busy_queues(cluster: Cluster) -> set[str]:
    unfinished = cluster.jobs.exclude(state=JobRow.State.FINISHED)
    return set(unfinished.order_by().values_list("queue", flat=True).distinct())


def rules_mark(cluster: Cluster) -> str:
    """Changes with any queue, and with the policy."""
    # Asked for the maximum, a database walks back through the revisions of every pod.
    queues_at = max(cluster.mirror.filter(kind="Queue").values_list("revision", flat=True), default=None)
    return etag_of((queues_at, cluster.stored_policy))


def save_as_previewed(cluster: Cluster, objection: Callable[[], Result | None], save: Callable[[], Result]) -> Result:
    """Saves, unless `objection`, which previews the edit, has something to say.

    A preview is too slow to hold the lock for. So it is repeated if any queue or the policy has changed meanwhile:
    two edits can evict together what neither would alone.
    """
    for _ in range(_MOST_PREVIEWS):
        mark = rules_mark(cluster)
        if (found := objection()) is not None:
            return found
        with mirror.locked(cluster):
            stands = rules_mark(cluster) == mark
            if stands and not backend_of(cluster).MIRROR_LAGS:
                return save()
        if stands:  # An edit of a real cluster waits for sync, which needs the lock.
            return save()
    raise ValidationError("Other queues kept changing while this was previewed, so nothing was saved. Try again.")
