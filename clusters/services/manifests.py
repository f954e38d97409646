from typing import NamedTuple

from clusters.access import Actor
from clusters.models import Cluster


class Outcome(NamedTuple):
    kind: str
    name: str  # namespace/name, for a kind that has a namespace.
    action: str  # created, changed or unchanged


class Applied(NamedTuple):
    objects: list[Outcome]
    jobs: list[str]  # The keys of the jobs that it made or changed.
    warnings: list[str]


def apply_manifest(cluster: Cluster, manifest: bytes, *, actor: Actor) -> Applied:
    """All or nothing. A ValidationError has its messages under `manifest`."""
    raise NotImplementedError
