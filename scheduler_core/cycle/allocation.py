"""Places one step on free room: within its queues' limits, on nodes that suit it, and clear of reservations."""

from scheduler_core.cache.step import Step
from scheduler_core.cycle.reservations import Reservation
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import BOUND, NOMINATED, PodState
from scheduler_core.nodes.capacity import FIT_BITS
from scheduler_core.nodes.placement import find_nodes, fits
from scheduler_core.nodes.rules import Mask
from scheduler_core.queues.accounts import obstacles, still_occupied


def allocate(session: Session, step: Step, binding: list[Reservation] | None = None) -> bool:
    """Reserves what the step must stay clear of, and places it. If that fails, a search for victims stays clear too."""
    in_the_way = session.reservations.in_the_way(step, binding)
    session.statement.reserve(in_the_way)
    placed = place(session, step)
    for reservation in in_the_way:
        reservation.has_refused |= not placed
    return placed


def place(session: Session, step: Step) -> bool:
    """Binds it, or else nominates it to room that leaving pods are about to free."""
    if is_at_a_limit(session, step):
        return False
    for state in (BOUND, NOMINATED) if may_bind(session, step) else (NOMINATED,):
        if (nodes := _best_nodes(session, step, state)) is not None:
            if session.reservations.standing:
                nodes = _around_reservations(session, step, nodes, state)
            session.statement.place(step, nodes, state)
            session.draining.note_placement(step, nodes)
            return True
    return False


def fits_later(session: Session, step: Step, inside: Mask | None = None) -> bool:
    """Whether `place` would succeed, even if kept to those nodes."""
    return not is_at_a_limit(session, step) and fits(session.capacity, step.runs, NOMINATED, inside)


def is_at_a_limit(session: Session, step: Step) -> bool:
    return bool(obstacles(step.gang.account, step.ask) or session.protected.obstacle(step))


def may_bind(session: Session, step: Step) -> bool:
    """Whether only the nodes could keep it from binding now."""
    gang = step.gang
    # A surplus pod must not bind before the nominated pods that make its gang's minimum.
    if gang.counts[NOMINATED] and len(gang.minimum_among(step.members, nominated=False)) < gang.minimum.missing(
        nominated=False
    ):
        return False
    if gang.minimum.subgroups and gang.minimum.splits_a_subgroup((m.pod for m in step.members), nominated=False):
        return False
    return not (any(session.root.leaving) and still_occupied(gang.account, step.ask))


def _best_nodes(session: Session, step: Step, state: PodState) -> list[int] | None:
    nodes = find_nodes(session.capacity, step.runs, state)
    return nodes and session.draining.least_delayed(step, nodes, state)


def _around_reservations(session: Session, step: Step, nodes: list[int], state: PodState) -> list[int]:
    """A pod that can backfill does, to leave open room to longer jobs. Others take reserved room only if they must."""
    (profile, count), *others = step.runs
    if count == 1 and not (others or step.gang.ties) and (gaps := session.reservations.gaps_for(step)):
        costs = session.capacity.costs(profile, state)
        best = min(gaps, key=lambda node: (costs[node], node))
        # Its own preferences, and sparing GPU nodes, still come first.
        if costs[best] >> FIT_BITS <= costs[nodes[0]] >> FIT_BITS:
            return [best]
    if delayed := session.reservations.delayed_on(step, nodes, session.statement.reserved):
        session.statement.reserve(delayed)
        return _best_nodes(session, step, state) or nodes
    return nodes
