"""What a change would do: whose share moves, which jobs start, and which are evicted, now or later."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from msgspec import Struct, to_builtins

from scheduler_core.model.amounts import Amounts, display_order, to_json
from scheduler_core.model.objects import FINAL_PHASES, Object, Pod, Queue
from scheduler_core.model.plan import Deferral, Eviction, Plan
from scheduler_core.model.plan_json import deferral_json, if_any_node_pools
from scheduler_core.sandbox import Changes, Sandbox, phase
from scheduler_core.sandbox.updates import hold_warnings
from scheduler_core.whatif.baseline import Baseline, Checkpoint, carry_on, running_pods
from scheduler_core.whatif.forecast import MOST_PODS_TO_FORECAST, Moves, compare, forecast
from scheduler_core.whatif.later import later_reclaims
from scheduler_core.whatif.nodes import NO_NODE_EDITS, NodeEdits, drain_warnings
from scheduler_core.whatif.touches import Touch, overruled, touches
from scheduler_core.workloads.workload import Workload

_FIGURES = ("deserved", "entitlement", "allocated")


class Shift(Struct, frozen=True):
    before: Amounts
    after: Amounts

    @property
    def moves(self) -> bool:
        return self.before != self.after

    def by_resource(self) -> list[tuple[str, int, int]]:
        """The resources that move, each with its amounts before and after."""
        resources = display_order(self.before | self.after)
        amounts = ((name, self.before.get(name, 0), self.after.get(name, 0)) for name in resources)
        return [(name, before, after) for name, before, after in amounts if before != after]


class QueueShift(Struct, frozen=True):
    name: str
    deserved: Shift
    entitlement: Shift
    allocated: Shift
    node_pools: "dict[str, QueueShift]" = {}  # Those in which a figure moves.

    @property
    def moves(self) -> bool:
        return self.deserved.moves or self.entitlement.moves or self.allocated.moves or bool(self.node_pools)


class JobShift(Struct, frozen=True):
    job: str
    queue: str
    pods_before: int
    pods_after: int
    starts: bool
    submitted: bool  # It comes with the change.
    reason: str | None  # Why it, or some of it, would then wait.
    message: str | None  # That reason in words, or else why a submitted job has nothing to start.
    removed: list[str] = []  # Running pods that the change itself ends, as by scaling a Job down.


class Preview(Struct, frozen=True):
    queues: list[QueueShift]  # Those that are edited or whose figures move, in the order of the tree.
    jobs: list[JobShift]  # Those that are submitted, or gain or lose running pods.
    evictions: list[Eviction]
    evictions_if_on: list[Eviction] | None  # None where evictions are on.
    warnings: list[str]
    moves: Moves = Moves()
    deferred: list[Deferral] = []  # The reclaims that it brings about, or forward, for later.
    deferred_if_on: list[Deferral] | None = None
    touched: list[Touch] = []  # By new settings for tenants.
    pool: Shift | None = None  # Only where nodes are drained or added.

    @property
    def later_victims(self) -> list[str]:
        return sorted({victim for item in self.deferred for victim in item.victims})

    @property
    def removed(self) -> list[str]:
        return [pod for shift in self.jobs for pod in shift.removed]

    @property
    def starts(self) -> list[str]:
        return [shift.job for shift in self.jobs if shift.starts]


def preview(
    baseline: Baseline,
    queues: Sequence[Queue],
    applied: Sequence[Object] = (),
    checkpoint: Checkpoint = carry_on,
    forecast_time: Callable[[], Checkpoint] | None = None,
    nodes: NodeEdits = NO_NODE_EDITS,
) -> Preview:
    """`queues` are the edited queues, and `applied` a manifest's objects, which may be `Refused`.

    With `forecast_time`, which allots each forecast its time, it also says how the expected starts move.
    """
    trial = partial(baseline.trial, queues, applied=applied, nodes=nodes, explains=True, checkpoint=checkpoint)
    before, after = baseline.sandbox, trial()
    changes, if_on, deferred_if_on = after.drain(), None, None
    if not before.policy.evictions:
        evicting = trial(evictions=True)
        spared, deferred_anyway = baseline.spared
        if_on = [eviction for _, eviction in evicting.drain().evictions if eviction.pod not in spared]
        deferred_if_on = later_reclaims(deferred_anyway, evicting)
    submitted = {job for item in applied if (job := after.job_of(item))}
    jobs, moves = _job_shifts(before, after, changes, submitted), Moves()
    if forecast_time and len(after.snapshot[Pod]) <= MOST_PODS_TO_FORECAST:
        old, new = (forecast(sandbox, forecast_time()) for sandbox in (before, after))
        moves = compare(old, new, [job.job for job in jobs if job.starts], submitted)
    plan, deferred = after.plan, later_reclaims(before.plan.deferred, after)
    edited = [*queues, *(item for item in applied if isinstance(item, Queue))]
    return Preview(
        queues=_queue_shifts(before.plan, plan, {queue.name for queue in queues}),
        jobs=jobs,
        evictions=[eviction for _, eviction in changes.evictions],
        evictions_if_on=if_on,
        warnings=hold_warnings(before.snapshot, applied)
        + list(overruled(edited, after))
        + list(drain_warnings(before, nodes.drain))
        + [warning for warning in plan.warnings if warning not in before.plan.warnings],
        moves=moves,
        deferred=deferred,
        deferred_if_on=deferred_if_on,
        touched=touches(before, after) if edited else [],
        pool=Shift(before.plan.pool, plan.pool) if nodes else None,
    )


def preview_json(found: Preview) -> dict[str, Any]:
    """`apportion plan` and the REST API both promise these names."""
    return {
        "queues": [{"name": queue.name} | _queue_json(queue) for queue in found.queues],
        "starts": found.starts,
        "jobs": [
            {name: getattr(job, name) for name in ("job", "queue", "pods_before", "pods_after", "reason", "message")}
            for job in found.jobs
        ],
        "evictions": [_eviction_json(item) for item in found.evictions],
        "evictions_if_on": found.evictions_if_on and [_eviction_json(item) for item in found.evictions_if_on],
        "deferred": [deferral_json(item) for item in found.deferred],
        "deferred_if_on": found.deferred_if_on and [deferral_json(item) for item in found.deferred_if_on],
        "removed": found.removed,
        "touched": to_builtins(found.touched),
        "warnings": found.warnings,
        **({"pool": _shift_json(found.pool)} if found.pool else {}),
    }


def gitops_warning(queue: Queue) -> str:
    return f"Queue {queue.name} is managed by {queue.managed_by}, which will undo an edit made here. Change it in Git."


def _queue_shifts(before: Plan, after: Plan, edited: Collection[str]) -> list[QueueShift]:
    old, new = ({queue.name: queue for queue in plan.queues} for plan in (before, after))

    def shift(name: str, pool: str = "") -> QueueShift:
        sides = [
            (side.node_pools.get(pool) if pool else side) if side else None for side in (old.get(name), new.get(name))
        ]
        deserved, entitlement, allocated = (Shift(*(getattr(side, f, {}) for side in sides)) for f in _FIGURES)
        by_pool = () if pool else ((own, shift(name, own)) for own in after.node_pools | before.node_pools)
        return QueueShift(name, deserved, entitlement, allocated, {own: part for own, part in by_pool if part.moves})

    return [queue for queue in map(shift, new | old) if queue.name in edited or queue.moves]


def _job_shifts(before: Sandbox, after: Sandbox, changes: Changes, submitted: set[str]) -> list[JobShift]:
    touched = {job for pod in changes.put + changes.deleted if isinstance(pod, Pod) and (job := after.job_of(pod))}
    started = {event.job for event in changes.events if event.type == "Started"}
    waiting = {item.job: item.reason for item in after.plan.pending}
    evicted, shifts = {eviction.pod for _, eviction in changes.evictions}, []
    victims = {eviction.job for _, eviction in changes.evictions}
    for job in sorted(touched | submitted):
        had, has, reason = running_pods(before, job), running_pods(after, job), waiting.get(job)
        # A job with a run time of zero has ended again by now.
        starts = not had and (has > 0 or (job in started and reason is None))
        old, new = before.workload(job), after.workload(job)
        # What a victim's own policies then take is the eviction's doing.
        removed = sorted(_running(old) - _running(new) - evicted) if job in submitted or job not in victims else []
        if (workload := new or old) and (had != has or starts or removed or job in submitted):
            code, message = (reason.code, reason.message) if reason else (None, None)
            if job in submitted and not (starts or has or reason):
                message = _why_nothing_starts(old, workload, after.policy.scheduler_names)
            shifts.append(JobShift(job, workload.queue, had, has, starts, job in submitted, code, message, removed))
    return shifts


def _running(workload: Workload | None) -> set[str]:
    return {pod.key for pod in workload.pods if pod.node and pod.live} if workload else set()


def _why_nothing_starts(old: Workload | None, new: Workload, ours: Sequence[str]) -> str | None:
    if old and phase(old) in FINAL_PHASES:
        return (
            f"A job of this name has already finished, as {phase(old)}, and applying its manifest does not run it "
            "again. Delete it first, or choose another name."
        )
    pods = new.pods or new.templates
    if other := next((pod for pod in pods if pod.scheduler_name not in ours), None):
        named = other.scheduler_name not in ("", "default-scheduler")
        cause = f"Its schedulerName is {other.scheduler_name}" if named else "It has no schedulerName of ours"
        return (
            f"{cause}, so it is left to {'that' if named else 'the default'} scheduler. Set schedulerName: {ours[0]}."
        )
    return None if new.pods else "It has no pods yet."


def _queue_json(queue: QueueShift) -> dict[str, Any]:
    found = _shift_json(queue.deserved) | {name: _shift_json(getattr(queue, name)) for name in _FIGURES[1:]}
    return found | if_any_node_pools({name: _queue_json(part) for name, part in queue.node_pools.items()})


def _shift_json(shift: Shift) -> dict[str, Any]:
    return {"before": to_json(shift.before), "after": to_json(shift.after)}


def _eviction_json(eviction: Eviction) -> dict[str, Any]:
    named = {name: getattr(eviction, name) for name in ("pod", "node", "job", "queue", "reason")}
    return named | {"for": eviction.for_job, "run_time_lost_s": eviction.run_time_lost}
