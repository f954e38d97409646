"""Carries nominations from one cycle to the next, and turns them into binds once their room is really free."""

from scheduler_core.cache.gang import Gang, Step
from scheduler_core.cycle.allocation import may_bind
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.nodes.capacity import NOW
from scheduler_core.nodes.placement import find_nodes, fit_on
from scheduler_core.queues.accounts import obstacles


def adopt(session: Session) -> None:
    """Keeps the room of every nomination in the snapshot that still makes sense. The others lapse."""
    gangs = [gang for gang in session.waiting if gang.was_nominated and not _has_lapsed(session, gang)]
    for gang in sorted(gangs, key=lambda gang: gang.order):
        members = [member for member in gang.placeable if member.pod.nominated_node in session.capacity.nodes.index]
        minimum = gang.minimum_among(members)
        if len(minimum) >= gang.minimum.missing() and (not minimum or _keep(session, Step(gang, minimum))):
            for member in members:
                if member.state is not NOMINATED:
                    _keep(session, Step(gang, [member]))


def bind_ready(session: Session, *, anywhere: bool) -> None:
    """With `anywhere`, a step does not wait for its own nodes when others are free."""
    for gang in sorted(session.nominated, key=lambda gang: gang.order):
        minimum = gang.minimum_among(gang.pending_in(NOMINATED), nominated=False)
        if not minimum or _bind(session, Step(gang, minimum), anywhere):
            for member in gang.pending_in(NOMINATED):
                _bind(session, Step(gang, [member]), anywhere)


def drop_deadlocked(session: Session) -> None:
    """With no pod left to wait for, nominees can only be waiting for each other, through their pod rules."""
    if not session.capacity.leaving and not any(session.root.leaving):
        for gang in session.nominated:
            session.pinned.difference_update(members := gang.pending_in(NOMINATED))
            session.statement.unplace(gang, members)


def nominated_since(session: Session, gang: Gang) -> int | None:
    if not gang.counts[NOMINATED]:
        return None
    since = gang.workload.memo.nominated_at if gang.workload.memo else None
    kept = any(member.pod.nominated_node for member in gang.pending_in(NOMINATED))
    return since if since is not None and kept and not _has_lapsed(session, gang) else session.now


def _has_lapsed(session: Session, gang: Gang) -> bool:
    since = gang.workload.memo.nominated_at if gang.workload.memo else None
    return since is not None and since + session.settings.nomination_timeout <= session.now


def _keep(session: Session, step: Step) -> bool:
    nodes = [session.capacity.nodes.index[member.pod.nominated_node] for member in step.members]
    # Its victims may never have gone, or a limit may have been lowered since.
    if obstacles(step.gang.account, step.ask) or not fit_on(session.capacity, step.profiles, nodes, NOMINATED):
        return False
    session.statement.place(step, nodes, NOMINATED)
    session.pinned.update(step.members)
    return True


def _bind(session: Session, step: Step, anywhere: bool) -> bool:
    capacity, own = session.capacity, [member.node for member in step.members]
    if not (anywhere or all(capacity.has_room(member.request, member.node, NOW) for member in step.members)):
        return False
    with session.statement.attempt() as attempt:
        session.statement.unplace(step.gang, step.members)
        if may_bind(session, step):
            stays = fit_on(capacity, step.profiles, own, BOUND)
            if nodes := own if stays else anywhere and find_nodes(capacity, step.runs, BOUND):
                session.statement.place(step, nodes, BOUND)
                attempt.commit()
    return attempt.committed
