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


def divide(tree: Tree, resource: str, pool: int, demand: Mapping[Branch, int]) -> dict[Branch, Share]:
    """`demand` is read for leaves only."""
    bounds = bounds_of(tree, resource, demand)
    top = bounds[tree.root]
    portions = {tree.root: (top.ceiling, top.ceiling_from) if top.ceiling < pool else (pool, Decider.POOL)}
    for branch in tree.branches:
        if branch.children:
            below = _split(portions[branch][0], [bounds[child] for child in branch.children])
            portions.update(zip(branch.children, below, strict=True))
    return {
        branch: Share(deserved, min(bounds[branch].guarantee, deserved), decider)
        for branch, (deserved, decider) in portions.items()
    }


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
