"""Where and when a step will fit, if running pods end in their expected order."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from scheduler_core.cache.expected_ends import NEVER
from scheduler_core.cache.step import Step
from scheduler_core.cycle.reservations import Reservation
from scheduler_core.cycle.reserving.future import Future
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import NOMINATED, TRIAL
from scheduler_core.nodes.capacity import LATER, NodeRequest, Profile, ReservedRoom
from scheduler_core.nodes.layout import layout_of, roomy_domains
from scheduler_core.nodes.placement import demands_of, find_nodes, fit_on
from scheduler_core.nodes.rules import Mask, Numbers
from scheduler_core.queues.accounts import UNLIMITED, Account, obstacles

_ALL_SLOTS = 2**40  # So many pods without requests fill any node.
# How many nodes more than it has pods a step may drain. Foreign pods can keep a node from ever being free enough.
_NODES_DRAINED = 32


def soonest_nodes(session: Session, step: Step, taken: Collection[int]) -> list[int] | None:
    """A node for each of its pods, among those that are not `taken` by other reservations. Nothing may be reserved."""
    usable = np.logical_or.reduce([profile.needs.allowed for profile, _ in step.runs])
    usable[list(taken)] = False
    with session.statement.attempt():
        future = Future(session, step)
        session.capacity.add_many(NodeRequest(()), list(taken), NOMINATED, _ALL_SLOTS)
        tries = (find_nodes(session.capacity, step.runs, NOMINATED) for _ in _draining(session, future, step, usable))
        return next((nodes for nodes in tries if nodes is not None), None)


def _draining(session: Session, future: Future, step: Step, usable: Mask) -> Iterator[None]:
    """Frees more room at each advance: first pods whose end is known, in that order, then the emptiest nodes."""
    yield None
    cells = usable.data
    known = (row for row in future.known_exits_below(session.root) if cells[row[-1].node])
    for _, together in groupby(known, itemgetter(0)):
        for row in together:
            future.vacate(row[-1])
        yield None
    nodes, free = np.flatnonzero(usable), session.capacity.free[LATER]
    emptiness = [free[resource, nodes] // (amount // 1024 + 1) for resource, amount in step.runs[0][0].needs.request]
    order = np.argsort(-np.minimum.reduce(emptiness or [free[-1, nodes]]), kind="stable")
    for node in _by_domain(session, step, nodes[order])[: len(step.members) + _NODES_DRAINED].tolist():
        future.vacate_node(node)
        yield None


def _by_domain(session: Session, step: Step, nodes: Numbers) -> Numbers:
    """Under a hard rule, only nodes that are close together help. Those of the emptiest domain go first."""
    layout = layout_of(step.runs)
    if (tie := next((tie for tie in layout.all_ties if tie.hard and tie.levels), None)) is None:
        return nodes
    is_for_all, capacity = tie in layout.ties, session.capacity
    level, domains = tie.levels[-1], tie.levels[-1].topology.domains[nodes]
    useless = ~roomy_domains(tie, level, demands_of(capacity, step.runs, TRIAL)) & is_for_all
    room = level.sums(min((slots for slots, _ in demands_of(capacity, step.runs, NOMINATED)), key=np.sum))
    return nodes[np.lexsort((domains, -room[domains], useless[domains]))]


def reservation_on(session: Session, step: Step, nodes: list[int]) -> Reservation | None:
    """What the step must keep to start on these nodes. None if it never could."""
    path, resources = step.gang.account.path, range(len(session.resources))
    where = np.array(list(set(nodes)), dtype=np.int64)
    free = session.capacity.free[LATER][:, where]
    held = [([account.holds(resource) for resource in resources], account.running) for account in path]
    with session.statement.attempt():
        future = Future(session, step)
        ends = [*_clear_nodes(session, future, step, nodes), *_clear_limits(future, step)]
        if obstacles(path[0], step.ask) or not (
            _fit(session, step.profiles, nodes) and layout_of(step.runs).holds(nodes)
        ):
            return None
        at = max(ends, default=session.now)
        if at != NEVER:
            _pass_time(session, future, step, set(nodes), at)
        future.start(nodes)
        room = ReservedRoom(where, np.maximum(free - session.capacity.free[LATER][:, where], 0))
        if (devices := session.capacity.devices) and any(profile.needs.devices for profile in step.profiles):
            room.devices = {node: devices.awaited_on(node) for node in where.tolist()}
        quota = {
            account: [max(account.holds(resource) - before[resource], 0) for resource in resources]
            for account, (before, _) in zip(path, held, strict=True)
        }
        job_slots = [account for account, (_, running) in zip(path, held, strict=True) if account.running > running]
    _keep_share(step, quota[path[0]])
    return Reservation(step.gang, step, nodes, None if at == NEVER else at, room, quota, job_slots)


def _keep_share(step: Step, kept: list[int]) -> None:
    """Keeps part of the leaf's deserved share too. If later jobs used it up, the step would start as a borrower."""
    leaf = step.gang.account
    for resource, more in step.ask.growth:
        if step.gang.claims[resource] + more <= leaf.deserved[resource]:
            kept[resource] += max(leaf.limit[resource] - leaf.deserved[resource], 0)


def _fit(session: Session, profiles: list[Profile], nodes: Sequence[int]) -> bool:
    first = profiles[0]
    if first.pod_rules or first.needs.is_wide or profiles.count(first) < len(profiles):
        return fit_on(session.capacity, profiles, nodes, NOMINATED)
    capacity, needs = session.capacity, first.needs
    for node, same in groupby(sorted(nodes)):
        if not (capacity.has_room(needs.request, node, LATER, len(list(same))) and needs.allowed[node]):
            return False
    return True


def _clear_nodes(session: Session, future: Future, step: Step, nodes: Sequence[int]) -> Iterator[int]:
    profiles_on, ended = defaultdict(list), []
    for profile, node in zip(step.profiles, nodes, strict=True):
        profiles_on[node].append(profile)
    for node, profiles in profiles_on.items():
        here = [node] * len(profiles)
        for at, _, _, _, gang, member in () if _fit(session, profiles, here) else future.exits_on(node):
            if future.vacate(member):
                ended.append((gang, member))
            yield at
            if _fit(session, profiles, here):
                break
    future.release(ended)


def _clear_limits(future: Future, step: Step) -> Iterator[int]:
    for account in step.gang.account.path:
        for at, *_, gang, member in future.exits_below(account) if _is_in_the_way(account, step) else ():
            future.end([(gang, member)])
            yield at
            if not _is_in_the_way(account, step):
                break


def _pass_time(session: Session, future: Future, step: Step, nodes: Iterable[int], until: int) -> None:
    """What else ends by then leaves room that need not be kept."""
    if until > session.now:
        path = step.gang.account.path
        limited = [account for account in path if min(account.job_limit, *account.capability, UNLIMITED) < UNLIMITED]
        future.end(row[-2:] for node in nodes for row in future.exits_on(node) if row[0] <= until)
        future.release(row[-2:] for row in future.known_exits_below(limited[-1] if limited else path[0], until))


def _is_in_the_way(account: Account, step: Step) -> bool:
    return any(obstacle.account is account for obstacle in obstacles(step.gang.account, step.ask))
