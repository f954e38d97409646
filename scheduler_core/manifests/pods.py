"""Reads pods, and the pod templates of Jobs."""

from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from scheduler_core.manifests import fields, ownership, rules, topology, unhonoured, values, wire
from scheduler_core.manifests.documents import TOO_DEEP
from scheduler_core.manifests.ownership import VOLCANO_JOBS
from scheduler_core.manifests.problems import FieldError, Note, Notes
from scheduler_core.manifests.requests import as_resized
from scheduler_core.model.objects import FINISHED, Ownership, Pod, PodPhase, Script

PREEMPTABLE = "volcano.sh/preemptable"
COOLDOWN = "volcano.sh/cooldown-time"
PREEMPTION_POLICIES = ("PreemptLowerPriority", "Never")
_TASK = "volcano.sh/task-spec"
_EXIT_CODE = "apportion/exit-code"
_READY_AFTER = "apportion/ready-after"
_GROUP = "scheduling.k8s.io/group-name"
QUEUE = "scheduling.volcano.sh/queue-name"
# All that a template reads but its group: settings, which may be labels too, and annotations.
_SETTINGS = frozenset((_TASK, PREEMPTABLE, COOLDOWN))
_READ = _SETTINGS | {
    QUEUE,
    _EXIT_CODE,
    _READY_AFTER,
    *fields.TIMINGS,
    *unhonoured.ON_PODS,
    *topology.ANNOTATIONS,
}
_REPLICATORS = {"ReplicaSet": "apps", "StatefulSet": "apps", "ReplicationController": "", "Job": "batch"}  # By group.
_encode = msgspec.json.Encoder().encode
_PHASES = {phase.value: phase for phase in PodPhase}


class _Owners(NamedTuple):
    ownership: Ownership | None = None
    job: str = ""
    pod: str = ""
    replicate: bool = False
    notes: tuple[Note, ...] = ()


_NO_OWNERS = _Owners()
_Pairs = tuple[tuple[str, str], ...]


def pod(given: wire.Pod, notes: Notes) -> Pod:
    """This runs for every pod of a cluster, so it spends no call on a field that is empty."""
    metadata, status = given.metadata, given.status
    spec = as_resized(given.spec, status)
    name, namespace = fields.name(metadata), fields.namespace(metadata.namespace)
    created, node = fields.moment(metadata.creation_timestamp, "metadata.creationTimestamp"), spec.node_name
    base, group = _common(metadata, spec, _volume_claims(spec, name), "", notes)
    if not (spec.scheduler_name or node) and (group or base.queue):
        notes.warn(
            "spec.schedulerName", "it is missing, so this pod is left to the default scheduler. Set it to volcano."
        )
    if (phase := _PHASES.get(status.phase or "Pending")) is None:
        fields.choice(status.phase, _PHASES, "status.phase", notes)
    (ready, bound_at), restarts = _progress(status, node, created), 0
    for container in (containers := status.container_statuses + status.init_container_statuses):
        restarts += container.restart_count
    owners = _NO_OWNERS
    if metadata.owner_references:
        owners = _owners(metadata.owner_references, *map(metadata.labels.get, ownership.LABELS))
        notes += owners.notes
    if group.startswith("podgroup-") and group == ownership.automatic_group(metadata, owners.ownership):
        group = ""
    # Python passes up to 15 keywords without building a dict, so these are the fields that most pods have.
    result = replace(
        base,
        name=name,
        namespace=namespace,
        uid=metadata.uid,
        resource_version=metadata.resource_version,
        created=created,
        labels=metadata.labels,
        group=group,
        owner_job=owners.job,
        ownership=owners.ownership,
        replicated=owners.replicate,
        node=node and fields.reference(node, "spec.nodeName", notes),
        phase=phase or PodPhase.UNKNOWN,
        ready=ready,
        bound_at=bound_at,
        restarts=restarts,
    )
    if owners.pod:
        result = replace(result, owner_pod=owners.pod)
    if node and fields.BOUND_IN in metadata.annotations:
        result = replace(result, bound_in=_bound_in(metadata, notes))
    # A group's expected run time says more than a pod's deadline.
    if spec.active_deadline_seconds is not None and base.run_time is None and not group:
        result = replace(result, run_time=spec.active_deadline_seconds)
    if nominee := status.nominated_node_name:
        result = replace(result, nominated_node=fields.reference(nominee, "status.nominatedNodeName", notes))
    if deleted := metadata.deletion_timestamp:
        result = replace(result, terminating=True, gone_by=fields.moment(deleted, "metadata.deletionTimestamp"))
    if made := status.resource_claim_statuses:
        result = replace(result, claim_names={item.name: item.resource_claim_name for item in made})
    return _with_outcome(result, status) if containers and phase in FINISHED else result


