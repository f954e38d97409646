"""Previews, remedies and explanations, as pages and the API ask for them. Nothing here changes a cluster."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
import yaml
from django.core.exceptions import ValidationError
from django.db.models import Max

from clusters import mirror
from clusters.access import Actor
from clusters.backends import backend_of, queue_manifest
from clusters.errors import CostRose, NotFound, Unreachable
from clusters.models import AuditEntry, Cluster, JobRow, Question, QueueRow
from clusters.models.cluster import etag_of
from clusters.models.results import queue_etag
from clusters.questions import asking
from clusters.questions.kinds import ADVICE, PREVIEW, Proposal
from clusters.services.editing import busy_queues, rules_mark
from clusters.services.manifests import read_manifest
from clusters.services.queues import naming_the_queue
from scheduler_core.manifests import Loaded, node_pools
from scheduler_core.model.objects import AMOUNT_FIELDS, Queue
from scheduler_core.model.plan import PoolFigures
from scheduler_core.model.reasons import say_names
from scheduler_core.queues import edits as queue_edits
from scheduler_core.queues.tree import queue_specs
from scheduler_core.whatif.explanation import Level, explain, summed
from scheduler_core.whatif.preview import gitops_warning
from scheduler_core.whatif.remedies import Advice

MOST_QUEUES = 100
MOST_MANIFEST_BYTES = 2**20

Edits = Mapping[str, Mapping[str, object]]


def propose(cluster: Cluster, edits: Edits, manifest: bytes | str | None = None, new: Collection[str] = ()) -> Proposal:
    """Refuses what an edit would be refused for, apart from rights. The queues named in `new` are to be created."""
    if len(edits) > MOST_QUEUES:
        raise ValidationError({"queues": f"One preview may edit at most {MOST_QUEUES} queues."})
    if manifest is not None and len(manifest) > MOST_MANIFEST_BYTES:
        raise ValidationError({"manifest": "A preview takes a manifest of at most 1 MiB."})
    objects, warnings = Loaded([], []) if manifest is None else read_manifest(manifest)
    queues = mirror.read_kind(cluster, Queue)[Queue]
    with naming_the_queue():
        altered = queue_edits.change_queues(queues, busy_queues(cluster), edits, new)
    specs = {name: Queue(name=name) for name in edits} | queue_specs(queues)
    altered = [backend_of(cluster).as_saved(specs[queue.name], queue) for queue in altered]
    return Proposal(
        edits={name: dict(changes) for name, changes in edits.items()},
        etags={name: queue_etag(specs[name]) for name in edits},
        queues=altered,
        objects=objects,
        warnings=[gitops_warning(queue) for queue in altered if queue.managed_by] + warnings,
    )


def preview(cluster: Cluster, proposal: Proposal, *, actor: Actor, subject: str = "") -> Question:
    """Waits for the answer, but gives the question still pending if that takes over 10 s."""
    return asking.wait_for(asking.ask(cluster, PREVIEW, proposal, actor=actor, subject=subject))


def require_no_other_evictions(cluster: Cluster, earlier: Question, *, actor: Actor) -> None:
    """Previews the same edits again. They may evict only what the earlier preview named, now or later."""
    shown = PREVIEW.answer_of(earlier)
    found = PREVIEW.answer_of(preview(cluster, propose(cluster, PREVIEW.body_of(earlier).edits), actor=actor))
    if found is None:
        raise Unreachable("The edits could not be previewed again, so nothing was done.")
    agreed = shown or msgspec.structs.replace(found, evictions=[], deferred=[])
    if others := sorted({item.pod for item in found.evictions} - {item.pod for item in agreed.evictions}):
        raise CostRose(f"The edits would now also evict {say_names(others)}.")
    if others := sorted(set(found.later_victims) - set(agreed.later_victims)):
        raise CostRose(f"The edits would now also evict {say_names(others)} later.")


def find_preview(cluster: Cluster, question_id: object, *, actor: Actor) -> Question:
    """Only its asker may read a preview, since it may hold a job that was never submitted."""
    question = cluster.questions.filter(pk=str(question_id), kind=PREVIEW.name, asker=actor.pk).first()
    if question is None:
        raise NotFound("You have no such preview. Previews are kept for an hour.")
    return asking.wait_for(question, patience=0)


def as_yaml(queues: Collection[Queue]) -> str:
    """Whole manifests in the form that Volcano accepts, for a Git repository or `kubectl apply`."""
    documents = []
    for queue in queues:
        manifest = queue_manifest(queue)
        if queue.state != "Open":
            manifest["status"] = {"state": "Closed"}
        documents.append(msgspec.json.decode(msgspec.json.encode(manifest)))  # YAML has no tuples.
    return yaml.safe_dump_all(documents, sort_keys=False)


def reversal(entry: AuditEntry) -> dict[str, Any]:
    """The changes that would undo an audited edit of a queue, and leave its other fields alone. Else empty."""
    if (entry.kind, entry.action) != ("Queue", "edit") or not entry.before or not entry.after:
        return {}
    changes: dict[str, Any] = {}
    for field in queue_edits.FIELDS:
        before, after = entry.before.get(field), entry.after.get(field)
        if field in AMOUNT_FIELDS:
            before, after = before or {}, after or {}
            changes |= {f"{field}.{r}": before.get(r) for r in before | after if before.get(r) != after.get(r)}
        elif field == "node_pools":
            before, after = (node_pools.by_path(side or {}) for side in (before, after))
            changes |= {path: before.get(path) for path in before | after if before.get(path) != after.get(path)}
        elif before != after:
            changes[field] = "Closed" if field == "state" and before != "Open" else before
    return changes


def of_deleted_queues(cluster: Cluster, entries: Collection[AuditEntry]) -> set[int]:
    """The ids of those entries whose queue has been deleted since. A queue that has the name now is another."""
    entries = [entry for entry in entries if entry.kind == "Queue"]
    deletions = cluster.audit.filter(kind="Queue", action="delete", target__in={entry.target for entry in entries})
    last = dict(deletions.order_by().values_list("target").annotate(Max("pk")))
    return {entry.pk for entry in entries if entry.pk < last.get(entry.target, 0)}


class Standing(NamedTuple):
    advice: Advice | None  # None until it is ready.
    working: bool
    failure: str = ""


def advice_for(job: JobRow, *, actor: Actor) -> Standing:
    """What would start the job. The first look starts the work, and later ones keep it up to date."""
    cluster = job.cluster
    if not job.reason:
        return Standing(Advice(), working=False)
    subject = etag_of((job.key, job.uid, job.reason, job.commands.get("resume"), rules_mark(cluster)))
    last, working = asking.standing_answer(cluster, ADVICE, job.key, actor=actor, subject=subject)
    return Standing(ADVICE.answer_of(last), working, last.cause if last else "")


def explanation(queue: QueueRow, resources: Collection[str], node_pool: str = "") -> dict[str, list[Level]]:
    """By resource. It repeats the division on the stored demands, which schedules nothing. Empty outside the tree."""
    cluster = queue.cluster
    rows = cluster.queues.exclude(state=QueueRow.INVALID).values_list("name", "stored_spec", "demand", "node_pools")
    specs = {name: msgspec.convert(spec, Queue) for name, spec, *_ in rows}

    def explained(pool: str) -> dict[str, list[Level]]:
        own = {name: msgspec.convert(pools[pool], PoolFigures) for name, *_, pools in rows if pool in pools}
        queues = specs | {name: figures.as_spec(specs[name]) for name, figures in own.items()}
        demands = {name: own[name].demand if name in own else {} if pool else demand for name, _, demand, _ in rows}
        whole, found = cluster.pool_in(pool), {}
        for resource in resources:
            demand = {name: amounts.get(resource, 0) for name, amounts in demands.items()}
            if levels := explain(queues, demand, resource, whole.get(resource, 0), queue.name):
                found[resource] = levels
        return found

    if node_pool or not cluster.node_pools:
        return explained(node_pool)
    by_pool = {pool: explained(pool) for pool in cluster.node_pools}
    known = next(iter(by_pool.values()))
    return {resource: summed({pool: found[resource] for pool, found in by_pool.items()}) for resource in known}
