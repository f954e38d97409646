"""Reads pods, and the pod templates of Jobs."""

from msgspec.structs import replace

from scheduler_core.manifests import fields, rules, values, wire
from scheduler_core.manifests.problems import Notes
from scheduler_core.manifests.requests import as_resized
from scheduler_core.objects import Pod, PodPhase, Script

VOLCANO_JOBS = "batch.volcano.sh"
PREEMPTABLE = "volcano.sh/preemptable"
COOLDOWN = "volcano.sh/cooldown-time"
PREEMPTION_POLICIES = ("PreemptLowerPriority", "Never")
_TASK = "volcano.sh/task-spec"
_EXIT_CODE = "apportion/exit-code"
_READY_AFTER = "apportion/ready-after"
_PHASES = {phase.value: phase for phase in PodPhase}


def pod(given: wire.Pod, notes: Notes) -> Pod:
    metadata, spec, status = given.metadata, as_resized(given.spec, given.status), given.status
    identity = fields.identity(metadata, namespaced=True)
    # Kubernetes names the claim of a generic ephemeral volume after its pod.
    claims = tuple(f"{metadata.name}-{volume.name}" for volume in spec.volumes if volume.ephemeral)
    base = template(metadata, spec, claims, "", notes)
    if (base.group or base.queue) and not (spec.scheduler_name or spec.node_name):
        notes.warn(
            "spec.schedulerName", "it is missing, so this pod is left to the default scheduler. Set it to volcano."
        )
    phase = _PHASES.get(fields.choice(status.phase or "Pending", _PHASES, "status.phase", notes), PodPhase.UNKNOWN)
    met = {condition.type: condition for condition in status.conditions if condition.status.lower() == "true"}
    ends = [item.state.terminated for item in status.container_statuses]
    finished = phase in (PodPhase.SUCCEEDED, PodPhase.FAILED)
    end_times = (fields.moment(end.finished_at, "status.containerStatuses") or 0 for end in ends if end)
    return replace(
        base,
        **identity,
        owner_job=fields.owner(metadata, "Job", VOLCANO_JOBS, notes),
        owner_pod=fields.owner(metadata, "Pod", "", notes),
        # A group's expected run time says more than a pod's deadline.
        run_time=spec.active_deadline_seconds if base.run_time is None and not base.group else base.run_time,
        node=fields.reference(spec.node_name, "spec.nodeName", notes),
        nominated_node=fields.reference(status.nominated_node_name, "status.nominatedNodeName", notes),
        phase=phase,
        ready="Ready" in met,
        terminating=bool(metadata.deletion_timestamp),
        gone_by=fields.moment(metadata.deletion_timestamp, "metadata.deletionTimestamp"),
        bound_at=_bound_at(status, met.get("PodScheduled"), identity["created"]) if spec.node_name else None,
        finished_at=(max(end_times, default=0) or None) if finished else None,
        exit_code=ends[0].exit_code if finished and ends and ends[0] else None,
        restarts=sum(item.restart_count for item in status.container_statuses + status.init_container_statuses),
    )


def template(metadata: wire.Metadata, spec: wire.PodSpec, claims: tuple[str, ...], path: str, notes: Notes) -> Pod:
    """The part of a pod that its author writes. It has no name yet."""
    annotations = fields.Annotations(metadata, (fields.RUN_TIME, _EXIT_CODE, _READY_AFTER), notes, path)
    named = (volume.persistent_volume_claim.claim_name for volume in spec.volumes if volume.persistent_volume_claim)
    policy = fields.choice(spec.preemption_policy, PREEMPTION_POLICIES, f"{path}spec.preemptionPolicy", notes)
    never_ready = metadata.annotations.get(_READY_AFTER, "").strip().lower() == "never"
    return Pod(
        name="",
        labels=metadata.labels,
        shape=rules.shape(spec, (*named, *claims), f"{path}spec", notes),
        scheduler_name=spec.scheduler_name or "default-scheduler",
        group=annotations.reference("scheduling.k8s.io/group-name"),
        queue=annotations.reference("scheduling.volcano.sh/queue-name"),
        task=_setting(metadata, _TASK) or "",
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        preempts=policy != "Never",
        preemptable=_preemptable(metadata, path, notes),
        cooldown=fields.admitted(values.parse_duration, _setting(metadata, COOLDOWN), path + COOLDOWN, notes) or 0,
        restart_policy=fields.choice(
            spec.restart_policy or "Always", ("Always", "OnFailure", "Never"), f"{path}spec.restartPolicy", notes
        ),
        run_time=annotations.get(fields.RUN_TIME, values.parse_duration),
        script=Script(
            exit_code=annotations.get(_EXIT_CODE, _exit_code) or 0,
            ready_after=None if never_ready else annotations.get(_READY_AFTER, values.parse_duration) or 0,
        ),
    )


def _exit_code(text: str) -> int:
    return values.parse_count(text, most=255)


def _setting(metadata: wire.Metadata, key: str) -> str | None:
    return metadata.annotations.get(key, metadata.labels.get(key))


def _preemptable(metadata: wire.Metadata, path: str, notes: Notes) -> bool:
    setting = _setting(metadata, PREEMPTABLE)
    try:
        return setting is None or values.parse_flag(setting)
    except ValueError as error:
        notes.warn(path + PREEMPTABLE, f"{error} It counts as false, as in Volcano.")
        return False


def _bound_at(status: wire.PodStatus, scheduled: wire.Condition | None, created: int | None) -> int | None:
    if scheduled and scheduled.last_transition_time:
        return fields.moment(scheduled.last_transition_time, "status.conditions")
    return fields.moment(status.start_time, "status.startTime") if status.start_time else created
