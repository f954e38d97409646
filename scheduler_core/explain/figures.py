"""Each queue's figures, for people and tools."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import compress, cycle, repeat
from operator import sub
from typing import Any

from msgspec.structs import replace

from scheduler_core.cache.ledger import QueueLedger
from scheduler_core.cycle.past_use import PastUse
from scheduler_core.model.amounts import Amounts
from scheduler_core.model.plan import Decider, PoolFigures, QueueFigures
from scheduler_core.queues.accounts import SHARE_SCALE, Account

_AMOUNTS_KEPT = 16_384
_NOTHING: Amounts = {}


class Figures:
    """Lives as long as its ledger, and gives the same object again for a queue whose figures have not changed."""

    def __init__(self, queues: QueueLedger) -> None:
        self.queues = queues
        self._accounts = [account for account in queues.accounts.values() if not account.branch.hidden]
        self._open = {
            account
            for account in self._accounts
            if queues.tree.is_leaf(account.branch) and not (account.branch.paused_by or account.branch.closed_by)
        }
        places = {account: place for place, account in enumerate(self._accounts)}
        self._parents = [places[account.path[1]] if account.path[1:] else 0 for account in self._accounts]
        self._named = lru_cache(_AMOUNTS_KEPT)(partial(_named, queues.columns.resources))
        self._free = lru_cache(_AMOUNTS_KEPT // 16)(self._name_free)
        self._columns, width = queues.columns, queues.columns.width
        self._slices = {name: slice(at * width, (at + 1) * width) for at, name in enumerate(queues.columns.pools)}
        self._paused_pools = {pool for account in self._accounts for pool in account.paused_pools}
        self._last: dict[Account, tuple[object, QueueFigures]] = {}
        self._last_of_all: tuple[object, list[QueueFigures]] = None, []
        self._held = [(account, [-1], [-1]) for account in self._accounts]

    def of_queues(self) -> list[QueueFigures]:
        """As the accounts stand now."""
        queues = self.queues
        numbers = [(*a.demand, *a.deserved, *a.guarantee, *a.claims, *a.allocated) for a in self._accounts]
        hidden = [queues.accounts[branch].demand.copy() for branch in queues.tree.hidden.values()]
        limited = {account for account in self._accounts if account.running >= account.job_limit}
        if self._last_of_all[0] != (basis := (numbers, hidden, limited, queues.pool)):
            self._last_of_all = basis, list(self._work_out(numbers, limited))
        return self._last_of_all[1]

    def _work_out(self, numbers: Sequence[object], limited: set[Account]) -> Iterator[QueueFigures]:
        queues, accounts, shares, columns = self.queues, self._accounts, self.queues.shares_in_play(), self._columns
        starting = [account in self._open and limited.isdisjoint(account.path) for account in accounts]
        entitlements = map(queues.entitlements, columns.shared)
        entitled = [[amounts[account.branch].deserved for account in accounts] for amounts in entitlements]
        available = [
            self._available(column, self._starting_in(column, starting)) for column in range(len(columns.names))
        ]
        deciders = [[amounts[account.branch].decided_by for account in accounts] for amounts in shares.values()]
        in_play, terms = tuple(shares), [division.terms for division in queues.divisions if division.terms]
        bases: Iterator[tuple[Any, ...]] = zip(
            numbers, _by_queue(entitled), _by_queue(deciders), repeat(in_play), strict=False
        )
        for account, basis, free in zip(accounts, bases, _by_queue(available), strict=False):
            last_basis, figures = self._last.get(account, (None, None))
            if columns.pools:
                basis += ([by_queue.get(account.branch) for by_queue in terms],)
            in_all, by_pool = self._free(free)
            if figures is None or basis != last_basis:
                decided_by = dict(zip(in_play, basis[2], strict=True))
                if columns.pools:
                    figures = self._over_pools(account, basis[1], in_all, by_pool, decided_by)
                else:
                    by_name = {columns.names[column]: decider for column, decider in decided_by.items()}
                    figures = self._of_queue(account, basis[1], in_all, by_name, {})
            else:
                figures = _with_available(figures, in_all, by_pool)
            self._last[account] = basis, figures
            yield figures

    def _name_free(self, available: tuple[int, ...]) -> tuple[Amounts, list[Amounts]]:
        """In all, and in each node pool. No pool has more than the limits on the sum leave."""
        width, end = self._columns.width, self._columns.sums.start
        if not self._columns.pools:
            return self._named(*available), []
        free = list(map(min, available[:end], cycle(available[end:])))
        in_all = self._named(*(min(sum(free[row::width]), available[end + row]) for row in range(width)))
        return in_all, [self._named(*free[own]) for own in self._slices.values()]

    def past_use(self, past: PastUse) -> dict[str, Amounts]:
        return {account.name: _named(self._columns.names, *past.of(account)) for account in self._accounts}

    def changed_holdings(self) -> Iterator[tuple[str, Amounts, Amounts]]:
        """The name, allocated and deserved of each queue where those differ from the last call."""
        for account, allocated, deserved in self._held:
            if account.allocated != allocated or account.deserved != deserved:
                allocated[:], deserved[:] = account.allocated, account.deserved
                yield account.name, self.summed(allocated), self.summed(deserved)

    def summed(self, amounts: Sequence[int]) -> Amounts:
        """By the names of the resources. Equal amounts share one dict, so the caller must not change it."""
        return self._named(*amounts[self._columns.sums.start :])

    def node_pools(self) -> dict[str, Amounts]:
        return {name: self._named(*self.queues.pool[own]) for name, own in self._slices.items()}

    def _of_queue(
        self,
        account: Account,
        entitlement: Sequence[int],
        available: Amounts,
        decided_by: dict[str, Decider],
        node_pools: dict[str, PoolFigures],
    ) -> QueueFigures:
        branch = account.branch
        return QueueFigures(
            spec=branch.spec,
            parent=branch.parent.name if branch.parent else None,
            leaf=self.queues.tree.is_leaf(branch),
            weight=branch.weight,
            state="Closed" if branch.closed_by and branch.spec.state == "Open" else branch.spec.state,
            paused=branch.paused_by is not None,
            demand=self.summed(account.demand),
            entitlement=self._named(*entitlement),
            deserved=self.summed(account.deserved),
            guaranteed=self.summed(account.guarantee),
            allocated=self.summed(account.allocated),
            reserved=self.summed(list(map(sub, account.claims, account.allocated))),
            available=available,
            share=_share(account, self._columns.shared),
            decided_by=decided_by,
            node_pools=node_pools,
        )

    def _over_pools(
        self,
        account: Account,
        entitlement: Sequence[int],
        available: Amounts,
        free: list[Amounts],
        decided_by: dict[int, Decider],
    ) -> QueueFigures:
        columns, named, branch = self._columns, self._named, account.branch
        width, names = columns.width, columns.resources
        reserved, by_pool = list(map(sub, account.claims, account.allocated)), {}
        for pool, (name, own) in enumerate(self._slices.items()):
            by_pool[name] = PoolFigures(
                branch.weight_in(name),
                *self._limits(account, own),
                named(*account.demand[own]),
                named(*entitlement[own]),
                named(*account.deserved[own]),
                named(*account.guarantee[own]),
                named(*account.allocated[own]),
                named(*reserved[own]),
                free[pool],
                _share(account, columns.of_pool(pool)),
                {names[c - own.start]: decided_by[c] for c in columns.of_pool(pool) if c in decided_by},
            )
        # A sum is put down to what decided its largest part.
        parts = sorted(decided_by, key=lambda column: (account.deserved[column], account.demand[column], -column))
        largest = {column % width: decided_by[column] for column in parts}
        return self._of_queue(
            account,
            [sum(entitlement[row::width]) for row in range(width)],
            available,
            {names[row]: largest[row] for row in sorted(largest)},
            by_pool,
        )

    def _limits(self, account: Account, own: slice) -> tuple[Amounts, Amounts, Amounts]:
        """Its guarantee, floor and capability in one node pool."""
        spec = account.branch.spec
        if not (spec.guarantee or spec.floor or spec.capability or spec.node_pools):
            return _NOTHING, _NOTHING, _NOTHING
        by_resource = zip(self._columns.resources, self.queues.divisions[own], strict=True)
        terms = {
            name: division.terms[account.branch] for name, division in by_resource if account.branch in division.terms
        }
        return (
            {name: given.guarantee for name, given in terms.items() if given.guarantee},
            {name: given.floor for name, given in terms.items() if given.floor > given.guarantee},
            {name: given.capability for name, given in terms.items() if given.capability is not None},
        )

    def _starting_in(self, column: int, starting: list[bool]) -> list[bool]:
        pool = column // self._columns.width
        if pool not in self._paused_pools:
            return starting
        return [may and pool not in account.paused_pools for may, account in zip(starting, self._accounts, strict=True)]

    def _available(self, resource: int, starting: list[bool]) -> list[int]:
        """How much more each queue could claim. `starting` says which are leaves that may start a job."""
        queues, accounts, parents = self.queues, self._accounts, self._parents
        unclaimed = queues.pool[resource] - queues.root.claims[resource]
        available = [0] * len(accounts)
        if unclaimed <= 0:
            return available
        inward: list[int] = []  # For each queue, by how much `inside` may rise under the limits above it.
        for account, parent in zip(accounts, parents, strict=True):
            held = account.holds(resource)
            growth = account.limit[resource] - held
            if inward and inward[parent] < growth:
                growth = inward[parent]
            inward.append((growth if growth > 0 else 0) + held - account.inside[resource])
        for place in reversed(range(len(accounts))):
            account = accounts[place]
            most = inward[place] + account.inside[resource] - account.claims[resource]
            available[place] = min(most, unclaimed, most if starting[place] else available[place])
            if place:
                available[parents[place]] += available[place]
        return available


def _with_available(figures: QueueFigures, in_all: Amounts, by_pool: list[Amounts]) -> QueueFigures:
    """One pod that comes or goes changes this for every queue."""
    if not by_pool:
        return figures if in_all == figures.available else replace(figures, available=in_all)
    pools = {
        name: own if own.available == free else replace(own, available=free)
        for (name, own), free in zip(figures.node_pools.items(), by_pool, strict=True)
    }
    is_same = in_all == figures.available and pools == figures.node_pools
    return figures if is_same else replace(figures, available=in_all, node_pools=pools)


def _share(account: Account, columns: range) -> float | None:
    share = account.scaled_share(columns)
    return None if share is None else share / SHARE_SCALE


def _named(resources: Sequence[str], *amounts: int) -> Amounts:
    return dict(compress(zip(resources, amounts, strict=True), amounts))


def _by_queue(by_resource: list[list[Any]]) -> Iterator[tuple[Any, ...]]:
    return zip(*by_resource, strict=True) if by_resource else repeat(())
