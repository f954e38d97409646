"""Ties the objects of one input together, where a file leaves out what a cluster's controllers would have written."""

import re
from collections import defaultdict

from msgspec.structs import replace

from scheduler_core.model.objects import AnyObject, Job, Owner, Pod, PodGroup

_RAY_SUFFIX = re.compile(r"(-raycluster)?-[bcdfghjklmnpqrstvwxz2456789]{5}$")  # What KubeRay adds to a RayJob's name.


def with_owners(objects: list[AnyObject]) -> list[AnyObject]:
    if len(objects) < 2:
        return objects
    # Most objects are pods. The others show whether those need looking at.
    others = [item for item in objects if type(item) is not Pod]
    objects = _with_volcano_jobs(objects, others)
    if any(map(_lacks_its_owner, others)):
        objects = _with_automatic_groups(objects)
    return _with_other_owners(objects) if Owner in map(type, others) else objects


def _with_volcano_jobs(objects: list[AnyObject], others: list[AnyObject]) -> list[AnyObject]:
    """Volcano's controller looks for a Job's group under `<job>-<uid>`, and else under the Job's own name."""
    jobs = [item for item in others if isinstance(item, Job)]
    job_names = {key: job.name for job in jobs for key in (job.key, f"{job.key}-{job.uid}")}
    owners = {
        (group.namespace, group.name): owner
        for group in others
        if isinstance(group, PodGroup) and (owner := group.owner_job or (not group.uid and job_names.get(group.key)))
    }
    return [item if item.uid else _owned(item, owners) for item in objects] if owners else objects


def _owned(item: AnyObject, owners: dict[tuple[str, str], str]) -> AnyObject:
    if isinstance(item, PodGroup) and (job := owners.get((item.namespace, item.name))):
        return replace(item, owner_job=job)
    if isinstance(item, Pod) and not item.owner_job and (job := owners.get((item.namespace, item.group))):
        task = item.name.removeprefix(f"{job}-").rpartition("-")[0]
        return replace(item, owner_job=job, task=item.task or task)
    return item


def _with_automatic_groups(objects: list[AnyObject]) -> list[AnyObject]:
    pods = (item for item in objects if isinstance(item, Pod))
    owners = {f"{pod.namespace}/{pod.own_or_owner.automatic_group}": pod.own_or_owner for pod in pods}
    return [
        replace(item, ownership=owners[item.key], min_resources={}, min_quota={})
        if _lacks_its_owner(item) and item.key in owners
        else item
        for item in objects
    ]


def _with_other_owners(objects: list[AnyObject]) -> list[AnyObject]:
    """An owner stands for no pods if the input has them under another, as a Deployment's are under its ReplicaSet."""
    groups: dict[str, str] = {}  # By an owner's key: the PodGroup that its pods are in.
    above: set[str] = set()
    ray_clusters = defaultdict(set)
    for item in objects:
        if isinstance(item, Pod | PodGroup | Owner) and (ownership := item.ownership):
            above.update(ref.key(item.namespace) for ref in ownership.owners[:-1])
            if ownership.kind == "RayCluster":
                ray_clusters[item.namespace].add(ownership.job)
            group = item.group if isinstance(item, Pod) else item.name if isinstance(item, PodGroup) else ""
            if group not in ("", ownership.automatic_group):
                groups[ownership.controller.key(item.namespace)] = group

    def tied(owner: Owner) -> Owner:
        names = ray_clusters[owner.namespace] if owner.owner_kind == "RayJob" else ()
        if owner.key in above or owner.name in (_RAY_SUFFIX.sub("", name) for name in names):
            return replace(owner, tasks=())
        if group := groups.get(owner.key):
            return replace(
                owner, tasks=tuple(replace(t, template=replace(t.template, group=group)) for t in owner.tasks)
            )
        return owner

    return [tied(item) if isinstance(item, Owner) else item for item in objects]


def _lacks_its_owner(item: AnyObject) -> bool:
    return isinstance(item, PodGroup) and item.name.startswith("podgroup-") and not item.ownership
