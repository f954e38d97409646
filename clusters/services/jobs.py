from typing import cast, get_args

from django.core.exceptions import ValidationError

from clusters.access import Access, Actor
from clusters.audit import audit
from clusters.backends import backend_of
from clusters.errors import CostRose, NotFound, require_current
from clusters.models import Cluster, JobRow
from clusters.services.editing import editing
from scheduler_core.sandbox import Action
from scheduler_core.sandbox.lifecycle import commands, costs_more


def command_job(
    cluster: Cluster, key: str, command: str, *, actor: Actor, etag: str | None = None, cost: str | None = None
) -> None:
    """`command` must be one of those that the job takes now, in `JobRow.commands`.

    `cost` is the warning that the actor agreed to. If the command would now cost more, it raises `CostRose`.
    """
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
        if cost is not None and (workload := editor.workload(key)):
            # A real cluster's rows know of binds that its mirror does not show yet.
            now = commands(workload, starting=job.state == JobRow.State.RUNNING).get(cast(Action, command))
            if now and costs_more(now := job_warning(cluster, now), cost):
                raise CostRose(now)
        editor.command(key, cast(Action, command))
        audit(actor, cluster, command, job.kind, key, _audited(job), _audited(cluster.jobs.filter(key=key).first()))


def delete_job(cluster: Cluster, key: str, *, actor: Actor, etag: str | None = None, cost: str | None = None) -> None:
    command_job(cluster, key, "delete", actor=actor, etag=etag, cost=cost)


def job_warning(cluster: Cluster, cost: str) -> str:
    """A command's cost as it is put to the user. A sandbox does not move on unseen, but a real cluster does."""
    if backend_of(cluster).MIRROR_LAGS and cluster.stale:
        return f"{cost} What is known of this cluster is out of date, so it may cost more than that."
    return cost


def _audited(job: JobRow | None) -> dict[str, str] | None:
    return {"queue": job.queue, "phase": job.phase} if job else None
