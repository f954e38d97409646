"""One scheduling cycle."""

from collections.abc import Iterator

from scheduler_core.admission import held_back, is_pending_group
from scheduler_core.diagnosis import waiting_jobs
from scheduler_core.evictions import nominations
from scheduler_core.evictions.evictor import Evictor
from scheduler_core.evictions.protection import Protection
from scheduler_core.evictions.timeouts import Timeouts
from scheduler_core.figures import Figures
from scheduler_core.gangs import Gang
from scheduler_core.jobs import workloads
from scheduler_core.objects import Pod, PriorityClass
from scheduler_core.opening import build_tree, open_cycle
from scheduler_core.passes import Passes
from scheduler_core.plan import Binding, Plan
from scheduler_core.reasons import say_names
from scheduler_core.screening import wants_pods_placed
from scheduler_core.snapshot import Policy, Snapshot
from scheduler_core.stance import BOUND, NOMINATED, Stance
from scheduler_core.state import CycleState


def schedule(snapshot: Snapshot, now: int, policy: Policy = Policy()) -> Plan:  # noqa: B008 - it is frozen.
    """Decides what to admit, bind and evict. The same objects give the same plan, in whatever order they come."""
    jobs = list(workloads(snapshot, policy).values())
    tree = build_tree(snapshot, jobs)
    protection = Protection(snapshot, now)
    timeouts = Timeouts(tree, now, protection, may_evict=policy.evictions)
    timeouts.enforce(jobs)

    state = open_cycle(snapshot, now, policy, tree, jobs, evicted={item.pod for item in timeouts.evictions})
    not_admitted = held_back(state)
    nominations.adopt(state)
    figures = Figures(state)
    queues_before = figures.of_queues()

    nominations.bind_ready(state, anywhere=True)
    evictor = Evictor(state, protection)
    Passes(state, evictor).run()
    nominations.bind_ready(state, anywhere=False)

    times = [*timeouts.deadlines, *protection.cooldown_ends, *nominations.note_times(state), *_overdue_times(state)]
    return Plan(
        pool=figures.named(state.pool),
        queues=figures.of_queues(),
        queues_before=queues_before,
        invalid_queues=list(tree.invalid.values()),
        admitted=[
            gang.workload.group.key for gang in state.gangs if gang.workload.group and _is_admitted(gang, not_admitted)
        ],
        bindings=_placed(state, BOUND),
        evictions=timeouts.evictions + evictor.evictions(),
        nominations=_placed(state, NOMINATED),
        pending=waiting_jobs(state, not_admitted),
        memos=[gang.workload.memo for gang in state.gangs if gang.workload.memo],
        wake_at=min((time for time in times if time > now), default=None),
        warnings=[*tree.warnings, *figures.shortfalls(), *_missing_references(state)],
    )


def _is_admitted(gang: Gang, not_admitted: dict[Gang, int]) -> bool:
    # The limit on admissions is there to spare the cluster pods. A group whose pods exist, and fit, passes it.
    return is_pending_group(gang) and (
        gang.started or (wants_pods_placed(gang) and not gang.blocked and gang not in not_admitted)
    )


def _placed(state: CycleState, stance: Stance) -> list[Binding]:
    nodes = state.room.nodes.nodes
    return [
        Binding(member.pod.key, nodes[member.node].name)
        for gang in state.gangs
        for member in gang.candidates
        if member.stance is stance
    ]


def _overdue_times(state: CycleState) -> list[int]:
    pods = state.snapshot[Pod].values()
    return [pod.gone_by + state.policy.nomination_timeout for pod in pods if pod.gone_by is not None]


def _missing_references(state: CycleState) -> Iterator[str]:
    nodes, classes = state.room.nodes.index, state.snapshot[PriorityClass]
    pods = state.snapshot[Pod].values()
    if gone := sorted({pod.node for pod in pods if pod.node and pod.node not in nodes and not pod.finished}):
        yield f"Pods are bound to nodes that do not exist: {say_names(gone)}."
    named = {pod.priority_class for pod in pods if pod.priority is None}
    named.update(gang.workload.group.priority_class for gang in state.gangs if gang.workload.group)
    if unknown := sorted(named - classes.keys() - {""}):
        yield f"These priority classes do not exist, and are ignored: {say_names(unknown)}."
