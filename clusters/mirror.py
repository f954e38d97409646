"""A cluster's objects in the database. Each change takes a revision, so a reader can ask only for what is new."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, get_args

import msgspec
from django.db import transaction

from clusters.models import Cluster, MirroredObject
from scheduler_core.objects import AnyObject, Object
from scheduler_core.snapshot import Snapshot

KINDS: dict[str, type[Object]] = {kind.__name__: kind for kind in get_args(AnyObject)}
BATCH = 500

_decode = msgspec.json.Decoder(AnyObject).decode


class Change(NamedTuple):
    kind: type[Object]
    key: str
    item: Object | None  # None where it is deleted.


@contextmanager
def locked(cluster: Cluster) -> Iterator[None]:
    """A transaction that holds the cluster's row, with `cluster` read afresh. Every write of a revision needs it."""
    with transaction.atomic():
        cluster.refresh_from_db(from_queryset=Cluster.objects.select_for_update())
        yield


def read_part(cluster: Cluster, namespaces: Collection[str]) -> Snapshot:
    """The objects of these namespaces, and those that have none."""
    reader = Reader()
    reader.take(cluster.mirror.filter(namespace__in=["", *namespaces]).values_list("kind", "key", "body"))
    return reader.snapshot


def read_kind(cluster: Cluster, kind: type[Object]) -> Snapshot:
    reader = Reader()
    reader.take(cluster.mirror.filter(kind=kind.__name__).values_list("kind", "key", "body"))
    return reader.snapshot


def apply(snapshot: Snapshot, changes: Iterable[Change]) -> None:
    for kind, key, item in changes:
        if item is None:
            snapshot.discard(kind, key)
        else:
            snapshot.put(item)


def write(cluster: Cluster, changes: Iterable[Change] = ()) -> None:
    """Takes the next revision for these changes, or for a change of the cluster's own settings."""
    cluster.revision += 1
    cluster.save(update_fields=["revision"])
    rows = (
        MirroredObject(
            cluster=cluster,
            kind=kind.__name__,
            key=key,
            namespace=key.rpartition("/")[0],
            revision=cluster.revision,
            body=None if item is None else msgspec.json.encode(item),
        )
        for kind, key, item in changes
    )
    MirroredObject.objects.bulk_create(
        rows, BATCH, update_conflicts=True, unique_fields=["cluster", "kind", "key"], update_fields=["revision", "body"]
    )


def prune_tombstones(cluster: Cluster) -> None:
    """Drops those that the last cycle has seen. A reader that is further behind starts over."""
    with locked(cluster):
        if cluster.mirror.filter(body=None, revision__lte=cluster.planned_revision).delete()[0]:
            cluster.pruned_revision = cluster.planned_revision
            cluster.save(update_fields=["pruned_revision"])


class Reader:
    """A snapshot that follows the mirror."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.revision = -1
        self.unreadable: dict[tuple[str, str], str] = {}

    def catch_up(self, cluster: Cluster) -> set[str]:
        """Reads at least up to `cluster.revision`, and gives the kinds that changed."""
        if self.revision == cluster.revision:
            return set()
        # One statement sees one moment in any database, so this needs no transaction, and holds up no writer.
        rows = list(cluster.mirror.filter(revision__gt=self.revision).values_list("kind", "key", "body"))
        if 0 <= self.revision < Cluster.objects.values_list("pruned_revision", flat=True).get(pk=cluster.pk):
            self.snapshot, self.revision, self.unreadable = Snapshot(), -1, {}
            return self.catch_up(cluster) | KINDS.keys()
        self.take(rows)
        self.revision = cluster.revision
        return {kind for kind, _, _ in rows}

    def take(self, rows: Iterable[tuple[str, str, bytes | memoryview | None]]) -> None:
        for kind, key, body in rows:
            self.unreadable.pop((kind, key), None)
            if kind in KINDS:
                self.snapshot.discard(KINDS[kind], key)
            try:
                if body is not None:
                    self.snapshot.put(_decode(body))
            except msgspec.DecodeError as error:
                self.unreadable[kind, key] = f"{kind} {key} is set aside: its stored form cannot be read ({error})."
