from clusters.access import Actor
from clusters.models import AuditEntry, Cluster


def audit(
    actor: Actor | None,
    cluster: Cluster | None,
    action: str,
    kind: str,
    target: str,
    before: object = None,
    after: object = None,
) -> None:
    """With no actor, the change came from the command line."""
    AuditEntry.objects.create(
        cluster=cluster,
        actor=actor.get_username() if actor else "",
        action=action,
        kind=kind,
        target=target,
        before=before,
        after=after,
    )
