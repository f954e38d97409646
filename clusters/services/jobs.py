from clusters.access import Actor
from clusters.models import Cluster


def command_job(cluster: Cluster, key: str, command: str, *, actor: Actor, etag: str | None = None) -> None:
    """`command` is one of the job's `JobRow.commands`: suspend, resume or restart."""
    raise NotImplementedError


def delete_job(cluster: Cluster, key: str, *, actor: Actor, etag: str | None = None) -> None:
    raise NotImplementedError
