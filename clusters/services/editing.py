from collections.abc import Collection, Iterator
from contextlib import contextmanager

from django.db import transaction

from clusters import tasks
from clusters.backends import backend_of
from clusters.backends.base import Editor
from clusters.models import Cluster, JobRow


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
