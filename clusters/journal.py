"""Stores the snapshot of each cycle for replay, as its differences from the cycle before.

Cycles form chains, of which the first link has every object. A chain is read from its start, and deleted whole.
"""

import gzip
import io
import uuid
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Generic, TypeVar

import msgspec
from django.db.models import Count, Max, Sum
from msgspec.structs import replace

from clusters.mirror import BATCH, KINDS
from clusters.models import Cluster, KeptSnapshot
from scheduler_core.model.plan import Plan
from scheduler_core.model.recording import encode_recording
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot

MOST_CYCLES, MOST_BYTES = 10_000, 256 * 2**20
NOTABLE_KEPT = 20  # Of each cause, so that evictions never push out the evidence of a bug.
LONGEST_CHAIN = 1000
FEWEST_CHANGES = 5000  # Or a small cluster would begin a chain every few cycles.
OBJECTS_IN_A_PIECE = 100

Body = TypeVar("Body")


class _Link(msgspec.Struct, Generic[Body]):
    """This is a stored format. `_packed` needs `objects` to be its last field."""

    first: bool
    now: int
    policy: SchedulerSettings
    objects: dict[str, dict[str, Body]]  # By kind and key; null for one that has gone.


class Journal:
    """Remembers the last snapshot, so it must be replaced if a transaction in which it stored fails."""

    def __init__(self, cluster_id: int) -> None:
        self._cluster_id, self._seen, self._chain = cluster_id, Snapshot(), uuid.uuid4()
        self._links_left = self._changes_left = 0
        self._unstored: list[KeptSnapshot] = []

    def note(
        self, snapshot: Snapshot, now: int, policy: SchedulerSettings, plan: Plan | None, cause: KeptSnapshot.Cause
    ) -> KeptSnapshot:
        objects: defaultdict[str, dict[str, object]] = defaultdict(dict)
        first = self._links_left <= 0 or self._changes_left <= 0
        if not first:
            for old, new in self._seen.follow(snapshot):
                if item := new or old:
                    objects[type(item).__name__][item.key] = new
            self._links_left -= 1
            self._changes_left -= sum(map(len, objects.values()))
        else:
            self._seen, self._chain = snapshot.copy(), uuid.uuid4()
            objects.update({name: dict(snapshot[kind]) for name, kind in KINDS.items()})
            self._links_left = LONGEST_CHAIN - 1
            self._changes_left = max(sum(map(len, objects.values())), FEWEST_CHANGES)
        body = _packed(_Link(first, now, policy, objects))
        row = KeptSnapshot(cluster_id=self._cluster_id, chain=self._chain, at=now, cause=cause, size=len(body))
        row.body = body
        if plan:
            row.bound, row.evicted = len(plan.bindings), len(plan.evictions)
        self._unstored.append(row)
        return row

    def abandon(self) -> None:
        """Hides the unstored cycles, whose plans were not used. They are stored anyway: later links build on them."""
        for row in self._unstored:
            row.cause = ""

    def store(self) -> None:
        rows, self._unstored = self._unstored, []
        KeptSnapshot.objects.bulk_create(rows, BATCH)


def _packed(link: _Link[object]) -> bytes:
    """Its JSON, compressed. It is written piece by piece, since a snapshot's text is as large as its objects."""
    encode, packed = msgspec.json.encode, io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1) as file:
        file.write(encode(replace(link, objects={})).removesuffix(b"}}"))
        for number, (kind, objects) in enumerate(link.objects.items()):
            file.write(b"," * bool(number) + encode(kind) + b":{")
            rest = iter(objects.items())
            for start in range(0, len(objects), OBJECTS_IN_A_PIECE):
                file.write(b"," * bool(start) + encode(dict(islice(rest, OBJECTS_IN_A_PIECE)))[1:-1])
            file.write(b"}")
        file.write(b"}}")
    return packed.getvalue()


def keep_abandoned(cluster: Cluster, snapshot: Snapshot, now: int, policy: SchedulerSettings) -> int:
    """Stores the snapshot of a cycle that gave no plan, as a chain of its own, and gives its number."""
    row = Journal(cluster.pk).note(snapshot, now, policy, None, KeptSnapshot.Cause.ABANDONED)
    row.save()
    return row.pk


def recording(row: KeptSnapshot) -> bytes | None:
    """The cycle's whole snapshot, as a file for `apportion plan`. None if its chain has been pruned."""
    chain = KeptSnapshot.objects.filter(chain=row.chain, id__lte=row.pk).order_by("id")
    objects: dict[tuple[str, str], msgspec.Raw] = {}
    link = None
    for body in chain.values_list("body", flat=True):
        before, link = link, msgspec.json.decode(gzip.decompress(body), type=_Link[msgspec.Raw])
        if not (before or link.first):
            return None
        objects.update(((kind, key), item) for kind, items in link.objects.items() for key, item in items.items())
    gone = msgspec.Raw(b"null")
    present = (item for item in objects.values() if item != gone)
    return encode_recording(present, link.now, link.policy) if link else None


def prune(cluster: Cluster) -> None:
    """The newest chain always stays, since a worker may be adding to it."""
    notable = {
        chain
        for cause in (KeptSnapshot.Cause.EVICTED, KeptSnapshot.Cause.DROPPED, KeptSnapshot.Cause.ABANDONED)
        for chain in cluster.snapshots.filter(cause=cause).values_list("chain", flat=True)[:NOTABLE_KEPT]
    }
    for chain in _beyond_the_limits(cluster):
        if chain not in notable:
            cluster.snapshots.filter(chain=chain).delete()


def _beyond_the_limits(cluster: Cluster) -> Iterable[uuid.UUID]:
    chains = cluster.snapshots.values_list("chain").annotate(Count("id"), Sum("size"), last=Max("id"))
    cycles = size = 0
    for chain, links, own_size, _ in list(chains.order_by("-last")):
        if cycles >= MOST_CYCLES or size >= MOST_BYTES:
            yield chain
        cycles, size = cycles + links, size + own_size
