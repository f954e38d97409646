"""Puts into the audit log the edits of Queues that were made in the cluster, as by kubectl or Argo CD.

Apportion's own edits come back through the watch too, often before they are audited. So each is announced first.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

from django.utils import timezone

from clusters.audit import audit, audited
from clusters.backends.kubernetes.sync.reading import Reading, Writer
from clusters.models import AnnouncedEdit, AuditEntry, Cluster
from clusters.roles import end_roles
from scheduler_core.model.objects import Object, Queue

ANNOUNCED_FOR = timedelta(minutes=10)

Fields = dict[str, object]


@contextmanager
def announcing(cluster: Cluster, edits: Mapping[str, tuple[Queue | None, Queue | None]]) -> Iterator[None]:
    """Marks `edits`, each a queue before and after, as Apportion's own. A failure removes the marks again."""
    made = AnnouncedEdit.objects.bulk_create(
        AnnouncedEdit(cluster=cluster, queue=name, field=field, value=value)
        for name, (old, new) in edits.items()
        for field, value in _changed(_fields(old), _fields(new)).items()
    )
    try:
        yield
    except BaseException:
        AnnouncedEdit.objects.filter(pk__in=[row.pk for row in made]).delete()
        raise


class Seen(NamedTuple):
    queue: str
    before: Fields | None
    after: Fields | None
    writer: str


class Witness:
    """Collects the changes of Queues that a watch sees, and audits those that Apportion did not announce."""

    def __init__(self) -> None:
        self._writers: dict[str, frozenset[Writer]] = {}
        self._seen: list[Seen] = []
        self._deleted: set[str] = set()

    def see(self, name: str, old: Object | None, reading: Reading) -> None:
        if reading.partial:  # Its values are then partly our safe defaults, which nobody wrote.
            return
        if old and reading.item and old.uid != reading.item.uid:  # Deleted and made again between two looks.
            self.see(name, old, Reading(None))
            old = None
        if reading.item is None:
            self._deleted.add(name)
        before, after = _fields(old), _fields(reading.item)
        known = self._writers.pop(name, None if old else frozenset[Writer]())
        if after:
            self._writers[name] = reading.writers
        if changed := _changed(before, after):
            # Kubernetes notes no writer for a deletion, nor for an edit that only removes a field.
            fresh = () if known is None else reading.writers - known
            writers = {writer.manager for writer in fresh if not writer.of_status or "state" in changed}
            self._seen.append(Seen(name, before, after, ", ".join(sorted(writers))))

    def record(self, cluster: Cluster) -> None:
        """Within the transaction that mirrors what was seen."""
        seen, deleted, self._seen, self._deleted = self._seen, self._deleted, [], set()
        if not (seen or deleted) or cluster.synced_at is None:  # What the first list finds is no edit.
            return
        cluster.announced.filter(at__lt=timezone.now() - ANNOUNCED_FOR).delete()
        for name, before, after, writer in seen:
            theirs = _changed(before, after)
            for row in cluster.announced.filter(queue=name).order_by("id"):
                if row.field in theirs and theirs[row.field] == row.value:
                    del theirs[row.field]
                    # Also delete older announcements of this field, whose values the watch never showed.
                    cluster.announced.filter(queue=name, field=row.field, id__lte=row.pk).delete()
                    before = before and after and before | {row.field: row.value}
            if theirs:
                action = "edit" if before and after else "create" if after else "delete"
                audit(writer, cluster, action, "Queue", name, before, after, source=AuditEntry.Source.CLUSTER)
            elif after is None:  # Ours: the service logs these roles, under its user's name.
                cluster.grants.filter(queue=name).delete()
        end_roles(cluster, deleted, AuditEntry.Source.CLUSTER)


def _fields(queue: Object | None) -> Fields | None:
    if not isinstance(queue, Queue):
        return None
    # Closing is only a controller's step towards Closed.
    return audited(queue) | {"state": "Open" if queue.state == "Open" else "Closed"}


def _changed(before: Fields | None, after: Fields | None) -> Fields:
    if before and after:
        return {field: value for field, value in after.items() if value != before[field]}
    return {} if before == after else {"exists": after is not None}
