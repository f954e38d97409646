"""Real clusters come and go by the command line alone, since a kubeconfig can run programs.

`settings` are `mode`, `kubeconfig`, `context`, `autoscaled` and the fields of `Policy`. Any left out stays as it is.
"""

import time
from collections.abc import Mapping
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction

from clusters import mirror
from clusters.audit import audit
from clusters.backends import check_credentials
from clusters.models import AuditEntry, Cluster
from clusters.results import edits
from clusters.roles import end_roles
from clusters.services.controls import change_settings
from scheduler_core.model.settings import SchedulerSettings

_OWN = ("mode", "kubeconfig", "context", "autoscaled")

Settings = Mapping[str, Any]


def add_cluster(name: str, settings: Settings) -> Cluster:
    """It starts in observe mode with evictions off, unless `settings` say otherwise."""
    if Cluster.objects.filter(name=name).exists():
        raise ValidationError(f"Cluster {name} exists. Change it with `apportion cluster set`.")
    cluster = Cluster(name=name, mode=Cluster.Mode.OBSERVE, clock=time.time(), stored_policy={"evictions": False})
    for field, value in _columns(cluster, _connected(settings)).items():
        setattr(cluster, field, value)
    with transaction.atomic():
        cluster.save()
        edits.show_queues(cluster, {})
        audit(None, cluster, "create", "Cluster", name, None, _described(cluster))
    return cluster


def configure_cluster(cluster: Cluster, settings: Settings) -> None:
    if not cluster.real:
        raise ValidationError(f"Cluster {cluster.name} is a sandbox. Give the real cluster another name.")
    settings = _connected(settings, cluster) if "kubeconfig" in settings or "context" in settings else settings
    with mirror.locked(cluster):
        before, columns = _described(cluster), _columns(cluster, settings)
        if (columns["kubeconfig"], columns["context"]) != (cluster.kubeconfig, cluster.context):
            columns |= {"fence": cluster.fence + 1, "mirror_ready": False, "sync_holder": ""}
        if columns["mode"] == Cluster.Mode.OBSERVE:
            columns["paused"] = False
        change_settings(cluster, **columns)
        if (after := _described(cluster)) != before:
            audit(None, cluster, "edit", "Cluster", cluster.name, before, after)


def remove_cluster(cluster: Cluster) -> None:
    """Forgets all but its audit log. Nothing in a real cluster is touched."""
    with mirror.locked(cluster):
        end_roles(cluster, None, AuditEntry.Source.COMMAND_LINE)
        audit(None, cluster, "delete", "Cluster", cluster.name, _described(cluster), None)
        cluster.audit.update(cluster=None)
        cluster.delete()


def _connected(settings: Settings, known: Cluster | None = None) -> Settings:
    """With the context settled. Credentials that are new are tried first."""
    kubeconfig, context = settings.get("kubeconfig", known.kubeconfig if known else ""), settings.get("context")
    if context and not kubeconfig:
        raise ValidationError("A context needs a kubeconfig.")
    if known and known.kubeconfig == kubeconfig:
        context = context or known.context
    context = check_credentials(kubeconfig, context, (known.kubeconfig, known.context) if known else None)
    return {**settings, "kubeconfig": kubeconfig, "context": context}


def _columns(cluster: Cluster, settings: Settings) -> dict[str, Any]:
    policy = cluster.stored_policy | {field: value for field, value in settings.items() if field not in _OWN}
    own = {field: settings.get(field, getattr(cluster, field)) for field in _OWN}
    return own | {"stored_policy": msgspec.to_builtins(msgspec.convert(policy, SchedulerSettings))}


def _described(cluster: Cluster) -> dict[str, Any]:
    return {field: getattr(cluster, field) for field in _OWN} | msgspec.structs.asdict(cluster.policy)
