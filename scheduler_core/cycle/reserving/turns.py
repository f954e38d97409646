"""When it is a waiting gang's turn: once its leaf has gone without for as much as the gang will use."""

from bisect import bisect_left
from collections.abc import Callable

from scheduler_core.cache.step import Step
from scheduler_core.cycle.session import Session
from scheduler_core.queues.accounts import dominant_resource

ASSUMED_RUN_TIME = 4 * 3600
_HORIZON = 366 * 24 * 3600


def expected_run_time(step: Step) -> int:
    end = step.gang.last_end(step.members, 0)
    return ASSUMED_RUN_TIME if end is None else end


def has_turn(session: Session, step: Step) -> bool:
    return _savings(session, step)(0)


def turn_at(session: Session, step: Step) -> int | None:
    """It may be now. None if it would not come within a year, while the leaf's other jobs hold what they do."""
    if (cover := _savings(session, step))(0):
        return session.now
    return session.now + bisect_left(range(_HORIZON), True, key=cover) if cover(_HORIZON) else None


def _savings(session: Session, step: Step) -> Callable[[int], bool]:
    """Gives whether its leaf will have saved enough, so many seconds from now. Never for a step within its share."""
    if not step.exceeds_deserved or (resource := dominant_resource(step.ask.growth, session.pool)) is None:
        return lambda _: False
    leaf, half_life = step.gang.account, session.settings.half_life
    entitlements = map(session.cache.queues.entitlements, session.columns.parts_of(resource))
    entitlement = sum(shares[leaf.branch].deserved for shares in entitlements)
    past, held = session.past_use.of(leaf)[resource], leaf.allocated[resource]
    price, waited = dict(step.ask.claim)[resource] * expected_run_time(step), session.now - step.waits_since

    def cover(later: int) -> bool:
        use = held + (past - held) * 0.5 ** (later / half_life) if half_life else 0
        return (entitlement - use) * (half_life + waited + later) >= price

    return cover
