"""Carries nominations from one cycle to the next, and turns them into binds once their room is really free."""

from scheduler_core.cache.gang import Gang, by_order
from scheduler_core.cache.member import PendingMember
from scheduler_core.cycle.allocation import is_at_a_limit, may_bind
from scheduler_core.cycle.session import Session
from scheduler_core.model.objects import JobMemo, Move
from scheduler_core.model.pod_state import BOUND, NOMINATED, WAITING
from scheduler_core.nodes.capacity import NOW
from scheduler_core.nodes.layout import layout_of
from scheduler_core.nodes.placement import find_nodes, fit_on


def adopt(session: Session) -> None:
    """Keeps the room of every move and nomination in the snapshot that still makes sense. The others lapse."""
    index, memos = session.capacity.nodes.index, session.cache.snapshot[JobMemo]
    for key, move in sorted((key, memo.move) for key, memo in memos.items() if memo.move):
        gang, stands = session.cache.gangs.get(key), move.at + session.settings.nomination_timeout > session.now
        if gang and gang.posted and not gang.started and stands and all(node in index for node, _ in move.places):
            _adopt_move(session, gang, move)
    gangs = [gang for gang in session.waiting if gang.was_nominated and not _has_lapsed(session, gang)]
    for gang in sorted(gangs, key=by_order):
        waiting = (member for member in gang.placeable if member.state is WAITING)
        _keep_all(session, gang, {m: index[m.pod.nominated_node] for m in waiting if m.pod.nominated_node in index})


def bind_ready(session: Session, *, anywhere: bool) -> None:
    """With `anywhere`, a step does not wait for its own nodes when others of their pool are free."""
    for gang in sorted(session.nominated, key=by_order):
        minimum = gang.minimum_among(gang.pending_in(NOMINATED), nominated=False)
        if not minimum or _bind(session, gang, minimum, anywhere):
            for unit in gang.units(gang.pending_in(NOMINATED), nominated=False):
                _bind(session, gang, unit, anywhere)


def drop_deadlocked(session: Session) -> None:
    """With no pod left to wait for, nominees can only be waiting for each other, through their pod rules."""
    if not session.capacity.is_any_leaving and not any(session.root.leaving):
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


def _adopt_move(session: Session, gang: Gang, move: Move) -> None:
    """Its new pods are nominated to the places. Until its controller has made them, the places are kept empty."""
    nodes, places = {}, list(move.places)
    for member in gang.placeable:
        if place := next((place for place in places if place[1] == member.pod.shape.requests), None):
            places.remove(place)
            nodes[member] = session.capacity.nodes.index[place[0]]
    if len(gang.minimum_among(list(nodes))) >= gang.minimum.missing():
        _keep_all(session, gang, nodes)
    else:
        session.statement.keep_places(gang, move)
        session.moves[gang] = move
        session.wake_times.add(move.at + session.settings.nomination_timeout)


def _keep_all(session: Session, gang: Gang, nodes: dict[PendingMember, int]) -> None:
    minimum = gang.minimum_among(list(nodes))
    if len(minimum) >= gang.minimum.missing() and (not minimum or _keep(session, gang, minimum, nodes)):
        for unit in gang.units([member for member in nodes if member.state is not NOMINATED]):
            _keep(session, gang, unit, nodes)


def _keep(session: Session, gang: Gang, members: list[PendingMember], wanted: dict[PendingMember, int]) -> bool:
    step = gang.step_on(members, [wanted[member] for member in members])
    nodes = [wanted[member] for member in step.members]
    # Its victims may never have gone, or a limit may have been lowered since.
    if is_at_a_limit(session, step) or not fit_on(session.capacity, step.profiles, nodes, NOMINATED):
        return False
    if not layout_of(step.runs).holds(nodes):
        return False
    session.statement.place(step, nodes, NOMINATED)
    session.pinned.update(step.members)
    return True


def _bind(session: Session, gang: Gang, members: list[PendingMember], anywhere: bool) -> bool:
    step = gang.step_on(members, [member.node for member in members])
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
