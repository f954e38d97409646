"""Deserved shares: one resource, divided down the tree by weight between each queue's floor and its ceiling."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scheduler_core.plan import Decider
from scheduler_core.tree import Branch, Tree


class Bounds(NamedTuple):
    weight: int
    guarantee: int
    floor: int
    ceiling: int
    ceiling_from: Decider


class Share(NamedTuple):
    deserved: int
    guarantee: int
    decided_by: Decider


class Division:
    """One resource's shares, which are worked out again only along the paths that a change reaches."""

    def __init__(self, tree: Tree, resource: str) -> None:
        self._tree, self._resource = tree, resource
        self._demand: Mapping[Branch, int] = {}
        self._bounds: dict[Branch, Bounds] = {}
        self.shares: dict[Branch, Share] = {}

    def update(self, pool: int, demand: Mapping[Branch, int]) -> dict[Branch, Share]:
        """Gives the shares that have changed, and the root's. `demand` is read for leaves only."""
        bounds, shares, root = self._bounds, self.shares, self._tree.root
        unsettled = self._update_bounds(demand)
        top = bounds[root]
        deserved, decider = (top.ceiling, top.ceiling_from) if top.ceiling < pool else (pool, Decider.POOL)
        changed = {root: Share(deserved, min(top.guarantee, deserved), decider)}
        if changed[root] != shares.get(root):
            unsettled.add(root)
        shares.update(changed)
        for branch in self._tree.branches:
            if branch in unsettled and branch.children:
                below = _split(shares[branch].deserved, [bounds[child] for child in branch.children])
                for child, (deserved, decider) in zip(branch.children, below, strict=True):
                    if (share := (deserved, min(bounds[child].guarantee, deserved), decider)) != shares.get(child):
                        shares[child] = changed[child] = Share(*share)
                        unsettled.add(child)
        return changed

    def _update_bounds(self, demand: Mapping[Branch, int]) -> set[Branch | None]:
        """Gives the parents of the queues whose bounds have changed."""
        bounds, before, self._demand = self._bounds, self._demand, demand
        parents: set[Branch | None] = set()
        for branch in reversed(self._tree.branches):
            if branch in parents or branch not in bounds or demand.get(branch) != before.get(branch):
                fresh = _bounds(branch, self._resource, demand.get(branch, 0), [bounds[c] for c in branch.children])
                if fresh != bounds.get(branch):
                    bounds[branch] = fresh
                    parents.add(branch.parent)
        return parents


def divide(tree: Tree, resource: str, pool: int, demand: Mapping[Branch, int]) -> dict[Branch, Share]:
    """`demand` is read for leaves only."""
    return Division(tree, resource).update(pool, demand)


def bounds_of(tree: Tree, resource: str, demand: Mapping[Branch, int]) -> dict[Branch, Bounds]:
    bounds: dict[Branch, Bounds] = {}
    for branch in reversed(tree.branches):
        bounds[branch] = _bounds(branch, resource, demand.get(branch, 0), [bounds[c] for c in branch.children])
    return bounds


def _bounds(branch: Branch, resource: str, demand: int, children: Sequence[Bounds]) -> Bounds:
    spec = branch.spec
    guarantee, floor, wanted = spec.guarantee.get(resource, 0), spec.floor.get(resource, 0), demand
    if children:
        guarantee = max(guarantee, sum(child.guarantee for child in children))
        floor = max(floor, sum(child.floor for child in children))
        wanted = sum(child.ceiling for child in children)

    ceiling, source = (guarantee, Decider.GUARANTEE) if guarantee > wanted else (wanted, Decider.DEMAND)
    if (capability := spec.capability.get(resource)) is not None and capability < ceiling:
        ceiling, source = capability, Decider.CAPABILITY
    guarantee = min(guarantee, ceiling)
    floor = min(ceiling, max(guarantee, floor))
    if not branch.weight and floor < ceiling:
        ceiling, source = floor, Decider.PAUSED
    return Bounds(branch.weight, guarantee, floor, ceiling, source)


def _split(amount: int, children: Sequence[Bounds]) -> list[tuple[int, Decider]]:
    if amount >= sum(child.ceiling for child in children):
        return [(child.ceiling, child.ceiling_from) for child in children]
    if amount < sum(child.floor for child in children):
        return [
            (portion, Decider.SHORTFALL if child.ceiling else child.ceiling_from)
            for portion, child in zip(_ration_floors(amount, children), children, strict=True)
        ]
    rest, weights = _water_level(amount, children)
    return [_clamp(child.weight * rest // weights, child) for child in children]


def _clamp(by_weight: int, child: Bounds) -> tuple[int, Decider]:
    if by_weight >= child.ceiling or child.floor == child.ceiling:
        return child.ceiling, child.ceiling_from
    if by_weight < child.floor:
        return child.floor, Decider.GUARANTEE if child.floor == child.guarantee else Decider.FLOOR
    return by_weight, Decider.WEIGHT


def _ration_floors(amount: int, children: Sequence[Bounds]) -> list[int]:
    guaranteed = sum(child.guarantee for child in children)
    if amount < guaranteed:
        return [amount * child.guarantee // guaranteed for child in children]
    above = sum(child.floor for child in children) - guaranteed
    return [child.guarantee + (amount - guaranteed) * (child.floor - child.guarantee) // above for child in children]


def _water_level(amount: int, children: Sequence[Bounds]) -> tuple[int, int]:
    """The amount for one unit of weight at which the clamped shares add up, as (numerator, denominator)."""
    # A child follows the level from floor / weight to ceiling / weight. The shift keeps that order exact in integers.
    turns = sorted(
        ((bound << 128) // child.weight, bound, child.weight, joins)
        for child in children
        if child.floor < child.ceiling
        for bound, joins in ((child.floor, 1), (child.ceiling, -1))
    )
    fixed, following = sum(child.floor for child in children), 0
    for _, bound, weight, joins in turns:
        if following and fixed * weight + following * bound >= amount * weight:
            break
        fixed -= joins * bound
        following += joins * weight
    return amount - fixed, following
