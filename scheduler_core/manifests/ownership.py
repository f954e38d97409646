"""Finds what controls an object, and so which job its pods belong to where they name no PodGroup."""

from functools import lru_cache

from scheduler_core.manifests import fields, wire
from scheduler_core.manifests.problems import Notes
from scheduler_core.model.objects import BATCH_JOB, OwnerRef, Ownership

VOLCANO_JOBS = "batch.volcano.sh"
_JOB_SET = "jobset.sigs.k8s.io/jobset-name"
_WORKER_SET, _WORKER_GROUP = "leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"
_REVISION = "pod-template-hash"
LABELS = (_JOB_SET, _WORKER_SET, _WORKER_GROUP, _REVISION)  # All that are read.
_TAKEN = ("Job", "PodGroup", "Spark", BATCH_JOB)  # Kinds of job that mean something else already.


def of(metadata: wire.Metadata, notes: Notes) -> Ownership | None:
    """By its controlling owner. None for a Volcano Job's, which go by that Job."""
    for owner in metadata.owner_references:
        if fields.flag(owner.controller, "metadata.ownerReferences") and owner.kind:
            if owner.kind == "Job" and fields.api_group(owner.api_version) in ("", VOLCANO_JOBS):
                return None
            return under(owner, metadata.labels, notes)
    return None


def under(owner: wire.Owner, labels: wire.Labels, notes: Notes) -> Ownership:
    """That of a pod with this controller and these labels."""
    above = (labels.get(_JOB_SET, ""), labels.get(_WORKER_SET, ""), labels.get(_WORKER_GROUP, ""))
    name = fields.reference(owner.name, "metadata.ownerReferences", notes) or fields.INVALID_NAME
    return _ownership(OwnerRef(kind_of(owner), name, owner.api_version, owner.uid), *above, labels.get(_REVISION, ""))


def kind_of(owner: wire.Owner) -> str:
    return _kind(owner.api_version, owner.kind)


@lru_cache(maxsize=256)
def _kind(api_version: str, written: str) -> str:
    group = fields.api_group(api_version)
    if (group, written) == ("batch", "Job"):
        return BATCH_JOB
    # It becomes part of a job's key, and so of addresses.
    kind = "".join(filter(str.isalnum, written[:63].encode("ascii", "ignore").decode()))
    return f"Other{kind}" if not kind or kind in _TAKEN or (group and kind == "Pod") else kind


def automatic_group(metadata: wire.Metadata, ownership: Ownership | None) -> str:
    """For a pod. With no controller, it is named for the pod itself."""
    return ownership.automatic_group if ownership else f"podgroup-{metadata.uid}"


@lru_cache(maxsize=4096)
def _ownership(owner: OwnerRef, job_set: str, worker_set: str, index: str, revision: str) -> Ownership:
    if job_set and owner.kind == BATCH_JOB and owner.name.startswith(f"{job_set}-"):
        return Ownership("JobSet", job_set, (OwnerRef("JobSet", job_set, "jobset.x-k8s.io/v1alpha2"), owner))
    if worker_set and owner.kind == "StatefulSet" and owner.name in (worker_set, f"{worker_set}-{index}"):
        # One StatefulSet has the leaders of all its replicas, and each replica's workers have their own.
        above = OwnerRef("LeaderWorkerSet", worker_set, "leaderworkerset.x-k8s.io/v1")
        return Ownership(above.kind, f"{worker_set}-{index}" if index.isdecimal() else worker_set, (above, owner))
    if revision and owner.kind == "ReplicaSet" and (name := owner.name.removesuffix(f"-{revision}")) != owner.name:
        return Ownership("Deployment", owner.name, (OwnerRef("Deployment", name, "apps/v1"), owner))
    return Ownership(owner.kind, owner.name, (owner,))
