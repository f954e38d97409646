"""Ties a Job's PodGroup and pods to it, where a file written by hand leaves out their `ownerReferences`."""

from msgspec.structs import replace

from scheduler_core.model.objects import AnyObject, Job, Pod, PodGroup


def with_owners(objects: list[AnyObject]) -> list[AnyObject]:
    """Volcano's controller looks for a Job's group under `<job>-<uid>`, and else under the Job's own name."""
    jobs = [item for item in objects if isinstance(item, Job)]
    job_names = {key: job.name for job in jobs for key in (job.key, f"{job.key}-{job.uid}")}
    owners = {
        (group.namespace, group.name): owner
        for group in objects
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
