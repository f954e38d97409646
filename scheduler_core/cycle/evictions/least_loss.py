"""A lower bound on what any victims for a step would lose, for a small part of the time of a search.

It asks only for enough of one resource at a time, and lets a pod go in part. So real victims can only lose more.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from heapq import nsmallest
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import NO_NODE, Member
from scheduler_core.cache.step import Step
from scheduler_core.cycle.evictions.cost import Costs
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.session import Session
from scheduler_core.nodes.capacity import LATER, NodeNeeds
from scheduler_core.queues.accounts import Account, Limit, obstacles
from scheduler_core.workloads.workload import FREE_RUN_TIME, memo_of

_ROUNDING = 1 + 1e-9  # Rates are floats.
_rate = attrgetter("rate")


class _Lot(Struct, gc=False):
    """Like pods of one job, as a source of one resource."""

    gang: Gang
    members: Sequence[Member]
    amount: int  # Of each.
    rate: float  # The loss for each unit of it.
    least: int  # The loss if any of them goes.


class _Leaf(NamedTuple):
    gangs: list[Gang]  # Those that have started.
    sheltered: list[Gang]  # Those of them that something may still spare for a time.
    lots: dict[int, list[_Lot]]  # By resource.


class LeastLoss:
    def __init__(self, session: Session, costs: Costs) -> None:
        self._session, self._costs = session, costs
        self._leaves: dict[Account, _Leaf] = {}

    def note_change(self, leaf: Account) -> None:
        self._leaves.pop(leaf, None)

    def is_at_least(self, loss: int, policy: EvictionPolicy, until: int) -> bool:
        """Whether all victims that could make room lose that much, and none stops being spared before `until`."""
        now, leaves, spared = self._session.now, [self._of(leaf) for leaf in policy.leaves()], set()
        for gang in (gang for leaf in leaves for gang in leaf.sheltered):
            whole, surplus = policy.spared_until(gang, whole=True), policy.spared_until(gang, whole=False)
            cooled = [member.pod.cools_at(now) for member in gang.members] if gang.holding.has_cooldown else ()
            if any(now < end < until for end in (whole, surplus, *cooled)):
                return False
            if (surplus if gang.has_surplus else whole) > now and not gang.pending:
                spared.add(gang)

        def cheapest_first(resource: int) -> list[_Lot]:
            lots = [lot for leaf in leaves for lot in self._lots(leaf, resource) if lot.least < loss]
            return sorted([lot for lot in lots if lot.gang not in spared] if spared else lots, key=_rate)

        return any(bound >= loss * _ROUNDING for bound in self._bounds(policy.step, cheapest_first))

    def _bounds(self, step: Step, lots: Callable[[int], list[_Lot]]) -> Iterator[float]:
        """One for each resource that the nodes lack, and for each limit in the way."""
        columns, free, path = self._session.columns, self._session.capacity.free[LATER], step.gang.account.path
        for profile, count in step.runs:
            needs = profile.needs
            for resource, amount in sorted(needs.request, key=lambda item: item[0] not in columns.accelerators):
                if (short := count - int(np.maximum(free[resource][needs.allowed] // amount, 0).sum())) > 0:
                    yield _for_slots(short, needs, amount, free[resource].tolist(), lots(resource))
        for limit, account, column, amount in obstacles(path[0], step.ask):
            if limit is Limit.HOLDING and not any(queue.guarantee[column] for queue in path[: path.index(account)]):
                excess = account.inside[column] + amount - max(account.limit[column], account.guarantee[column])
                # What is claimed and not allocated may go with any victim.
                excess -= account.claims[column] - account.allocated[column]
                yield _for_amount(excess, lots(column % columns.width))

    def _of(self, leaf: Account) -> _Leaf:
        if leaf not in self._leaves:
            gangs = [gang for gang in self._session.by_leaf.get(leaf, ()) if gang.started]
            now, least = self._session.now, leaf.branch.setting("min_run_time") or 0
            sheltered = [
                gang
                for gang in gangs
                if gang.holding.has_cooldown
                or (
                    (least or gang.workload.memo)
                    and max(least, memo_of(gang.workload).respite) > gang.workload.age(now)
                )
            ]
            self._leaves[leaf] = _Leaf(gangs, sheltered, {})
        return self._leaves[leaf]

    def _lots(self, leaf: _Leaf, resource: int) -> list[_Lot]:
        if resource not in leaf.lots:
            now, size, lots = self._session.now, self._costs.size, leaf.lots.setdefault(resource, [])
            for gang in leaf.gangs:
                for stake in gang.holding.stakes:
                    if amount := stake.request.get(resource):
                        seconds = stake.seconds(now) * stake.runs
                        loss = size(stake.charge) * seconds * (seconds > FREE_RUN_TIME)
                        least = loss if gang.has_surplus else loss * len(stake.members)
                        lots.append(_Lot(gang, stake.members, amount, loss / amount, least))
        return leaf.lots[resource]


def _for_slots(count: int, needs: NodeNeeds, wanted: int, free: list[int], lots: Sequence[_Lot]) -> float:
    """The least loss that makes room for so many more pods, each of which wants that much of what is `free`."""
    allowed, prices, spent = needs.allowed.data, [], defaultdict[int, float](float)
    for lot in lots:
        for member in lot.members:
            if (node := member.node) != NO_NODE and allowed[node]:
                level = free[node]
                end = free[node] = level + lot.amount
                if (next_slot := level + wanted - level % wanted if level > 0 else wanted) <= end:
                    for slot in range(next_slot, end + 1, wanted)[:count]:
                        prices.append(spent.pop(node, 0) + lot.rate * (slot - level))
                        level = slot
                spent[node] += lot.rate * (end - level)
    return sum(nsmallest(count, prices)) if len(prices) >= count else math.inf


def _for_amount(amount: int, lots: Sequence[_Lot]) -> float:
    """The least loss that frees so much, anywhere."""
    loss = 0.0
    for lot in lots:
        if amount <= 0:
            break
        taken = min(lot.amount * len(lot.members), amount)
        loss, amount = loss + lot.rate * taken, amount - taken
    return math.inf if amount > 0 else loss
