"""Builds result rows as dicts of columns. Values must read back from the database equal, as rows are compared."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from clusters.models import Cluster, JobRow, NodeRow, QueueRow
from scheduler_core.model.amounts import Amounts, total
from scheduler_core.model.leaders import SPARK_ROLE, leader_title
from scheduler_core.model.objects import FINAL_PHASES, Node, Pod, PodPhase, Queue
from scheduler_core.model.plan import InvalidQueue, Plan, QueueFigures, Tier, Waiting
from scheduler_core.model.reasons import LAST_MOMENT, ReclaimDeferred, underlying
from scheduler_core.sandbox import Action, commands, phase
from scheduler_core.sandbox.lifecycle import is_suspended
from scheduler_core.workloads.workload import Workload, requests_of

Row = dict[str, Any]
Rows = dict[str, Row]
Requests = tuple[tuple[str, int], ...]
Threat = tuple[int, str]  # When a job will be evicted, and for which other.
Tenant = tuple[str, Requests]  # A pod on a node, with its queue.

_FIGURES = [name for name in QueueFigures.__struct_fields__ if name not in ("spec", "parent", "node_pools")]
_figures = attrgetter(*_FIGURES)
_PHASES = {phase: phase.value for phase in PodPhase}  # An enum's `value` is slow to look up.
_stored_spec = lru_cache(maxsize=8192)(msgspec.json.decode)  # Cached, so rows compare by identity.


def spec_columns(spec: Queue) -> Row:
    return {"stored_spec": _stored_spec(msgspec.json.encode(spec)), "priority": spec.priority}


def invalid_queue_row(queue: InvalidQueue) -> Row:
    spec = queue.spec
    blank = QueueRow(parent=spec.parent, weight=spec.weight, state=QueueRow.INVALID)
    columns = {name: getattr(blank, name) for name in (*_FIGURES, "parent", "node_pools")}
    return columns | spec_columns(spec) | {"cause": queue.cause}


def queue_rows(plan: Plan, counts: Counter[tuple[str, str]]) -> Rows:
    """`counts` are of jobs, by queue and state."""
    rows: Rows = {
        queue.name: dict(zip(_FIGURES, _figures(queue), strict=True), parent=queue.parent or "", cause="")
        | spec_columns(queue.spec)
        | {"node_pools": queue.node_pools and msgspec.to_builtins(queue.node_pools)}
        for queue in plan.queues
    }
    rows |= {queue.spec.name: invalid_queue_row(queue) for queue in plan.invalid_queues}
    for state in (JobRow.State.RUNNING, JobRow.State.WAITING):
        column = f"{state}_jobs"
        for name, row in rows.items():
            row[column] = counts.get((name, state), 0)
        for queue in reversed(plan.queues):
            if queue.parent:
                rows[queue.parent][column] += rows[queue.name][column]
    return rows


def node_pools_of(plan: Plan) -> list[list[Any]]:
    root = plan.queues[0].node_pools
    return [[name, pool, root[name].allocated, root[name].demand] for name, pool in plan.node_pools.items()]


def job_row(
    cluster: Cluster, workload: Workload, waiting: Waiting | None, earlier: Row | None, started: int | None = None
) -> Row:
    """`earlier` is its stored row and `started` its Started event, which keep the start once its pods are gone."""
    job, group, memo, pods = workload.job, workload.group, workload.memo, workload.pods
    uid, leaders = workload.uid, workload.leaders
    leader = min(leaders, key=lambda pod: (not pod.live, pod.name), default=None)
    namespace, _, name = workload.key.partition("/")
    now_in = phase(workload)
    state = _state(workload, now_in)
    over = state == JobRow.State.FINISHED
    live = [pod for pod in pods if pod.live]
    running = [pod for pod in live if pod.node]
    oldest = min(running, key=lambda pod: (pod.bound_at or 0, pod.name), default=None)
    earlier = earlier if earlier and earlier["uid"] == uid else None
    starts = [started, first_start(workload), earlier["started"] if earlier else None]
    least = group.min_resources if group else {}
    return {
        "namespace": namespace,
        "name": name,
        "uid": uid,
        "user": workload.user,
        "kind": workload.kind,
        "owner_kind": _owner_kind(workload, leaders),
        "leader": leader.key if leader else "",
        "queue": workload.queue,
        "state": state,
        "phase": now_in,
        "priority": workload.priority,
        "min_member": workload.min_member,
        "commands": commands_in(cluster, workload),
        **waiting_columns(waiting),
        **risk_columns(None),
        "run_began": workload.run_began,
        "checkpoint_every": workload.checkpoint_every(oldest) if oldest else None,
        "respite": memo.respite if memo else 0,
        "scheduler_message": _scheduler_message(workload) if cluster.observed else "",
        "pods": dict(Counter(map(_pod_phase, pods))),
        "requests": _at_least(requests_of(live) if (live or least) and not over else _asked(workload, earlier), least),
        "allocated": requests_of(running),
        "submitted": workload.created or None,
        "started": min((at for at in starts if at is not None), default=None),
        "finished": finish_time(workload) if over else None,
        "run_time": (job and job.run_time)
        or workload.run_time
        or max((pod.run_time or 0 for pod in pods), default=0)
        or None,
        "retries": job.retry_count if job else 0,
        "max_retry": job.max_retry if job else None,
        "requeues": memo.requeues if memo else 0,
        "retry_at": memo.retry_at if memo else None,
    }


def _asked(workload: Workload, earlier: Row | None) -> Amounts:
    """What a job with no live pod asks for when it runs. Pods that are gone, as executors are, live on in its row."""
    tasks = [task for owner in (workload.job, *workload.controllers) if owner for task in owner.tasks]
    if tasks:
        return total(
            [(name, n * task.replicas) for name, n in task.template.shape.requests] for task in tasks if task.replicas
        )
    return _at_least(requests_of(workload.pods), earlier["requests"] if earlier else {})


def _owner_kind(workload: Workload, leaders: Iterable[Pod]) -> str:
    """What made it, also where that made a PodGroup too, as a training operator or KubeRay does."""
    sources = (workload, workload.group, *leaders, *workload.pods[:1])
    kinds = (source.ownership.kind for source in sources if source and source.ownership)
    return next((kind for kind in kinds if kind != "Pod"), "")


def waiting_columns(waiting: Waiting | None) -> Row:
    cause = waiting and underlying(waiting.reason)
    deferred = cause if isinstance(cause, ReclaimDeferred) else None
    return {
        "position": waiting.position if waiting else None,
        "reason": waiting.reason.code if waiting else "",
        "message": waiting.reason.message if waiting else "",
        "blocked": bool(waiting and waiting.reason.blocked),
        "node_pools": list(waiting.node_pools) if waiting else [],
        "deferred_until": min(deferred.at, LAST_MOMENT) if deferred else None,
        "victims": list(deferred.victims) if deferred else [],
    }


def threats(plan: Plan) -> dict[str, Threat]:
    """For each job at risk, the first reclaim that will evict it."""
    latest_first = sorted(plan.deferred, key=attrgetter("at", "job"), reverse=True)
    return {victim: (min(at, LAST_MOMENT), job) for job, at, victims in latest_first for victim in victims}


def risk_columns(threat: Threat | None) -> Row:
    at, job = threat or (None, "")
    return {"at_risk_at": at, "at_risk_for": job}


def _scheduler_message(workload: Workload) -> str:
    unbound = [pod for pod in workload.pods if not pod.node and pod.live]
    verdicts = [pod.verdict for pod in sorted(unbound, key=lambda pod: pod.name) if pod.verdict][:1]
    own = workload.group.verdict if workload.group else None
    if own and own.reason == "Unschedulable" and (unbound or not workload.pods):
        verdicts.insert(0, own)
    return " ".join(dict.fromkeys(f"{verdict.message.rstrip('.')}." for verdict in verdicts if verdict.message))


def commands_in(cluster: Cluster, workload: Workload) -> dict[Action, str]:
    offered = commands(workload)
    # Only Apportion heeds a PodGroup's suspension, so it is not offered under another scheduler.
    if cluster.observed and not (workload.job or workload.batch_job):
        offered.pop("suspend", None)
    # Its pods would only be made again, and Apportion has no right to delete their owner.
    if cluster.real and workload.ownership and workload.ownership.kind != "Pod" and not workload.batch_job:
        del offered["delete"]
    return offered


def first_start(workload: Workload) -> int | None:
    starts = [pod.bound_at for pod in workload.pods if pod.bound_at is not None]
    if workload.job:
        starts += [at for at, entered in workload.job.past_phases if entered == "Running"]
    return min(starts, default=None)


def finish_time(workload: Workload) -> int | None:
    if workload.job:
        return workload.job.phase_since
    if workload.owner and workload.owner.finished_at:
        return workload.owner.finished_at
    return max((pod.finished_at for pod in workload.pods if pod.finished_at is not None), default=None)


def owners_of_pods(workloads: Iterable[Workload]) -> dict[str, Workload]:
    return {pod.key: workload for workload in workloads for pod in workload.pods}


def pod_row(pod: Pod, job: Workload | None) -> Row | None:
    """Our jobs' pods have one, and those of other schedulers that take room on a node."""
    if job is None and (pod.finished or not pod.node):
        return None
    return {
        "namespace": pod.namespace,
        "job": job.key if job else "",
        "queue": job.queue if job else "",
        "role": pod.labels.get(SPARK_ROLE) or pod.task or leader_title(pod.labels),
        "phase": _pod_phase(pod),
        "ready": pod.ready,
        "node": pod.node,
        "nominated_node": pod.nominated_node,
        "requests": _shared_amounts(pod.shape.requests),
        "started": pod.bound_at,
        "finished": pod.finished_at,
        "exit_code": pod.exit_code,
        "restarts": pod.restarts,
    }


