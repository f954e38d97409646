"""The snapshots behind cycles, which `apportion plan -f` replays. They hold pods' labels, so are for admins."""

from django.db.models import QuerySet

from clusters import journal
from clusters.access import Actor, require_admin
from clusters.backends import backend_of
from clusters.errors import NotFound
from clusters.models import Cluster, KeptSnapshot
from scheduler_core.model.recording import encode_recording


def listed(cluster: Cluster, *, actor: Actor) -> QuerySet[KeptSnapshot]:
    require_admin(actor, "download snapshots")
    return cluster.snapshots.exclude(cause="").defer("body")


def kept(cluster: Cluster, number: int, *, actor: Actor) -> bytes:
    row = listed(cluster, actor=actor).filter(id=number).first()
    if content := row and journal.recording(row):
        return content
    raise NotFound(f"There is no snapshot {number}. Those of about the last {journal.MOST_CYCLES:,} cycles are kept.")


def current(cluster: Cluster, *, actor: Actor) -> bytes:
    """The snapshot that a cycle would plan on now."""
    require_admin(actor, "download snapshots")
    return encode_recording(backend_of(cluster).current_snapshot(cluster), cluster.now, cluster.policy)
