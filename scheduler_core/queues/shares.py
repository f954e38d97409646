"""Deserved shares: one resource, divided down the tree by weight between each queue's floor and its ceiling."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

from msgspec import Struct

from scheduler_core.model.plan import Decider
from scheduler_core.queues.tree import Branch, Tree

_guarantee, _floor, _ceiling = attrgetter("guarantee"), attrgetter("floor"), attrgetter("ceiling")
_DEMAND, _GUARANTEE = Decider.DEMAND, Decider.GUARANTEE  # An enum's members are slow to look up.


class Terms(Struct, frozen=True, gc=False):
    """A queue's settings for one resource of one node pool. They stand in for those of its spec."""

    weight: int
    guarantee: int
    floor: int
    capability: int | None


ByQueue = Mapping[Branch, Terms]
PLAIN: ByQueue = {}


class Bounds(Struct, frozen=True, gc=False):
    weight: int
    guarantee: int
    floor: int
    ceiling: int
    ceiling_from: Decider


class Share(Struct, frozen=True, gc=False):
    deserved: int
    guarantee: int
    decided_by: Decider


class Division:
    """One resource's shares, which are worked out again only along the paths that a change reaches."""

    def __init__(self, tree: Tree, resource: str) -> None:
        self._tree, self._resource = tree, resource
        self._bounds: dict[Branch, Bounds] = {}
        self.shares: dict[Branch, Share] = {}
        self.terms = PLAIN

    def update(self, pool: int, demand: Mapping[Branch, int], terms: ByQueue = PLAIN) -> dict[Branch, Share]:
        """Gives the shares that have changed, and the root's. `demand` needs only the leaves where it or terms did."""
        bounds, shares, root = self._bounds, self.shares, self._tree.root
        unsettled = self._update_bounds(demand, terms)
        top = bounds[root]
        deserved, decider = (top.ceiling, top.ceiling_from) if top.ceiling < pool else (pool, Decider.POOL)
        changed = {root: Share(deserved, min(top.guarantee, deserved), decider)}
        to_split = [root] if root in unsettled or changed[root] != shares.get(root) else []
        shares.update(changed)
        while to_split:
            branch = to_split.pop()
            limits = [bounds[child] for child in branch.children]
            below = _split(shares[branch].deserved, limits)
            for child, limit, (deserved, decider) in zip(branch.children, limits, below, strict=True):
                share = Share(deserved, limit.guarantee and min(limit.guarantee, deserved), decider)
                if share != shares.get(child):
                    shares[child] = changed[child] = share
                elif child not in unsettled:
                    continue
                if child.children:
                    to_split.append(child)
        return changed

    def _update_bounds(self, demand: Mapping[Branch, int], terms: ByQueue) -> set[Branch]:
        """Gives the queues above those whose bounds have changed."""
        bounds, earlier, self.terms = self._bounds, self.terms, terms
        if not bounds:
            bounds.update(bounds_of(self._tree, self._resource, demand, terms))
            return set(bounds)
        above = {queue for inner in terms if inner.children and terms[inner] != earlier[inner] for queue in inner.path}
        for leaf, amount in demand.items():
            if (fresh := _bounds(leaf, self._resource, amount, (), terms)) != bounds[leaf]:
                bounds[leaf] = fresh
                above.update(leaf.path[1:])
        for branch in sorted(above, key=lambda branch: len(branch.path), reverse=True):
            bounds[branch] = _bounds(branch, self._resource, 0, [bounds[child] for child in branch.children], terms)
        return above


def divide(
    tree: Tree, resource: str, pool: int, demand: Mapping[Branch, int], terms: ByQueue = PLAIN
) -> dict[Branch, Share]:
    """`demand` is read for leaves only."""
    return Division(tree, resource).update(pool, demand, terms)


def bounds_of(tree: Tree, resource: str, demand: Mapping[Branch, int], terms: ByQueue = PLAIN) -> dict[Branch, Bounds]:
    bounds: dict[Branch, Bounds] = {}
    for branch in reversed(tree.branches):
        bounds[branch] = _bounds(branch, resource, demand.get(branch, 0), [bounds[c] for c in branch.children], terms)
    return bounds


def _bounds(branch: Branch, resource: str, demand: int, children: Sequence[Bounds], terms: ByQueue) -> Bounds:
    if terms and (own := terms.get(branch)):
        weight, guarantee, floor, capability = own.weight, own.guarantee, own.floor, own.capability
    else:
        spec, weight = branch.spec, branch.weight
        guarantee, floor = spec.guarantee.get(resource, 0), spec.floor.get(resource, 0)
        capability = spec.capability.get(resource)
    wanted = demand
    if children:
        guarantees = floors = wanted = 0
        for child in children:
            guarantees += child.guarantee
            floors += child.floor
            wanted += child.ceiling
        guarantee, floor = max(guarantee, guarantees), max(floor, floors)

    ceiling, source = (guarantee, _GUARANTEE) if guarantee > wanted else (wanted, _DEMAND)
    if capability is not None and capability < ceiling:
        ceiling, source = capability, Decider.CAPABILITY
    if guarantee or floor:
        guarantee = min(guarantee, ceiling)
        floor = min(ceiling, max(guarantee, floor))
    if not weight and floor < ceiling:
        ceiling, source = floor, Decider.PAUSED
    return Bounds(weight, guarantee, floor, ceiling, source)


def _split(amount: int, children: Sequence[Bounds]) -> list[tuple[int, Decider]]:
    if amount >= sum(map(_ceiling, children)):
        return [(child.ceiling, child.ceiling_from) for child in children]
    if amount < sum(map(_floor, children)):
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
    guaranteed = sum(map(_guarantee, children))
    if amount < guaranteed:
        return [amount * child.guarantee // guaranteed for child in children]
    above = sum(map(_floor, children)) - guaranteed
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
    fixed, following = sum(map(_floor, children)), 0
    for _, bound, weight, joins in turns:
        if following and fixed * weight + following * bound >= amount * weight:
            break
        fixed -= joins * bound
        following += joins * weight
    return amount - fixed, following
