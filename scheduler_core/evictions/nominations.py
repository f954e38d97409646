"""Carries nominations from one cycle to the next, and turns them into binds once their room is really free."""

from scheduler_core.evictions.timeouts import remember
from scheduler_core.gangs import Gang, Step
from scheduler_core.nodes.placement import find_nodes, fit_on
from scheduler_core.stance import BOUND, NOMINATED
from scheduler_core.state import CycleState


def adopt(state: CycleState) -> None:
    """Keeps the room of every nomination in the snapshot that still makes sense. The others lapse."""
    gangs = [gang for gang in state.gangs if any(member.pod.nominated_node for member in gang.placeable)]
    for gang in sorted(gangs, key=lambda gang: gang.order):
        memo = gang.workload.memo
        if memo and memo.nominated_at is not None and memo.nominated_at + state.policy.nomination_timeout <= state.now:
            remember(gang.workload, nominated_at=None)
            continue
        members = [member for member in gang.placeable if member.pod.nominated_node in state.room.nodes.index]
        minimum = gang.minimum_among(members)
        if len(minimum) < gang.shortfall()[0] or (minimum and not _keep(state, Step(gang, minimum))):
            continue
        for member in members:
            if member.stance is not NOMINATED:
                _keep(state, Step(gang, [member]))


def bind_ready(state: CycleState, *, anywhere: bool) -> None:
    """With `anywhere`, a step does not wait for its own nodes when others are free."""
    for gang in sorted((gang for gang in state.gangs if gang.counts[NOMINATED]), key=lambda gang: gang.order):
        members = [member for member in gang.candidates if member.stance is NOMINATED]
        minimum = gang.minimum_among(members, (BOUND,))
        if not minimum or _bind(state, Step(gang, minimum), anywhere):
            for member in members:
                if member.stance is NOMINATED:
                    _bind(state, Step(gang, [member]), anywhere)


def note_times(state: CycleState) -> list[int]:
    """Records since when each job is nominated, and gives the times at which those nominations lapse."""
    lapses = []
    for gang in state.gangs:
        since = gang.workload.memo.nominated_at if gang.workload.memo else None
        if gang.counts[NOMINATED]:
            since = since if since is not None and _was_nominated(gang) else state.now
            remember(gang.workload, nominated_at=since)
            lapses.append(since + state.policy.nomination_timeout)
        elif since is not None:
            remember(gang.workload, nominated_at=None)
    return lapses


def _was_nominated(gang: Gang) -> bool:
    return any(member.stance is NOMINATED and member.pod.nominated_node for member in gang.candidates)


def _keep(state: CycleState, step: Step) -> bool:
    nodes = [state.room.nodes.index[member.pod.nominated_node] for member in step.members]
    if not fit_on(state.room, step.profiles, nodes, NOMINATED):
        return False
    state.place(step, nodes, NOMINATED)
    for member in step.members:
        member.pinned = True
    return True


def _bind(state: CycleState, step: Step, anywhere: bool) -> bool:
    own = [member.node for member in step.members]
    with state.tentative() as transaction:
        state.withdraw(step)
        if not state.may_bind(step):
            return False
        if fit_on(state.room, step.profiles, own, BOUND):
            state.place(step, own, BOUND)
        elif anywhere and (nodes := find_nodes(state.room, step.profiles, BOUND)) is not None:
            state.place(step, nodes, BOUND)
        else:
            return False
        transaction.commit()
    return True
