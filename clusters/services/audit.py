import logging

from django.db import transaction

from clusters.access import Actor
from clusters.models import AuditEntry, Cluster

logger = logging.getLogger("clusters.audit")


def audit(
    actor: Actor | str | None,
    cluster: Cluster | None,
    action: str,
    kind: str,
    target: str,
    before: object = None,
    after: object = None,
    *,
    source: AuditEntry.Source | None = None,
) -> None:
    """With no actor and no source, the change came from the command line."""
    facts = {
        "source": source or (AuditEntry.Source.USER if actor else AuditEntry.Source.COMMAND_LINE),
        "actor": actor if isinstance(actor, str) else actor.get_username() if actor else "",
        "action": action,
        "kind": kind,
        "target": target,
        "before": before,
        "after": after,
    }
    AuditEntry.objects.create(cluster=cluster, **facts)
    logged = facts | {"cluster": cluster and cluster.name}
    transaction.on_commit(lambda: logger.info("%s %s %s", action, kind, target, extra=logged))
