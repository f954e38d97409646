"""`fields` are those of the API: parent, weight, guarantee, floor, capability, reclaimable, priority and state.

Amounts map resources to numbers or quantities, as typed, and replace the old ones whole. `state` (Open or Closed)
holds for the whole subtree. A ValidationError names the field.
"""

from collections.abc import Mapping

from clusters.access import Actor
from clusters.models import Cluster, QueueRow


def create_queue(cluster: Cluster, name: str, fields: Mapping[str, object], *, actor: Actor) -> QueueRow:
    raise NotImplementedError


def edit_queue(
    cluster: Cluster, name: str, fields: Mapping[str, object], *, actor: Actor, etag: str | None = None
) -> QueueRow:
    raise NotImplementedError


def delete_queue(cluster: Cluster, name: str, *, actor: Actor, etag: str | None = None) -> None:
    raise NotImplementedError