@lru_cache(maxsize=4096)
def _shared_amounts(requests: Requests) -> Amounts:
    return dict(requests)


def domains_of(node: str, tiers: Iterable[Tier]) -> list[list[str]]:
    """A tier in which the node has no wider domain than before is left out."""
    by_name = {tier.domain_of[node]: tier.name for tier in reversed(list(tiers)) if node in tier.domain_of}
    return [[called, name] for name, called in reversed(by_name.items())]


def node_row(node: Node, pool: str, tiers: Iterable[Tier], tenants: Collection[Tenant]) -> Row:
    by_queue = defaultdict(list)
    for queue, requests in tenants:
        by_queue[queue].append(requests)
    held_by = {queue: total(own) if own[1:] else _shared_amounts(own[0]) for queue, own in by_queue.items()}
    ready = NodeRow.State.CORDONED if node.cordoned else NodeRow.State.READY
    return {
        "state": ready if node.ready else NodeRow.State.NOT_READY,
        "node_pool": pool,
        "domains": domains_of(node.name, tiers),
        "labels": node.labels,
        "taints": [f"{taint.key}{taint.value and '='}{taint.value}:{taint.effect}" for taint in node.taints],
        "allocatable": node.allocatable,
        "allocated": total(amounts.items() for amounts in held_by.values()),
        "held_by": held_by,
        "pod_count": len(tenants),
        "max_pods": node.max_pods,
    }


def _state(workload: Workload, now_in: str) -> JobRow.State:
    if now_in in FINAL_PHASES:
        return JobRow.State.FINISHED
    if is_suspended(workload):
        return JobRow.State.SUSPENDED
    return JobRow.State.RUNNING if workload.started else JobRow.State.WAITING


def _pod_phase(pod: Pod) -> str:
    return "Terminating" if pod.terminating and not pod.finished else _PHASES[pod.phase]


def _at_least(amounts: Amounts, least: Amounts) -> Amounts:
    return amounts | {resource: amount for resource, amount in least.items() if amount > amounts.get(resource, 0)}
