from typing import cast, get_args

from django.core.exceptions import ValidationError

from clusters.access import Access, Actor
from clusters.audit import audit
from clusters.errors import NotFound, require_current
from clusters.models import Cluster, JobRow
from clusters.services.editing import editing
from scheduler_core.sandbox import Action


def command_job(cluster: Cluster, key: str, command: str, *, actor: Actor, etag: str | None = None) -> None:
    """`command` must be one of those that the job takes now, in `JobRow.commands`."""
    access = Access(actor, cluster)
    access.require_writer()
    if command not in get_args(Action):
        raise ValidationError(f"The command must be one of {', '.join(get_args(Action))}.")
    with editing(cluster, [key.partition("/")[0]]) as editor:
        job = cluster.jobs.filter(key=key).first()
        if job is None:
            raise NotFound(f"There is no job {key}.")
        access.require_operator(job.queue)
        require_current(f"Job {key}", job.etag, etag)
        editor.command(key, cast(Action, command))
        audit(actor, cluster, command, job.kind, key, _audited(job), _audited(cluster.jobs.filter(key=key).first()))


def delete_job(cluster: Cluster, key: str, *, actor: Actor, etag: str | None = None) -> None:
    command_job(cluster, key, "delete", actor=actor, etag=etag)


def _audited(job: JobRow | None) -> dict[str, str] | None:
    return {"queue": job.queue, "phase": job.phase} if job else None
