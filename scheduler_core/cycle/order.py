"""Whose turn it is: a walk down the tree, each time to the queue that has, and has had, the least for its weight."""

import heapq
import math
from bisect import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import attrgetter, sub

from scheduler_core.cache.gang import Gang, by_order
from scheduler_core.cache.member import PendingMember
from scheduler_core.cache.step import Step
from scheduler_core.cycle.pool_steps import minimums_in, waiting_for
from scheduler_core.cycle.session import Session
from scheduler_core.cycle.users import UserShares
from scheduler_core.model.pod_state import WAITING
from scheduler_core.nodes.capacity import Profile
from scheduler_core.queues.accounts import Account

_created = attrgetter("workload.created")


def steps_of(session: Session, gangs: Sequence[Gang], pool: int) -> Iterator[Step]:
    """A leaf's steps in order. Each is offered once, and the caller places it, or not, before asking for the next.

    A job is passed over, and noted in `lookalikes`, if one like it that runs no longer has just been left waiting.
    """
    line, lookalikes = sorted(gangs, key=by_order), session.lookalikes
    places = list(map(by_order, line))  # As they were, since a job's place changes when it starts or is evicted.
    left_waiting: dict[Hashable, tuple[float, Gang]] = {}
    reservations, is_limited = session.reservations, gangs[0].tenancy.protected_up_to
    for passed, gang in enumerate(line, 1):
        if gang.complete:
            yield from surplus_steps(gang, pool)
            continue
        likeness: Hashable
        likeness, run_time = gang.likeness or gang.find_likeness()
        if is_limited and likeness and session.protected.covers(gang):
            likeness = likeness, "protected"
        if likeness and reservations.standing and reservations.overruns.found and reservations.overruns.beside(gang):
            likeness = likeness, "doubted"
        if (ahead := left_waiting.get(likeness)) and ahead[0] <= run_time:
            lookalikes[gang] = ahead[1]
            continue
        lookalikes.pop(gang, None)
        for step in minimums_in(session, gang, pool) if gang.options else gang.steps():
            yield step
            if gang.complete:
                if gang.counts[WAITING]:  # Its surplus joins the part of the line that the loop has yet to reach.
                    places.insert(place := bisect(places, gang.order, passed), gang.order)
                    line.insert(place, gang)
                break
        if likeness and not gang.complete:
            left_waiting[likeness] = run_time, gang


def steps_by_user(session: Session, gangs: Sequence[Gang], pool: int) -> Iterator[Step]:
    """The same for a leaf whose users take turns. Each user's own jobs keep their order."""
    shares, by_user = UserShares(session.cache, session.past_use, gangs[0].account), defaultdict(list)
    for gang in gangs:
        by_user[gang.user].append(gang)
    heap = [
        (shares.of(user), min(gang.workload.created for gang in own), user, steps_of(session, own, pool))
        for user, own in by_user.items()
    ]
    heapq.heapify(heap)
    while heap:
        _, oldest, user, steps = heapq.heappop(heap)
        if step := next(steps, None):
            before = step.gang.claims
            yield step
            if step.members[0].state is not WAITING:
                shares.add(user, map(sub, step.gang.claims, before))
            heapq.heappush(heap, (shares.of(user), oldest, user, steps))


def surplus_steps(gang: Gang, pool: int) -> Iterator[Step]:
    """Its waiting pods one by one. Once one is left unplaced, the rest of that shape are skipped."""
    if gang.minimum.subgroups:
        yield from _surplus_subgroups(gang, pool)
        return
    passed_over: set[Profile] = set()
    shapes = len(gang.open_steps())
    for member in gang.placeable:
        if len(passed_over) >= shapes:
            return
        if member.state is WAITING and member.profile not in passed_over:
            if gang.evicted_whole or not gang.complete:
                return
            if step := Step(gang, [member]).in_pool(pool):
                yield step
            if member.state is WAITING:
                passed_over.add(member.profile)


def _surplus_subgroups(gang: Gang, pool: int) -> Iterator[Step]:
    """The same, where a subgroup's pods start together. Its further pods can join it once it has started."""
    offered: set[PendingMember] = set()
    passed_over: set[Hashable] = set()
    while units := gang.units([m for m in gang.placeable if m.state is WAITING and m not in offered]):
        for unit in units:
            if gang.evicted_whole or not gang.complete:
                return
            offered.update(unit)
            whole = Step(gang, unit)
            if gang.minimum.splits_a_subgroup(member.pod for member in unit) or whole.runs in passed_over:
                continue
            if step := whole.in_pool(pool):
                yield step
            if unit[0].state is WAITING:
                passed_over.add(whole.runs)


