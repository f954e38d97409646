"""Each queue's figures, for people and tools."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import compress, repeat
from operator import sub
from typing import Any

from msgspec.structs import replace

from scheduler_core.cache.ledger import QueueLedger
from scheduler_core.cycle.past_use import PastUse
from scheduler_core.model.amounts import Amounts
from scheduler_core.model.plan import Decider, QueueFigures
from scheduler_core.queues.accounts import SHARE_SCALE, Account

_AMOUNTS_KEPT = 16_384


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
        self._named = lru_cache(_AMOUNTS_KEPT)(partial(_named, queues.resources))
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
        queues, accounts, shares = self.queues, self._accounts, self.queues.shares_in_play()
        starting = [account in self._open and limited.isdisjoint(account.path) for account in accounts]
        entitlements = map(queues.entitlements, range(len(queues.resources)))
        entitled = [[amounts[account.branch].deserved for account in accounts] for amounts in entitlements]
        available = [self._available(resource, starting) for resource in range(len(queues.resources))]
        deciders = [[amounts[account.branch].decided_by for account in accounts] for amounts in shares.values()]
        names = tuple(shares)
        bases = zip(numbers, _by_queue(entitled), _by_queue(deciders), repeat(names), strict=False)
        for account, basis, free in zip(accounts, bases, _by_queue(available), strict=False):
            last_basis, figures = self._last.get(account, (None, None))
            if figures is None or basis != last_basis:
                figures = self._of_queue(account, basis[1], free, dict(zip(names, basis[2], strict=True)))
            elif (amounts := self._named(*free)) != figures.available:
                # One pod that comes or goes changes this for every queue.
                figures = replace(figures, available=amounts)
            self._last[account] = basis, figures
            yield figures

    def past_use(self, past: PastUse) -> dict[str, Amounts]:
        return {account.name: _named(self.queues.resources, *past.of(account)) for account in self._accounts}

    def changed_holdings(self) -> Iterator[tuple[str, Amounts, Amounts]]:
        """The name, allocated and deserved of each queue where those differ from the last call."""
        for account, allocated, deserved in self._held:
            if account.allocated != allocated or account.deserved != deserved:
                allocated[:], deserved[:] = account.allocated, account.deserved
                yield account.name, self._named(*allocated), self._named(*deserved)

    def named(self, amounts: Iterable[int]) -> Amounts:
        """By the names of the resources. Equal amounts share one dict, so the caller must not change it."""
        return self._named(*amounts)

    def _of_queue(
        self, account: Account, entitlement: Sequence[int], available: Sequence[int], decided_by: dict[str, Decider]
    ) -> QueueFigures:
        branch, share = account.branch, account.scaled_share()
        return QueueFigures(
            spec=branch.spec,
            parent=branch.parent.name if branch.parent else None,
            leaf=self.queues.tree.is_leaf(branch),
            weight=branch.weight,
            state="Closed" if branch.closed_by and branch.spec.state == "Open" else branch.spec.state,
            paused=branch.paused_by is not None,
            demand=self.named(account.demand),
            entitlement=self.named(entitlement),
            deserved=self.named(account.deserved),
            guaranteed=self.named(account.guarantee),
            allocated=self.named(account.allocated),
            reserved=self.named(map(sub, account.claims, account.allocated)),
            available=self.named(available),
            share=None if share is None else share / SHARE_SCALE,
            decided_by=decided_by,
        )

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


def _named(resources: Sequence[str], *amounts: int) -> Amounts:
    return dict(compress(zip(resources, amounts, strict=True), amounts))


def _by_queue(by_resource: list[list[Any]]) -> Iterator[tuple[Any, ...]]:
    return zip(*by_resource, strict=True) if by_resource else repeat(())
