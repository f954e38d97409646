"""A job's steps in the walk of one node pool, and whether it would rather start in another."""

from collections.abc import Iterable, Iterator
from functools import partial

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.step import Step
from scheduler_core.cycle.allocation import fits_later
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import NOMINATED
from scheduler_core.nodes.capacity import PREFERENCE_BITS
from scheduler_core.nodes.placement import fits


def waiting_for(session: Session, gangs: Iterable[Gang], pool: int) -> list[Gang]:
    """Those that the walk of this pool could do anything for. Away from its home, a job takes only free room."""
    session.statement.reserve(())

    def may_fit(step: Step) -> bool:
        seats, options = step.seatings.get(pool), step.gang.options
        if seats and (pool == step.home or pool in session.pools_with_new_guests):
            return True
        if options and options.can_split(step):
            return fits(session.capacity, step.runs, NOMINATED)
        least = len(step.members) if len(step.runs) == 1 else 1
        return bool(seats and session.capacity.ranking(seats[0].profile.needs, NOMINATED).total >= least)

    return [gang for gang in gangs if pool in gang.pools and any(map(may_fit, gang.open_steps()))]


def minimums_in(session: Session, gang: Gang, pool: int) -> Iterator[Step]:
    """The ways to fill its minimum. Where its pods may be in several pools, as the free room now suits them."""
    for step in gang.open_steps():
        own = step.in_pool(pool)
        split = _split(session, step, pool)
        if split and not (own and own.runs == split.runs):
            yield split
        elif own:
            yield own


def prefers_another_pool(session: Session, step: Step) -> bool:
    """Whether one that its pods like better, or a cheaper one, has room for it."""
    if not (origin := step.origin):
        return False
    if not any(profile.has_preferences for profile, _ in origin.runs):
        # Cheaper pools have had their walk, but a gang that has started only since offered them no surplus pod.
        others = origin.other_pools(step.pool) if step.gang.complete else ()
        return any(_has_room(session, other) for other in others if other.pool < step.pool)
    if not _has_room(session, step):
        return False
    own = _dislike(session, step)
    return any(_has_room(session, other) and _dislike(session, other) < own for other in origin.other_pools(step.pool))


def has_room_elsewhere(session: Session, step: Step) -> bool:
    """If so, nobody is evicted for it."""
    if not (origin := step.origin) or len(step.gang.pools) == 1 or not _nodes_have_room(session, origin):
        return False
    if any(_has_room(session, other) for other in origin.other_pools(step.pool)):
        return True
    splits = (_split(session, origin, pool) for pool in step.gang.pools)
    return any(split and _has_room(session, split) for split in splits)


def has_surplus_for_other_pools(step: Step) -> bool:
    """For a step that has just been placed."""
    surplus = step.gang.open_steps() if step.gang.options else ()
    return any(pool != step.pool for own in surplus for pool in own.seatings)


def _split(session: Session, step: Step, pool: int) -> Step | None:
    options = step.gang.options
    if not (options and options.can_split(step) and _nodes_have_room(session, step)):
        return None
    return options.split(step, pool, partial(_has_room, session))


def _nodes_have_room(session: Session, step: Step) -> bool:
    session.statement.reserve(())
    return fits(session.capacity, step.runs, NOMINATED)


def _has_room(session: Session, step: Step) -> bool:
    session.statement.reserve(session.reservations.in_the_way(step))
    return fits_later(session, step)


def _dislike(session: Session, step: Step) -> tuple[int, int]:
    best = (int(session.capacity.costs(profile, NOMINATED).min()) >> PREFERENCE_BITS for profile, _ in step.runs)
    return sum(best), step.pool
