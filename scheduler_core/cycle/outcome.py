"""Reads the decisions off a session whose passes have run."""

from msgspec.structs import replace

from scheduler_core.cycle import nominations
from scheduler_core.cycle.reserving.planner import ReservationPlanner
from scheduler_core.cycle.session import Session
from scheduler_core.model.objects import JobMemo
from scheduler_core.model.plan import Binding
from scheduler_core.model.pod_state import PodState


def placements(session: Session, state: PodState) -> list[Binding]:
    nodes, gangs = session.capacity.nodes.nodes, (gang for gang in session.waiting if gang.counts[state])
    return [Binding(member.pod.key, nodes[member.node].name) for gang in gangs for member in gang.pending_in(state)]


def memos(session: Session, planner: ReservationPlanner) -> list[JobMemo]:
    """What the next cycle must know of each job."""
    gangs = session.cache.gangs
    keys = {gang.key for gang in session.nominated} | {item.gang.key for item in session.reservations.by_leaf.values()}
    keys.update(key for key in session.cache.snapshot[JobMemo] if key in gangs)
    found = (
        replace(planner.memo_after(gangs[key]), nominated_at=nominations.nominated_since(session, gangs[key]))
        for key in sorted(keys)
    )
    return [memo for memo in found if memo != JobMemo(namespace=memo.namespace, name=memo.name)]


def wake_at(session: Session, kept: list[JobMemo], *others: int) -> int | None:
    """When time alone could next change the plan."""
    starts = [memo.nominated_at for memo in kept] + [pod.gone_by for pod in session.cache.terminating.values()]
    times = [start + session.settings.nomination_timeout for start in starts if start is not None]
    times += [*others, *session.wake_times, *session.protection.cooldown_ends]
    return min((time for time in times if time > session.now), default=None)
