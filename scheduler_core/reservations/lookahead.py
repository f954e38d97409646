"""Looks ahead, by letting running pods end in their expected order, for where and when a step will fit."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from scheduler_core.gangs import Gang, Member, Step
from scheduler_core.ledger import UNLIMITED, Account, obstacles
from scheduler_core.nodes.placement import find_nodes, fit_on
from scheduler_core.nodes.room import LATER
from scheduler_core.reservations.book import Hold, end_of
from scheduler_core.stance import BOUND, LEAVING, NOMINATED
from scheduler_core.state import CycleState

_NEVER = UNLIMITED
_ALL_SLOTS = 2**40
# Beyond one for each pod. Foreign pods can keep a node from ever being free enough.
_NODES_DRAINED = 64


class _Exit(NamedTuple):
    at: int
    gang: Gang
    members: list[Member]


def soonest_nodes(state: CycleState, step: Step, taken: Collection[int]) -> list[int] | None:
    """A node for each of its pods, among those that are not `taken` by other reservations."""
    room, closed = state.room, [0] * len(state.resources) + [_ALL_SLOTS]
    usable = np.logical_or.reduce([profile.need.allowed for profile, _ in step.runs])
    usable[list(taken)] = False
    for node in taken:
        room.withhold(node, closed, 1)
    try:
        with state.tentative():
            for _ in _draining(state, step, usable):
                if (nodes := find_nodes(room, step.runs, NOMINATED)) is not None:
                    return nodes
        return None
    finally:
        for node in taken:
            room.withhold(node, closed, -1)


def _draining(state: CycleState, step: Step, usable: np.ndarray) -> Iterator[None]:
    """First the pods whose end is known, in that order, and then whole nodes, the emptiest first."""
    yield None
    gangs = state.census.with_run_time
    timed = ((gang, member) for gang in gangs for member in gang.members if usable[member.node])
    for exit_ in _exits(state, step, timed):
        if exit_.at == _NEVER:
            break
        _let_go(state, exit_)
        yield None
    nodes, free = np.flatnonzero(usable), state.room.free[LATER]
    emptiness = [free[resource, nodes] // (amount // 1024 + 1) for resource, amount in step.runs[0][0].need.request]
    order = np.argsort(-np.minimum.reduce(emptiness or [free[-1, nodes]]), kind="stable")
    for node in nodes[order[: len(step.members) + _NODES_DRAINED]].tolist():
        for exit_ in _exits(state, step, state.tenants(node)):
            _let_go(state, exit_)
        yield None


def hold_on(state: CycleState, step: Step, nodes: list[int]) -> Hold | None:
    """What the step must keep to start on these nodes. None if it never could."""
    path, resources = step.gang.account.path, range(len(state.resources))
    free = {node: state.room.free_on(node, LATER) for node in nodes}
    held = [([account.holds(resource) for resource in resources], account.running) for account in path]
    with state.tentative():
        ends = [*_clear_nodes(state, step, nodes), *_clear_limits(state, step)]
        profiles = [member.profile for member in step.members]
        if obstacles(path[0], step.ask) or not fit_on(state.room, profiles, nodes, NOMINATED):
            return None
        at = max(ends, default=state.now)
        if at != _NEVER:
            _pass_time(state, step, nodes, at)
        state.move(step.gang, [(member, NOMINATED, node) for member, node in zip(step.members, nodes, strict=True)])
        room = {
            node: [max(now - then, 0) for now, then in zip(amounts, state.room.free_on(node, LATER), strict=True)]
            for node, amounts in free.items()
        }
        quota = {
            account: [max(account.holds(resource) - before[resource], 0) for resource in resources]
            for account, (before, _) in zip(path, held, strict=True)
        }
        _keep_share(step, quota[path[0]])
        job_slots = [account for account, (_, running) in zip(path, held, strict=True) if account.running > running]
    return Hold(step, nodes, None if at == _NEVER else at, room, quota, job_slots)


def _keep_share(step: Step, kept: list[int]) -> None:
    """Jobs behind it must not use up its leaf's share. It would then borrow, and other leaves could take its room."""
    leaf = step.gang.account
    for resource, claimed in enumerate(step.gang.claims):
        if 0 < claimed <= leaf.deserved[resource]:
            kept[resource] += max(leaf.limit[resource] - leaf.deserved[resource], 0)


def _clear_nodes(state: CycleState, step: Step, nodes: Sequence[int]) -> Iterator[int]:
    profiles_on = defaultdict(list)
    for member, node in zip(step.members, nodes, strict=True):
        profiles_on[node].append(member.profile)
    for node, profiles in profiles_on.items():
        for exit_ in _exits(state, step, state.tenants(node)):
            if fit_on(state.room, profiles, [node] * len(profiles), NOMINATED):
                break
            _let_go(state, exit_)
            yield exit_.at


def _clear_limits(state: CycleState, step: Step) -> Iterator[int]:
    for account in step.gang.account.path:
        if _is_in_the_way(account, step):
            for exit_ in _exits(state, step, _pods_below(state, account)):
                _let_go(state, exit_)
                yield exit_.at
                if not _is_in_the_way(account, step):
                    break


def _pass_time(state: CycleState, step: Step, nodes: Iterable[int], until: int) -> None:
    """What else ends by then leaves room that need not be kept."""
    pods = [pair for node in set(nodes) for pair in state.tenants(node)]
    path = step.gang.account.path
    limited = [account for account in path if min(account.job_limit, *account.capability, UNLIMITED) < UNLIMITED]
    pods += _pods_below(state, limited[-1] if limited else path[0])
    for exit_ in _exits(state, step, dict.fromkeys(pods)):
        if exit_.at <= until:
            _let_go(state, exit_)


def _is_in_the_way(account: Account, step: Step) -> bool:
    return any(obstacle.account is account for obstacle in obstacles(step.gang.account, step.ask))


def _pods_below(state: CycleState, top: Account) -> Iterator[tuple[Gang, Member]]:
    leaves = (gangs for leaf, gangs in state.census.by_leaf.items() if top in leaf.path)
    return ((gang, member) for gangs in leaves for gang in gangs for member in gang.members)


def _exits(state: CycleState, step: Step, pods: Iterable[tuple[Gang, Member]]) -> list[_Exit]:
    """Soonest first. A pod that has overrun has no known end, and of those the oldest job's are expected first."""

    def order(pair: tuple[Gang, Member]) -> tuple[int, int, str]:
        end = end_of(*pair, state.now)
        return _NEVER if end is None or end <= state.now else end, pair[0].workload.created, pair[0].key

    staying = (pair for pair in pods if pair[1].stance in (BOUND, NOMINATED) and pair[0] is not step.gang)
    keyed = sorted(((order(pair), pair) for pair in staying), key=lambda item: item[0])
    exits = []
    for key, group in groupby(keyed, key=lambda item: item[0]):
        pairs = [pair for _, pair in group]
        exits.append(_Exit(key[0], pairs[0][0], [member for _, member in pairs]))
    return exits


def _let_go(state: CycleState, exit_: _Exit) -> None:
    state.move(exit_.gang, [(member, LEAVING, member.node) for member in exit_.members])
