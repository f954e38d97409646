"""Carries nominations from one cycle to the next, and turns them into binds once their room is really free."""

from scheduler_core.cache.gang import Gang, Step
from scheduler_core.cycle.state import CycleState
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.nodes.capacity import NOW
from scheduler_core.nodes.placement import find_nodes, fit_on
from scheduler_core.queues.accounts import obstacles


def adopt(state: CycleState) -> None:
    """Keeps the room of every nomination in the snapshot that still makes sense. The others lapse."""
    gangs = [gang for gang in state.waiting if gang.was_nominated]
    for gang in sorted(gangs, key=lambda gang: gang.order):
        if _has_lapsed(state, gang):
            continue
        members = [member for member in gang.placeable if member.pod.nominated_node in state.room.nodes.index]
        minimum = gang.minimum_among(members)
        if len(minimum) < gang.minimum.missing() or (minimum and not _keep(state, Step(gang, minimum))):
            continue
        for member in members:
            if member.stance is not NOMINATED:
                _keep(state, Step(gang, [member]))


def bind_ready(state: CycleState, *, anywhere: bool) -> None:
    """With `anywhere`, a step does not wait for its own nodes when others are free."""
    for gang in _nominated(state):
        members = [member for member in gang.candidates if member.stance is NOMINATED]
        minimum = gang.minimum_among(members, nominated=False)
        if not minimum or _bind(state, Step(gang, minimum), anywhere):
            for member in members:
                if member.stance is NOMINATED:
                    _bind(state, Step(gang, [member]), anywhere)


def drop_deadlocked(state: CycleState) -> None:
    """With no pod left to wait for, nominees can only be waiting for each other, through their pod rules."""
    if (gangs := _nominated(state)) and not state.room.leaving and not any(state.root.leaving):
        for gang in gangs:
            step = Step(gang, [member for member in gang.candidates if member.stance is NOMINATED])
            state.withdraw(step)
            for member in step.members:
                member.pinned = False


def _nominated(state: CycleState) -> list[Gang]:
    return sorted((gang for gang in state.waiting if gang.counts[NOMINATED]), key=lambda gang: gang.order)


def nominated_since(state: CycleState, gang: Gang) -> int | None:
    if not gang.counts[NOMINATED]:
        return None
    since = gang.workload.memo.nominated_at if gang.workload.memo else None
    kept = any(member.stance is NOMINATED and member.pod.nominated_node for member in gang.candidates)
    return since if since is not None and kept and not _has_lapsed(state, gang) else state.now


def _has_lapsed(state: CycleState, gang: Gang) -> bool:
    since = gang.workload.memo.nominated_at if gang.workload.memo else None
    return since is not None and since + state.policy.nomination_timeout <= state.now


def _keep(state: CycleState, step: Step) -> bool:
    # Its victims may never have gone, or a limit may have been lowered since.
    if obstacles(step.gang.account, step.ask):
        return False
    nodes = [state.room.nodes.index[member.pod.nominated_node] for member in step.members]
    if not fit_on(state.room, [member.profile for member in step.members], nodes, NOMINATED):
        return False
    state.place(step, nodes, NOMINATED)
    for member in step.members:
        member.pinned = True
    return True


def _bind(state: CycleState, step: Step, anywhere: bool) -> bool:
    own = [member.node for member in step.members]
    if not (anywhere or all(state.room.has_room(member.request, member.node, NOW) for member in step.members)):
        return False
    with state.tentative() as transaction:
        state.withdraw(step)
        if not state.may_bind(step):
            return False
        if fit_on(state.room, [member.profile for member in step.members], own, BOUND):
            state.place(step, own, BOUND)
        elif anywhere and (nodes := find_nodes(state.room, step.runs, BOUND)) is not None:
            state.place(step, nodes, BOUND)
        else:
            return False
        transaction.commit()
    return True
