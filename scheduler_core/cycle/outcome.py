"""Reads the decisions off a session whose passes have run."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import NO_NODE
from scheduler_core.cycle import nominations
from scheduler_core.cycle.reserving.planner import ReservationPlanner
from scheduler_core.cycle.session import Session
from scheduler_core.model.objects import JobMemo
from scheduler_core.model.plan import Binding, Eviction
from scheduler_core.model.pod_state import WAITING, PodState
from scheduler_core.queues.accounts import levels_within_deserved
from scheduler_core.workloads.workload import memo_of


def placements(session: Session, state: PodState) -> list[Binding]:
    nodes, gangs = session.capacity.nodes.nodes, session.placed_as(state)
    return [Binding(member.pod.key, nodes[member.node].name) for gang in gangs for member in gang.pending_in(state)]


def memos(session: Session, planner: ReservationPlanner, evicted: Mapping[Gang, int]) -> list[JobMemo]:
    """What the next cycle must know of each job. `evicted` has the respites of the plan's victims."""
    gangs, found = session.cache.gangs, []
    keys = {gang.key for gang in (*session.nominated, *session.moves, *session.respites, *evicted)}
    keys.update(item.gang.key for item in session.reservations.standing.values())
    for key in sorted(keys | (session.cache.snapshot[JobMemo].keys() & gangs.keys())):
        gang = gangs[key]
        memo = memo_of(gang.workload)
        # Most are of running jobs, and say only how long those are spared.
        if key in keys or not memo.respite or memo.booking or memo.move or memo.lapses or memo.nominated_at is not None:
            since, move = nominations.nominated_since(session, gang), session.moves.get(gang)
            memo = replace(planner.memo_after(gang), nominated_at=since, move=move)
            if gang in evicted:
                memo = replace(memo, respite=evicted[gang], evicted_at=session.now)
            elif gang in session.respites and gang.started:
                memo = replace(memo, respite=max(memo.respite, session.respites[gang]))
        if memo.respite or memo != JobMemo(namespace=memo.namespace, name=memo.name):
            found.append(memo)
    return found


def entitled_leaves(session: Session, evictions: Iterable[Eviction]) -> list[str]:
    """Those that are left with a step waiting within their deserved share.

    Also those that reclaim now: if the plan is not carried out, their deadline must not begin again.
    """
    claimants = {item.for_job for item in evictions if item.for_job and item.reason == "reclaimed"}
    found = [session.cache.gangs[key].account.name for key in claimants]
    for leaf, gangs in session.waiting_in.items():
        # One that the walk passed over asks for the same as another, unless that one has been placed since.
        unlike = (
            gang for gang in gangs if (like := session.lookalikes.get(gang)) is None or like.started or gang.started
        )
        if any(
            levels_within_deserved(leaf, step.ask) for gang in unlike if gang.counts[WAITING] for step in gang.steps()
        ):
            found.append(leaf.name)
    return found


def unserved_leaves(session: Session) -> set[str]:
    """Those with jobs that wait, of which the plan places none."""
    served = {g.account for g in session.waiting if g.started and any(member.node != NO_NODE for member in g.pending)}
    return {leaf.name for leaf in session.waiting_in.keys() - served}


def wake_at(session: Session, kept: list[JobMemo], *others: int) -> int | None:
    """When time alone could next change the plan."""
    starts = [memo.nominated_at for memo in kept] + [pod.gone_by for pod in session.cache.terminating.values()]
    times = [start + session.settings.nomination_timeout for start in starts if start is not None]
    times += [*others, *session.wake_times, *session.protection.cooldown_ends, *session.cache.due_at.values()]
    times += session.cache.holdouts.values()
    return min((time for time in times if time > session.now), default=None)
