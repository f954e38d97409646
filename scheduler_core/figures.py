"""Each queue's figures, for people and tools."""

from collections.abc import Iterable, Mapping

from scheduler_core.amounts import Amounts, say, say_named
from scheduler_core.ledger import Account
from scheduler_core.order import SHARE_SCALE, scaled_share
from scheduler_core.plan import Decider, QueueFigures
from scheduler_core.reasons import say_names
from scheduler_core.shares import Share, divide
from scheduler_core.state import CycleState
from scheduler_core.tree import Branch


class Figures:
    def __init__(self, state: CycleState) -> None:
        self._state = state
        self._demand = {branch: [0] * len(state.resources) for branch in state.tree.branches}
        for leaf, gangs in state.by_leaf.items():
            wanted = [sum(amounts) for amounts in zip(*(gang.demand for gang in gangs), strict=True)]
            for branch in leaf.branch.path:
                self._demand[branch] = [a + b for a, b in zip(self._demand[branch], wanted, strict=True)]
        self._entitled = [
            divide(state.tree, name, pool, {b: self._demand[b][at] if b.hidden else pool for b in state.tree.branches})
            for at, (name, pool) in enumerate(zip(state.resources, state.pool, strict=True))
        ]

    def of_queues(self) -> list[QueueFigures]:
        """As the state stands now."""
        available = [self._available(resource) for resource in range(len(self._state.resources))]
        return [
            self._of_queue(account, [amounts[account] for amounts in available])
            for account in self._state.accounts.values()
            if not account.branch.hidden
        ]

    def named(self, amounts: Iterable[int]) -> Amounts:
        return {name: amount for name, amount in zip(self._state.resources, amounts, strict=True) if amount}

    def shortfalls(self) -> list[str]:
        return [
            f"The guarantees and floors below queue {branch.name} exceed the "
            f"{say_named(name, shares[branch].deserved)} that it deserves, "
            f"so they are scaled down: {_portions(name, short, shares)}."
            for name, shares in zip(self._state.resources, self._state.shares, strict=True)
            for branch in self._state.tree.branches
            if (short := [child for child in branch.children if shares[child].decided_by is Decider.SHORTFALL])
        ]

    def _of_queue(self, account: Account, available: list[int]) -> QueueFigures:
        state, branch, share = self._state, account.branch, scaled_share(account)
        return QueueFigures(
            spec=branch.spec,
            parent=branch.parent.name if branch.parent else None,
            leaf=state.tree.is_leaf(branch),
            weight=branch.weight,
            state="Closed" if branch.closed_by and branch.spec.state == "Open" else branch.spec.state,
            paused=branch.paused_by is not None,
            demand=self.named(self._demand[branch]),
            entitlement=self.named(shares[branch].deserved for shares in self._entitled),
            deserved=self.named(account.deserved),
            guaranteed=self.named(account.guarantee),
            allocated=self.named(account.allocated),
            reserved=self.named(
                claimed - bound for claimed, bound in zip(account.claims, account.allocated, strict=True)
            ),
            available=self.named(available),
            share=None if share is None else share / SHARE_SCALE,
            decided_by={
                name: shares[branch].decided_by for name, shares in zip(state.resources, state.shares, strict=True)
            },
        )

    def _available(self, resource: int) -> dict[Account, int]:
        state = self._state
        unclaimed = max(state.pool[resource] - state.root.claims[resource], 0)
        growth: dict[Account, int] = {}  # By how much its holding may rise.
        for account in state.accounts.values():
            growth[account] = max(account.limit[resource] - account.holds(resource), 0)
            if account is not state.root:
                parent = account.path[1]
                above = growth[parent] + parent.holds(resource) - parent.inside[resource]
                growth[account] = min(growth[account], above)

        available: dict[Account, int] = {}
        for account in reversed(state.accounts.values()):
            most = min(growth[account] + account.holds(resource) - account.claims[resource], unclaimed)
            if self._starts_jobs(account):
                available[account] = most
            else:
                available[account] = min(most, sum(available[child] for child in account.children))
        return available

    def _starts_jobs(self, account: Account) -> bool:
        branch = account.branch
        return (
            self._state.tree.is_leaf(branch)
            and not (branch.hidden or branch.paused_by or branch.closed_by)
            and not any(above.at_job_limit for above in account.path)
        )


def _portions(resource: str, queues: list[Branch], shares: Mapping[Branch, Share]) -> str:
    return say_names([f"{queue.name} gets {say(resource, shares[queue].deserved)}" for queue in queues])
