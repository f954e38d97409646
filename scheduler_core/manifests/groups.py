"""Reads Volcano's PodGroups."""

from scheduler_core.manifests import fields, values, wire_volcano
from scheduler_core.manifests.pods import VOLCANO_JOBS, preemptable
from scheduler_core.manifests.problems import Notes
from scheduler_core.model.objects import DEFAULT_QUEUE, PodGroup

JOB_ANNOTATIONS = (*fields.TIMINGS, fields.PODS_READY_TIMEOUT, fields.REQUEUE_LIMIT)
SUSPENDED = "apportion/suspended"
_PHASES = ("Pending", "Inqueue", "Running", "Unknown", "Completed")
_QUOTA_KEYS = ("requests.", "limits.", "count/")


def pod_group(given: wire_volcano.PodGroup, notes: Notes) -> PodGroup:
    metadata, spec = given.metadata, given.spec
    annotations = fields.Annotations(metadata, (*JOB_ANNOTATIONS, SUSPENDED), notes)
    wanted = {
        key: value for key, value in spec.min_resources.items() if key != "pods" and not key.startswith(_QUOTA_KEYS)
    }
    return PodGroup(
        **fields.identity(metadata, namespaced=True),
        queue=fields.reference(spec.queue, "spec.queue", notes) or DEFAULT_QUEUE,
        min_member=spec.min_member,
        min_task_member={
            task: fields.admitted(values.parse_count, count, "spec.minTaskMember", notes) or 0
            for task, count in spec.min_task_member.items()
        },
        min_resources=fields.without_zeros(fields.amounts(wanted, "spec.minResources", notes)),
        priority_class=spec.priority_class_name,
        owner_job=fields.owner(metadata, "Job", VOLCANO_JOBS, notes),
        owner_pod=fields.owner(metadata, "Pod", "", notes),
        unsupported=hard_topology(spec.network_topology, "spec", notes)
        + (("subGroupPolicy",) if spec.sub_group_policy else ()),
        preemptable=preemptable(metadata, "", notes),
        suspended=annotations.get(SUSPENDED, values.parse_flag) or False,
        run_time=annotations.get(fields.RUN_TIME, values.parse_duration),
        actual_run_time=annotations.get(fields.ACTUAL_RUN_TIME, values.parse_duration),
        checkpoint_every=annotations.get(fields.CHECKPOINT_EVERY, values.parse_duration),
        pods_ready_timeout=annotations.grace(fields.PODS_READY_TIMEOUT),
        requeue_limit=annotations.get(fields.REQUEUE_LIMIT, values.parse_count),
        phase=fields.choice(given.status.phase or "Pending", _PHASES, "status.phase", notes),
    )


def hard_topology(given: wire_volcano.NetworkTopology | None, path: str, notes: Notes) -> tuple[str, ...]:
    """The name of the rule, if it is one that the engine would have to judge and cannot."""
    mode = given and fields.choice(given.mode, ("hard", "soft"), f"{path}.networkTopology.mode", notes)
    return ("networkTopology",) if mode not in (None, "soft") else ()