def _progress(status: wire.PodStatus, node: str, created: int | None) -> tuple[bool, int | None]:
    """Whether the pod is ready, and when it was bound."""
    ready, bound_at = False, None
    for condition in status.conditions:
        if condition.type == "Ready":
            ready = ready or condition.status.lower() == "true"
        elif condition.type == "PodScheduled" and node and condition.status.lower() == "true":
            bound_at = fields.moment(condition.last_transition_time, "status.conditions")
    if node and bound_at is None:
        bound_at = fields.moment(status.start_time, "status.startTime") if status.start_time else created
    return ready, bound_at


@lru_cache(maxsize=1024)
def _owners(references: tuple[wire.Owner, ...], *labels: str | None) -> _Owners:
    """`labels` are the values of `ownership.LABELS`."""
    present = {key: value for key, value in zip(ownership.LABELS, labels, strict=True) if value is not None}
    metadata, notes = wire.Metadata(owner_references=references, labels=present), Notes()
    return _Owners(
        ownership.of(metadata, notes),
        fields.owner(metadata, "Job", VOLCANO_JOBS, notes),
        fields.owner(metadata, "Pod", "", notes),
        any(map(_replicates, references)),
        tuple(notes),
    )


def _bound_in(metadata: wire.Metadata, notes: Notes) -> str:
    return fields.reference(metadata.annotations[fields.BOUND_IN], f"metadata.annotations[{fields.BOUND_IN}]", notes)


def _replicates(owner: wire.Owner) -> bool:
    group = _REPLICATORS.get(owner.kind)
    return (
        fields.api_group(owner.api_version) == group if owner.api_version else owner.kind != "Job" and group is not None
    )


def _with_outcome(finished: Pod, status: wire.PodStatus) -> Pod:
    ends = [item.state.terminated for item in status.container_statuses]
    times = (fields.moment(end.finished_at, "status.containerStatuses") or 0 for end in ends if end)
    exit_code = ends[0].exit_code if ends and ends[0] else None
    return replace(finished, finished_at=max(times, default=0) or None, exit_code=exit_code)


def template(metadata: wire.Metadata, spec: wire.PodSpec, claims: tuple[str, ...], path: str, notes: Notes) -> Pod:
    """The part of a pod that its author writes. It has no name yet."""
    base, group = _common(metadata, spec, _volume_claims(spec, "") + claims, path, notes)
    return replace(base, labels=metadata.labels, group=group)


def _volume_claims(spec: wire.PodSpec, pod_name: str) -> tuple[str, ...]:
    named: tuple[str, ...] = ()
    own: tuple[str, ...] = ()
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            named += (volume.persistent_volume_claim.claim_name,)
        if volume.ephemeral and pod_name:  # Kubernetes names its claim after the pod.
            own += (f"{pod_name}-{volume.name}",)
    return named + own


