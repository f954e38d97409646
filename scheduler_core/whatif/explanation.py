"""How a queue's deserved share of one resource came about, from the same arithmetic that the engine divides by."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from scheduler_core.model.amounts import say
from scheduler_core.model.objects import Queue
from scheduler_core.model.plan import Decider
from scheduler_core.model.reasons import say_names
from scheduler_core.queues.shares import bounds_of, divide
from scheduler_core.queues.tree import Branch, Tree

_NAMED_SIBLINGS = 3


class Portion(NamedTuple):
    """One queue's part of what its parent has. `floor` and `ceiling` are the bounds that its subtree gives it."""

    queue: str
    weight: int
    demand: int
    guarantee: int
    floor: int
    ceiling: int
    capability: int | None
    deserved: int
    decided_by: Decider


class Level(NamedTuple):
    """One step down the tree. For the root, `divided` is the pool."""

    parent: str | None
    divided: int
    own: Portion
    siblings: list[Portion]  # The pods that still run in the parent itself are one, under the parent's name.
    parts: tuple[tuple[str, "Level"], ...] = ()  # If it is a sum over node pools: the same step in each.


def explain(queues: Mapping[str, Queue], demand: Mapping[str, int], resource: str, pool: int, name: str) -> list[Level]:
    """From the root down to `name`, if that is in the tree. `demand` covers subtrees, as in a plan."""
    tree = Tree(queues)
    if name not in tree.named:
        return []
    own_demand = {
        branch.name: max(demand.get(branch.name, 0) - sum(demand.get(child.name, 0) for child in branch.children), 0)
        for branch in tree.branches
    }
    tree = Tree(queues, running_in=[queue for queue, amount in own_demand.items() if amount])
    wanted = {branch: own_demand[branch.name] for branch in tree.branches}
    bounds, shares = bounds_of(tree, resource, wanted), divide(tree, resource, pool, wanted)

    def portion(branch: Branch) -> Portion:
        asks = wanted[branch] if branch.hidden else demand.get(branch.name, 0)
        bound, share, capability = bounds[branch], shares[branch], branch.spec.capability.get(resource)
        limits = (bound.guarantee, bound.floor, bound.ceiling, capability)
        return Portion(branch.name, bound.weight, asks, *limits, share.deserved, share.decided_by)

    levels = []
    for branch in reversed(tree.named[name].path):
        if parent := branch.parent:
            siblings = [portion(other) for other in parent.children if other is not branch]
            levels.append(Level(parent.name, shares[parent].deserved, portion(branch), siblings))
        else:
            levels.append(Level(None, pool, portion(branch), []))
    return levels


def summed(by_pool: Mapping[str, list[Level]]) -> list[Level]:
    """The explanations of one queue's share in each node pool, as one."""
    found = []
    for levels in zip(*by_pool.values(), strict=True):
        siblings = defaultdict(list)
        for sibling in (sibling for level in levels for sibling in level.siblings):
            siblings[sibling.queue].append(sibling)
        own, parts = _sum([level.own for level in levels]), tuple(zip(by_pool, levels, strict=True))
        divided = sum(level.divided for level in levels)
        found.append(Level(levels[0].parent, divided, own, list(map(_sum, siblings.values())), parts))
    return found


def _sum(portions: list[Portion]) -> Portion:
    limits = [portion.capability for portion in portions]
    amounts = ("demand", "guarantee", "floor", "ceiling", "deserved")
    sums: dict[str, Any] = {name: sum(getattr(portion, name) for portion in portions) for name in amounts}
    largest = max(portions, key=lambda portion: (portion.deserved, portion.demand))
    return largest._replace(
        capability=None if None in limits else sum(filter(None, limits)),
        **sums,
    )


