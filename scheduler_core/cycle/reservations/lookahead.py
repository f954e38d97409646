"""Where and when a step will fit, if running pods end in their expected order."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from scheduler_core.cache.gang import Step
from scheduler_core.cache.timetable import NEVER
from scheduler_core.cycle.reservations.future import Future, looking_ahead
from scheduler_core.cycle.reservations.reservation import Hold
from scheduler_core.cycle.state import CycleState
from scheduler_core.model.pod_state import NOMINATED
from scheduler_core.nodes.capacity import LATER, Profile, Withholding
from scheduler_core.nodes.placement import find_nodes, fit_on
from scheduler_core.nodes.rules import Mask
from scheduler_core.queues.accounts import UNLIMITED, Account, obstacles

_ALL_SLOTS = 2**40
# Beyond one for each pod. Foreign pods can keep a node from ever being free enough.
_NODES_DRAINED = 32


def soonest_nodes(state: CycleState, step: Step, taken: Collection[int]) -> list[int] | None:
    """A node for each of its pods, among those that are not `taken` by other reservations. None may be in force."""
    room, others = state.room, np.array(list(taken), dtype=np.int64)
    usable = np.logical_or.reduce([profile.need.allowed for profile, _ in step.runs])
    usable[others] = False
    closed = Withholding(others, np.array([[0]] * len(state.resources) + [[_ALL_SLOTS]]))
    room.withhold(frozenset([closed] if taken else []))
    try:
        with looking_ahead(state, step) as future:
            tries = (find_nodes(room, step.runs, NOMINATED) for _ in _draining(state, future, step, usable))
            return next((nodes for nodes in tries if nodes is not None), None)
    finally:
        room.withhold(frozenset())


def _draining(state: CycleState, future: Future, step: Step, usable: Mask) -> Iterator[None]:
    """First the pods whose end is known, in that order, and then whole nodes, the emptiest first."""
    yield None
    cells = usable.data
    known = (row for row in future.known_exits_below(state.root) if cells[row[-1].node])
    for _, together in groupby(known, itemgetter(0)):
        for *_, member in together:
            future.vacate(member)
        yield None
    nodes, free = np.flatnonzero(usable), state.room.free[LATER]
    emptiness = [free[resource, nodes] // (amount // 1024 + 1) for resource, amount in step.runs[0][0].need.request]
    order = np.argsort(-np.minimum.reduce(emptiness or [free[-1, nodes]]), kind="stable")
    for node in nodes[order[: len(step.members) + _NODES_DRAINED]].tolist():
        future.vacate_node(node)
        yield None


def hold_on(state: CycleState, step: Step, nodes: list[int]) -> Hold | None:
    """What the step must keep to start on these nodes. None if it never could."""
    path, resources = step.gang.account.path, range(len(state.resources))
    where = np.array(list(set(nodes)), dtype=np.int64)
    free = state.room.free[LATER][:, where]
    held = [([account.holds(resource) for resource in resources], account.running) for account in path]
    with looking_ahead(state, step) as future:
        ends = [*_clear_nodes(state, future, step, nodes), *_clear_limits(future, step)]
        if obstacles(path[0], step.ask) or not _fit(state, [member.profile for member in step.members], nodes):
            return None
        at = max(ends, default=state.now)
        if at != NEVER:
            _pass_time(state, future, step, set(nodes), at)
        future.start(nodes)
        room = Withholding(where, np.maximum(free - state.room.free[LATER][:, where], 0))
        quota = {
            account: [max(account.holds(resource) - before[resource], 0) for resource in resources]
            for account, (before, _) in zip(path, held, strict=True)
        }
        job_slots = [account for account, (_, running) in zip(path, held, strict=True) if account.running > running]
    _keep_share(step, quota[path[0]])
    return Hold(step, nodes, None if at == NEVER else at, room, quota, job_slots)


def _keep_share(step: Step, kept: list[int]) -> None:
    """Jobs behind it must not use up its leaf's share. It would then borrow, and other leaves could take its room."""
    leaf = step.gang.account
    for resource, more in step.ask.claim:
        if step.gang.claims[resource] + more <= leaf.deserved[resource]:
            kept[resource] += max(leaf.limit[resource] - leaf.deserved[resource], 0)


def _fit(state: CycleState, profiles: list[Profile], nodes: Sequence[int]) -> bool:
    first = profiles[0]
    if first.peers or profiles.count(first) < len(profiles):
        return fit_on(state.room, profiles, nodes, NOMINATED)
    room, need = state.room, first.need
    for node, same in groupby(sorted(nodes)):
        if not (room.has_room(need.request, node, LATER, len(list(same))) and need.allowed[node]):
            return False
    return True


def _clear_nodes(state: CycleState, future: Future, step: Step, nodes: Sequence[int]) -> Iterator[int]:
    profiles_on = defaultdict(list)
    for candidate, node in zip(step.members, nodes, strict=True):
        profiles_on[node].append(candidate.profile)
    for node, profiles in profiles_on.items():
        here = [node] * len(profiles)
        for at, *_, gang, member in () if _fit(state, profiles, here) else future.exits_on(node):
            future.end(gang, member)
            yield at
            if _fit(state, profiles, here):
                break


def _clear_limits(future: Future, step: Step) -> Iterator[int]:
    for account in step.gang.account.path:
        for at, *_, gang, member in future.exits_below(account) if _is_in_the_way(account, step) else ():
            future.end(gang, member)
            yield at
            if not _is_in_the_way(account, step):
                break


def _pass_time(state: CycleState, future: Future, step: Step, nodes: Iterable[int], until: int) -> None:
    """What else ends by then leaves room that need not be kept."""
    if until > state.now:
        path = step.gang.account.path
        limited = [account for account in path if min(account.job_limit, *account.capability, UNLIMITED) < UNLIMITED]
        for node in nodes:
            for at, _, _, _, gang, member in future.exits_on(node):
                if at > until:
                    break
                future.end(gang, member)
        for _, _, _, _, gang, member in future.known_exits_below(limited[-1] if limited else path[0], until):
            future.release(gang, member)


def _is_in_the_way(account: Account, step: Step) -> bool:
    return any(obstacle.account is account for obstacle in obstacles(step.gang.account, step.ask))
