"""Each queue's figures, for people and tools."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from operator import sub

from scheduler_core.amounts import Amounts, say, say_named
from scheduler_core.census import Census
from scheduler_core.ledger import Account
from scheduler_core.order import SHARE_SCALE, scaled_share
from scheduler_core.plan import Decider, QueueFigures
from scheduler_core.reasons import say_names
from scheduler_core.shares import Share, divide
from scheduler_core.tree import Branch


class Figures:
    """Lives as long as its census, and gives the same object again for a queue whose figures have not changed."""

    def __init__(self, census: Census) -> None:
        self._census = census
        self._accounts = [account for account in census.accounts.values() if not account.branch.hidden]
        self._open = {
            account
            for account in self._accounts
            if census.tree.is_leaf(account.branch) and not (account.branch.paused_by or account.branch.closed_by)
        }
        self._entitlements = lru_cache(len(census.resources))(self._entitled)
        self._last: dict[Account, tuple[object, QueueFigures]] = {}
        self._held: dict[Account, list[int]] = {}
        self._has_floors = any(branch.spec.guarantee or branch.spec.floor for branch in census.tree.branches)

    def of_queues(self) -> list[QueueFigures]:
        """As the accounts stand now."""
        census, found = self._census, []
        resources = range(len(census.resources))
        hidden = [census.accounts[branch] for branch in census.tree.hidden.values()]
        entitled = [self._entitlements(r, census.pool[r], tuple(a.demand[r] for a in hidden)) for r in resources]
        limited = [account for account in self._accounts if account.running >= account.job_limit]
        starting = {account for account in self._open if not any(top in account.path for top in limited)}
        available = [self._available(resource, starting) for resource in resources]
        shares = self._shares_in_play()
        for account in self._accounts:
            branch = account.branch
            outside = (
                [amounts[branch].deserved for amounts in entitled],
                [amounts[account] for amounts in available],
                {name: amounts[branch].decided_by for name, amounts in shares.items()},
            )
            numbers = (*account.demand, *account.deserved, *account.guarantee, *account.claims, *account.allocated)
            if account not in self._last or self._last[account][0] != (numbers, outside):
                self._last[account] = (numbers, outside), self._of_queue(account, *outside)
            found.append(self._last[account][1])
        return found

    def changed_holdings(self) -> Iterator[tuple[str, Amounts, Amounts]]:
        """The name, allocated and deserved of each queue where those differ from the last call."""
        for account in self._accounts:
            if (numbers := account.allocated + account.deserved) != self._held.get(account):
                self._held[account] = numbers
                yield account.name, self.named(account.allocated), self.named(account.deserved)

    def named(self, amounts: Iterable[int]) -> Amounts:
        return {name: amount for name, amount in zip(self._census.resources, amounts, strict=True) if amount}

    def shortfalls(self) -> list[str]:
        if not self._has_floors:
            return []
        return [
            f"The guarantees and floors below queue {branch.name} exceed the "
            f"{say_named(name, shares[branch].deserved)} that it deserves, "
            f"so they are scaled down: {_portions(name, short, shares)}."
            for name, shares in self._shares_in_play().items()
            for branch in self._census.tree.branches
            if (short := [child for child in branch.children if shares[child].decided_by is Decider.SHORTFALL])
        ]

    def _shares_in_play(self) -> dict[str, dict[Branch, Share]]:
        census = self._census
        return {
            name: census.shares[resource]
            for resource, name in enumerate(census.resources)
            if census.pool[resource] or census.root.demand[resource]
        }

    def _entitled(self, resource: int, pool: int, hidden_demands: tuple[int, ...]) -> dict[Branch, Share]:
        tree = self._census.tree
        demand = dict.fromkeys(tree.branches, pool) | dict(zip(tree.hidden.values(), hidden_demands, strict=True))
        return divide(tree, self._census.resources[resource], pool, demand)

    def _of_queue(
        self, account: Account, entitlement: list[int], available: list[int], decided_by: dict[str, Decider]
    ) -> QueueFigures:
        branch, share = account.branch, scaled_share(account)
        return QueueFigures(
            spec=branch.spec,
            parent=branch.parent.name if branch.parent else None,
            leaf=self._census.tree.is_leaf(branch),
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

    def _available(self, resource: int, starting: set[Account]) -> dict[Account, int]:
        census = self._census
        unclaimed = max(census.pool[resource] - census.root.claims[resource], 0)
        inward: dict[Account, int] = {}  # By how much what is inside it may rise.
        for account in self._accounts:
            held = account.holds(resource)
            growth = max(account.limit[resource] - held, 0)
            if account is not census.root:
                growth = min(growth, inward[account.path[1]])
            inward[account] = growth + held - account.inside[resource]

        available = dict.fromkeys(self._accounts, 0)
        for account in reversed(self._accounts):
            most = min(inward[account] + account.inside[resource] - account.claims[resource], unclaimed)
            available[account] = most if account in starting else min(most, available[account])
            if account is not census.root:
                available[account.path[1]] += available[account]
        return available


def _portions(resource: str, queues: list[Branch], shares: Mapping[Branch, Share]) -> str:
    return say_names([f"{queue.name} gets {say(resource, shares[queue].deserved)}" for queue in queues])
