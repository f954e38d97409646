"""A queue's weight and limits in each node pool. Its plain guarantee, floor and capability go where its demand is."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import add, mul, sub

from scheduler_core.queues.shares import Terms
from scheduler_core.queues.tree import Branch, Tree

ByPool = list[int]  # Amounts of one resource.
Sizes = Mapping[str, ByPool]  # What there is of every resource.


class PoolTerms:
    """For one resource."""

    def __init__(self, tree: Tree, pools: Sequence[str], resource: str) -> None:
        self._pools, self._resource = pools, resource
        # Children come before their parents. All other queues have their plain weight, and no limit.
        self.branches = [branch for branch in reversed(tree.branches) if self._has_terms(branch)]
        own = set(self.branches)
        self._above = {branch: next((other for other in branch.path[1:] if other in own), None) for branch in own}

    def work_out(
        self, sizes: Sizes, demand_of: Callable[[Branch], ByPool], favoured: Sequence[Sequence[bool]] = ()
    ) -> list[dict[Branch, Terms]]:
        """By pool. `demand_of` covers a subtree. `favoured` has, for each of `branches`, the pools to serve first."""
        found: list[dict[Branch, Terms]] = [{} for _ in self._pools]
        # What the queues with terms below each one add up to: guarantees, floors, and the demand that they cut off.
        below: defaultdict[Branch | None, list[ByPool]] = defaultdict(lambda: [[0] * len(self._pools)] * 3)
        for place, branch in enumerate(self.branches):
            demand, (guarantees, floors, cut) = demand_of(branch), below[branch]
            wanted = list(map(sub, demand, cut))
            terms = self._of_queue(branch, sizes, wanted, favoured[place] if favoured else (), guarantees, floors)
            ceilings = list(map(_ceiling, terms, wanted))
            floors = [min(own.floor, ceiling) for own, ceiling in zip(terms, ceilings, strict=True)]
            passed_up, above = (
                ([own.guarantee for own in terms], floors, map(sub, demand, ceilings)),
                self._above[branch],
            )
            below[above] = [list(map(add, *pair)) for pair in zip(below[above], passed_up, strict=True)]
            for by_queue, own in zip(found, terms, strict=True):
                by_queue[branch] = own
        return found

    def _of_queue(
        self, branch: Branch, sizes: Sizes, wanted: ByPool, favoured: Sequence[bool], guarantees: ByPool, floors: ByPool
    ) -> list[Terms]:
        """`guarantees` and `floors` are its children's, which its own must cover first."""
        spec, resource = branch.spec, self._resource
        given, plain = [spec.in_node_pool(pool) for pool in self._pools], spec.capability.get(resource)
        limits = [_least(plain, own.capability.get(resource)) for own in given]
        room = list(map(_within, sizes[resource], limits))
        wanted = list(map(min, wanted, room))

        paused = [not all(queue.weight_in(pool) for queue in branch.path) for pool in self._pools]
        # One pool after another: equal parts of a guarantee could each be too small for the job that it is meant for.
        filled = partial(_filled, order=sorted(range(len(room)), key=paused.__getitem__))

        def spread(amounts: ByPool, total: int, how: Callable[[ByPool, ByPool, int], ByPool] = filled) -> ByPool:
            return how(how(amounts, list(map(mul, wanted, favoured)), total) if favoured else amounts, wanted, total)

        guarantees = [max(own.guarantee.get(resource, 0), held) for own, held in zip(given, guarantees, strict=True)]
        if amount := spec.guarantee.get(resource, 0):
            lacking = [sum(not sizes[name][at] for name in spec.guarantee if name in sizes) for at in range(len(room))]
            is_idle = favoured and not any(favoured)
            # What is left goes where there is demand, else to the pools that lack least of what else is guaranteed.
            order = sorted(range(len(room)), key=lambda at: (not room[at], paused[at], not wanted[at], lacking[at]))
            guarantees = _filled(guarantees if is_idle else spread(guarantees, amount), room, amount, order)
            guarantees[order[0]] += max(amount - sum(guarantees), 0)
        guarantees = list(map(_within, guarantees, limits))

        own_floors = [own.floor.get(resource, 0) for own in given]
        floors = list(map(max, guarantees, floors, map(min, own_floors, wanted)))
        floors = list(map(max, spread(floors, spec.floor.get(resource, 0)), own_floors))

        if plain is not None and sum(map(max, guarantees, wanted)) > plain:
            guarantees = _raised([0] * len(room), guarantees, plain)
            limits = list(spread(_raised(guarantees, list(map(min, floors, wanted)), plain), plain, _raised))
        return list(map(Terms, map(branch.weight_in, self._pools), guarantees, floors, limits))

    def _has_terms(self, branch: Branch) -> bool:
        spec = branch.spec
        return bool(spec.node_pools) or self._resource in spec.guarantee | spec.floor | spec.capability


def _raised(amounts: ByPool, wanted: ByPool, total: int) -> ByPool:
    """Each rises by the same, and to no more than is wanted of it, until they add up to `total`."""
    result, left = amounts.copy(), total - sum(amounts)
    gaps = sorted((gap, pool) for pool, gap in enumerate(map(sub, wanted, amounts)) if gap > 0) if left > 0 else []
    for served, (gap, pool) in enumerate(gaps):
        more = min(gap, left // (len(gaps) - served))
        result[pool] += more
        left -= more
    return result


def _filled(amounts: ByPool, wanted: ByPool, total: int, order: Sequence[int]) -> ByPool:
    """One after another rises to what is wanted of it, until they add up to `total`."""
    result = amounts.copy()
    for pool in order:
        result[pool] += max(min(total - sum(result), wanted[pool] - result[pool]), 0)
    return result


def _least(one: int | None, other: int | None) -> int | None:
    return other if one is None else _within(one, other)


def _within(amount: int, limit: int | None) -> int:
    return amount if limit is None else min(amount, limit)


def _ceiling(terms: Terms, wanted: int) -> int:
    return _within(max(terms.guarantee, wanted if terms.weight else min(wanted, terms.floor)), terms.capability)