def say_level(level: Level, resource: str) -> str:
    own = level.own
    if level.parts:
        parts = [(pool, part) for pool, part in level.parts if part.own.demand or part.own.deserved]
        said = (f"In node pool {pool}: {say_level(part, resource)}" for pool, part in parts)
        return " ".join(said) or say_level(level._replace(parts=()), resource)
    if level.parent is None:
        if own.decided_by is Decider.POOL:
            return f"The pool has {say(resource, level.divided)}, and the queues want all of it."
        return f"The pool has {say(resource, level.divided)}. {_say_bound(own, 'The root', resource)}"
    lead = f"{level.parent} has {say(resource, level.divided)}."
    if own.decided_by is not Decider.WEIGHT:
        return f"{lead} {_say_bound(own, own.queue, resource)}"

    fixed = [other for other in level.siblings if other.decided_by is not Decider.WEIGHT]
    rivals = [other for other in level.siblings if other.decided_by is Decider.WEIGHT]
    rest = level.divided - sum(other.deserved for other in fixed)
    sentences = [lead, *_say_fixed(fixed, level.parent, resource)]
    what = "that" if rest == level.divided else f"the other {say(resource, rest)}"
    if rivals:
        weights = say_names([f"{_name(other, level.parent)} {other.weight}" for other in (own, *rivals)])
        whole = own.weight + sum(other.weight for other in rivals)
        sentences.append(f"Weights split {what} ({weights}), so {own.queue} gets {own.weight}/{whole} of it.")
    else:
        sentences.append(f"No sibling competes for {what}, so {own.queue} gets it.")
    return " ".join(sentences)


def _say_bound(own: Portion, name: str, resource: str) -> str:
    amount = say(resource, own.deserved)
    # A paused queue's waiting jobs are blocked, so it may well have no demand to be cut down.
    match own.decided_by if own.weight or own.deserved else Decider.PAUSED:
        case Decider.CAPABILITY:
            return f"{name} wants {say(resource, own.demand)}, but its capability stops it at {amount}."
        case Decider.GUARANTEE:
            return f"{name} gets its guarantee of {amount}, whatever its weight or demand."
        case Decider.FLOOR:
            return f"Its weight would give {name} less, so its floor of {amount} decides."
        case Decider.PAUSED:
            return f"{name} is paused, so it gets {f'only its floor of {amount}' if own.deserved else 'none'}."
        case Decider.SHORTFALL:
            return (
                "The guarantees and floors below it add up to more, and are scaled down: "
                f"{name} gets {amount} instead of {say(resource, own.floor)}."
            )
    if own.deserved < own.demand:
        return f"{name} wants {say(resource, own.demand)}, but limits below it let it use only {amount}."
    if own.deserved > own.demand:
        return f"{name} gets {amount}: all that it wants, and what is guaranteed below it."
    return f"{name} wants only {amount}, and gets all of that." if own.deserved else f"{name} asks for none just now."


def _say_fixed(fixed: list[Portion], parent: str, resource: str) -> list[str]:
    holders = sorted((other for other in fixed if other.deserved), key=lambda other: -other.deserved)
    clauses = [
        f"{_name(other, parent)} {_verb(other)} {say(resource, other.deserved)}" for other in holders[:_NAMED_SIBLINGS]
    ]
    if rest := holders[_NAMED_SIBLINGS:]:
        amount = say(resource, sum(other.deserved for other in rest))
        clauses.append(f"{len(rest):,} more {'takes' if len(rest) == 1 else 'take'} {amount}")
    if idle := [_name(other, parent) for other in fixed if not other.deserved]:
        clauses.append(f"none goes to {say_names(idle)}")
    return [f"Of that, {'; '.join(clauses)}."] if clauses else []


def _verb(portion: Portion) -> str:
    return {
        Decider.CAPABILITY: "stops at its capability of",
        Decider.GUARANTEE: "has a guarantee of",
        Decider.FLOOR: "has a floor of",
        Decider.PAUSED: "is paused at its floor of",
    }.get(portion.decided_by, "wants only" if portion.deserved == portion.demand else "takes")


def _name(portion: Portion, parent: str) -> str:
    return "the work that still runs in it" if portion.queue == parent else portion.queue