def use_for_weight(claims: Iterable[int], past_use: Iterable[int], pool: Iterable[int], weight: int) -> float:
    """Among siblings of one priority, the least goes first. The amounts are by resource."""
    figures = zip(claims, past_use, pool, strict=True)
    use = max([(claimed + past) / whole for claimed, past, whole in figures if whole], default=0)
    return use / weight if weight else math.inf


class _Lane:
    """A queue with steps left in this pass."""

    def __init__(self, session: Session, account: Account, pool: int) -> None:
        self._session, self.account, self._columns = session, account, session.columns.of_pool(pool)
        self._weight = (
            account.branch.weight_in(session.columns.pools[pool])
            if account.has_pool_limits and session.columns.pools
            else account.branch.weight
        )
        self.children: list[tuple[tuple[int, float, int, str], _Lane]] = []
        self.steps: Iterator[Step] = iter(())
        self.by_age: list[Gang] = []  # Newest first.
        self.oldest = 0

    def rank(self) -> tuple[tuple[int, float, int, str], "_Lane"]:
        spec = self.account.branch.spec
        return (-spec.priority, self._use(), self.oldest, spec.name), self

    def _use(self) -> float:
        """With past use turned off, it is the queue's share: claims against what it deserves now."""
        session, account = self._session, self.account
        if not session.settings.half_life:
            return math.inf if (share := account.scaled_share(self._columns)) is None else share
        own = slice(self._columns.start, self._columns.stop)
        return use_for_weight(account.claims[own], session.past_use.of(account)[own], session.pool[own], self._weight)

    def find_oldest(self) -> None:
        while len(self.by_age) > 1 and not self.by_age[-1].counts[WAITING]:
            self.by_age.pop()
        if self.by_age:
            self.oldest = self.by_age[-1].workload.created
        elif self.children:
            self.oldest = min(lane.oldest for _, lane in self.children)


def walk(session: Session, pool: int) -> Iterator[Step]:
    """Every step that waits for a node pool, in an order that takes account of those which the caller places."""
    root = _lanes(session, pool)
    while root.children:
        path = [root]
        while path[-1].children:
            path.append(path[-1].children[0][1])
        step = next(path[-1].steps, None)
        if step:
            yield step
            if step.members[0].state is WAITING:
                continue
        # Up the path, each queue takes its new place among its siblings, or leaves them if it has no step left.
        spent, aged = step is None, True
        for level in range(len(path) - 1, 0, -1):
            lane, siblings = path[level], path[level - 1].children
            if spent:
                heapq.heappop(siblings)
                spent = not siblings
                continue
            if aged:
                before = lane.oldest
                lane.find_oldest()
                aged = lane.oldest != before
            if len(siblings) > 1:
                heapq.heapreplace(siblings, lane.rank())


def leaves_in_turn(session: Session, pool: int) -> Iterator[Account]:
    """Those with a step waiting, in the order in which the walk would reach them if it placed nothing."""
    stack = [lane for _, lane in sorted(_lanes(session, pool).children, reverse=True)]
    while stack:
        lane = stack.pop()
        stack += [child for _, child in sorted(lane.children, reverse=True)]
        if not lane.children:
            yield lane.account


def _lanes(session: Session, pool: int) -> _Lane:
    lanes = {session.root: _Lane(session, session.root, pool)}
    for leaf, gangs in session.waiting_in.items():
        waiting = [gang for gang in gangs if gang.counts[WAITING] and gang.placeable]
        if waiting := waiting_for(session, waiting, pool) if session.columns.pools else waiting:
            for account in leaf.path:
                if account in lanes:
                    break
                lanes[account] = _Lane(session, account, pool)
            lanes[leaf].steps = (steps_by_user if leaf.branch.tenancy.order else steps_of)(session, waiting, pool)
            lanes[leaf].by_age = sorted(waiting, key=_created, reverse=True)
    for account in sorted(lanes, key=lambda account: -len(account.path))[:-1]:
        lanes[account].find_oldest()
        heapq.heappush(lanes[account.path[1]].children, lanes[account].rank())
    return lanes[session.root]
