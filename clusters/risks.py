"""What a running job has to fear from evictions, and what spares it, as pages and the API say it."""

from typing import NamedTuple

from clusters import mirror
from clusters.models import JobRow
from scheduler_core.manifests.values import format_duration
from scheduler_core.model.amounts import say_duration
from scheduler_core.model.objects import Queue
from scheduler_core.model.reasons import LAST_MOMENT
from scheduler_core.queues.tree import Tree


class Option(NamedTuple):
    setting: str
    effect: str


class Risk(NamedTuple):
    at: int
    for_job: str
    run_time_lost: int  # By then, at most.
    options: list[Option]


class Shelter(NamedTuple):
    until: int
    cause: str
    message: str


def risk_of(job: JobRow) -> Risk | None:
    if job.at_risk_at is None:
        return None
    run = 0 if job.run_began is None else max(job.at_risk_at - job.run_began, 0)
    lost = run if job.checkpoint_every is None else min(run, job.checkpoint_every)
    return Risk(job.at_risk_at, job.at_risk_for, lost, _options(job, run))


def _options(job: JobRow, run: int) -> list[Option]:
    checkpoints = (
        f"If it saves checkpoints, declare how often: it then loses at most that much, and not {say_duration(run)}."
        if job.checkpoint_every is None
        else f"It saves every {say_duration(job.checkpoint_every)}. With a shorter interval it would lose less."
    )
    return [
        Option(
            "apportion/checkpoint-every",
            f"{checkpoints} That is no protection: the cheapest victims go first, so it may be evicted sooner.",
        ),
        Option(
            "apportion/min-run-time",
            f"On queue {job.queue}, more than {format_duration(run)} puts this off, as no job there is then evicted "
            f"until it has run for so long. Another job may go in its place.",
        ),
        Option(
            'volcano.sh/preemptable: "false"',
            f"On its pods or its PodGroup, this rules the eviction out. {job.at_risk_for} then evicts another job, "
            "or waits.",
        ),
    ]


def shelter_of(job: JobRow) -> Shelter | None:
    """What spares it for longest, if that has not run out."""
    if job.run_began is None:
        return None
    branch = Tree(mirror.read_kind(job.cluster, Queue)[Queue], in_use=[job.queue]).named.get(job.queue)
    least = (branch and branch.setting("min_run_time")) or 0
    if job.run_began + max(least, job.respite) <= job.cluster.now or not (least or job.respite):
        return None
    if least >= job.respite:
        cause, message = "min_run_time", f"Jobs of its queue are not evicted in their first {say_duration(least)}."
    else:
        cause = "respite"
        message = (
            f"It was evicted before, or started on its turn, so it is not reclaimed or moved in the first "
            f"{say_duration(job.respite)} of a run. A higher priority in its queue, or a job within its floor or "
            "guarantee, may still evict it."
        )
        if job.pods.get("Running", 0) > job.min_member:
            message += " Its pods above the gang's minimum are not spared."
    return Shelter(min(job.run_began + max(least, job.respite), LAST_MOMENT), cause, message)
