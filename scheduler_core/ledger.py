"""What every queue claims and holds while a plan is made, and the limits on that.

Figures are lists with one place for each resource, and cover a queue's whole subtree.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from scheduler_core.nodes.room import Request
from scheduler_core.shares import Share
from scheduler_core.tree import Branch, Tree

UNLIMITED = 2**256


@dataclass(eq=False)
class Account:
    branch: Branch
    capability: list[int]
    limit: list[int]  # The capability, and on the root the pool as well.
    deserved: list[int]
    guarantee: list[int]
    path: tuple["Account", ...] = field(default=(), repr=False)
    children: list["Account"] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        size = len(self.deserved)
        self.claims, self.allocated, self.leaving, self.drivers = ([0] * size for _ in range(4))
        self.inside = [0] * size  # A leaf's claims, or what the children hold.
        self.running = self.driver_count = 0

    @property
    def name(self) -> str:
        return self.branch.name

    def holds(self, resource: int) -> int:
        return max(self.guarantee[resource], self.inside[resource])

    def is_above_deserved(self, resource: int) -> bool:
        return self.inside[resource] > self.deserved[resource]

    def rises(self, resource: int, amount: int) -> Iterator[tuple["Account", int]]:
        """The queues from this leaf up whose holding would rise if it claimed more, and to what."""
        for account in self.path:
            after = account.inside[resource] + amount
            amount = after - account.holds(resource)
            if amount <= 0:
                return
            yield account, after

    def claim(self, resource: int, amount: int) -> None:
        carried = amount
        for account in self.path:
            account.claims[resource] += amount
            if carried:
                guarantee, before = account.guarantee[resource], account.inside[resource]
                account.inside[resource] = before + carried
                carried = max(guarantee, before + carried) - max(guarantee, before)

    @property
    def at_job_limit(self) -> bool:
        limit = self.branch.spec.max_running_jobs
        return limit is not None and self.running >= limit


class Ask(NamedTuple):
    """What a step would add to its leaf."""

    request: Request
    claim: Request  # Less than the request where minResources covers it, and more where it starts to count.
    driver: Request  # What its Spark drivers request, if their group has no minResources.
    starts: bool

    @property
    def resources(self) -> set[int]:
        return {resource for resource, _ in (*self.request, *self.claim)}


class Limit(Enum):
    HOLDING = auto()
    JOBS = auto()
    DRIVERS = auto()


class Obstacle(NamedTuple):
    limit: Limit
    account: Account
    resource: int = 0
    amount: int = 0


def open_accounts(
    tree: Tree, resources: Sequence[str], pool: Sequence[int], shares: Sequence[Mapping[Branch, Share]]
) -> dict[Branch, Account]:
    accounts: dict[Branch, Account] = {}
    for branch in tree.branches:
        capability = [branch.spec.capability.get(resource, UNLIMITED) for resource in resources]
        account = accounts[branch] = Account(
            branch,
            capability,
            limit=capability if branch.parent else list(map(min, capability, pool)),
            deserved=[share[branch].deserved for share in shares],
            guarantee=[share[branch].guarantee for share in shares],
        )
        account.path = tuple(accounts[step] for step in branch.path)
        if branch.parent:
            parent = accounts[branch.parent]
            parent.children.append(account)
            parent.inside = [held + kept for held, kept in zip(parent.inside, account.guarantee, strict=True)]
    return accounts


def obstacles(leaf: Account, ask: Ask) -> Iterator[Obstacle]:
    for resource, amount in ask.claim:
        for account, held in leaf.rises(resource, amount):
            if held > account.limit[resource]:
                yield Obstacle(Limit.HOLDING, account, resource, amount)
    if ask.starts:
        yield from (Obstacle(Limit.JOBS, account) for account in leaf.path if account.at_job_limit)
    if leaf.driver_count:
        for resource, amount in ask.driver:
            for account in leaf.path:
                if 2 * (account.drivers[resource] + amount) > account.limit[resource]:
                    yield Obstacle(Limit.DRIVERS, account, resource, amount)


def within_limits(leaf: Account, ask: Ask) -> bool:
    return next(obstacles(leaf, ask), None) is None


def still_occupied(leaf: Account, ask: Ask) -> Account | None:
    """A queue whose capability has room for a bind only once its leaving pods have gone."""
    claim = dict(ask.claim)
    for resource, amount in ask.request:
        for account in leaf.path:
            if account.leaving[resource]:
                claimed = account.claims[resource] + claim[resource] if resource in claim else 0
                taken = max(account.allocated[resource] + amount, claimed)
                if taken + account.leaving[resource] > account.capability[resource]:
                    return account
    return None


def first_overuse(leaf: Account, ask: Ask) -> tuple[Account, int] | None:
    """The lowest queue below the root that would be above its deserved share, and in which resource."""
    claim, lowest = dict(ask.claim), None
    reach = len(leaf.path) - 1
    for resource in sorted(ask.resources):
        amount = claim.get(resource, 0)
        for level in range(reach):
            account = leaf.path[level]
            after = account.inside[resource] + amount
            if after > account.deserved[resource]:
                lowest, reach = (account, resource), level
                break
            amount = max(after - account.holds(resource), 0)
    return lowest


def levels_within_deserved(leaf: Account, ask: Ask) -> int:
    """How many queues, counted from the leaf up, would stay within their deserved shares."""
    overuse = first_overuse(leaf, ask)
    return len(leaf.path) - (len(overuse[0].path) if overuse else 1)