def _common(
    metadata: wire.Metadata, spec: wire.PodSpec, claims: tuple[str, ...], path: str, notes: Notes
) -> tuple[Pod, str]:
    """Gives a pod with no labels or group, which many jobs share and so is worked out once; and this one's group."""
    labels: _Pairs = ()
    if not _SETTINGS.isdisjoint(metadata.labels):
        labels = tuple([pair for pair in metadata.labels.items() if pair[0] in _SETTINGS])
    annotations, group = [], metadata.annotations.get(_GROUP, "")
    for pair in metadata.annotations.items():
        if pair[0] in _READ or pair[0].startswith("apportion"):
            annotations.append(pair)
    try:
        group = group and values.parse_common_name(group)
    except ValueError:
        annotations.append((_GROUP, group))  # To be refused in its turn.
        group = fields.INVALID_NAME
    try:
        written = _encode(replace(spec, node_name="", volumes=()))
        result, found = _remembered(labels, tuple(annotations), written, claims, path)
    except RecursionError:
        raise FieldError(f"{path}spec", TOO_DEEP) from None
    notes += found
    return result, group


@lru_cache(maxsize=1024)
def _remembered(
    labels: _Pairs, annotations: _Pairs, spec: bytes, claims: tuple[str, ...], path: str
) -> tuple[Pod, Notes]:
    metadata, notes = wire.Metadata(labels=dict(labels), annotations=dict(annotations)), Notes()
    return _template(metadata, spec, claims, path, notes), notes


def _template(metadata: wire.Metadata, encoded: bytes, claims: tuple[str, ...], path: str, notes: Notes) -> Pod:
    spec = msgspec.json.decode(encoded, type=wire.PodSpec)
    annotations = fields.Annotations(
        metadata, (*fields.TIMINGS, _EXIT_CODE, _READY_AFTER, *topology.OWN_ANNOTATIONS), notes, path
    )
    policy = fields.choice(spec.preemption_policy, PREEMPTION_POLICIES, f"{path}spec.preemptionPolicy", notes)
    never_ready = metadata.annotations.get(_READY_AFTER, "").strip().lower() == "never"
    cooldown = fields.admitted(values.parse_duration, _setting(metadata, COOLDOWN), path + COOLDOWN, notes)
    # A cooldown that cannot be read may be of any length.
    cools_for_ever = cooldown is None and _setting(metadata, COOLDOWN) is not None
    shape = rules.shape(encoded, claims, f"{path}spec", notes)
    if hard := unhonoured.in_pod_annotations(metadata, path, notes):
        shape = rules.interned(replace(shape, unsupported=shape.unsupported + hard))
    return Pod(
        name="",
        shape=shape,
        awaits_queue=any(gate.name == rules.ALLOCATION_GATE for gate in spec.scheduling_gates),
        scheduler_name=spec.scheduler_name or "default-scheduler",
        group=annotations.reference(_GROUP),  # Only one with an invalid name gets here.
        queue=annotations.reference(QUEUE),
        task=_setting(metadata, _TASK) or "",
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        preempts=policy != "Never",
        preemptable=preemptable(metadata, path, notes) and not cools_for_ever,
        cooldown=cooldown or 0,
        restart_policy=fields.choice(
            spec.restart_policy or "Never", ("Always", "OnFailure", "Never"), f"{path}spec.restartPolicy", notes
        ),
        run_time=annotations.get(fields.RUN_TIME, values.parse_duration),
        checkpoint_every=annotations.get(fields.CHECKPOINT_EVERY, values.parse_duration),
        topology=topology.in_annotations(annotations),
        script=Script(
            exit_code=annotations.get(_EXIT_CODE, _exit_code) or 0,
            ready_after=None if never_ready else annotations.get(_READY_AFTER, values.parse_duration) or 0,
            actual_run_time=annotations.get(fields.ACTUAL_RUN_TIME, values.parse_duration),
        ),
    )


def _exit_code(text: str) -> int:
    return values.parse_count(text, most=255)


def _setting(metadata: wire.Metadata, key: str) -> str | None:
    return metadata.annotations.get(key, metadata.labels.get(key))


def preemptable(metadata: wire.Metadata, path: str, notes: Notes) -> bool:
    setting = _setting(metadata, PREEMPTABLE)
    try:
        return setting is None or values.parse_flag(setting)
    except ValueError as error:
        notes.warn(path + PREEMPTABLE, f"{error} It counts as false, as in Volcano.")
        return False
