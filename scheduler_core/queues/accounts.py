"""What every queue claims and holds while a plan is made, and the limits on that.

Figures are lists with one place for each of the `Columns`, here called a resource, and cover a queue's whole subtree.
"""

from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from msgspec import Struct

from scheduler_core.model.amounts import in_node_pool
from scheduler_core.model.node_pools import Columns, QuotaCharge
from scheduler_core.queues.shares import Share
from scheduler_core.queues.tree import Branch

UNLIMITED = 2**256
# Two different fractions of amounts differ by more than 2**-200, so shares scaled by this compare exactly.
SHARE_SCALE = 2**200

NO_CHARGE = QuotaCharge(())

# What jobs add to a leaf, in one flat list so that entries are quick to sum and subtract: their demand, claims,
# allocated, leaving and drivers by resource, and then how many of them have started and how many drivers they run.
Entry = list[int]
_CLAIMS = 1


class Account:
    def __init__(self, branch: Branch, parent: "Account | None", columns: Columns) -> None:
        self.branch, self.name, spec, resources = branch, branch.name, branch.spec, columns.names
        self.path: tuple[Account, ...] = (self, *parent.path) if parent else (self,)
        self.children: list[Account] = []
        if parent:
            parent.children.append(self)
        capability = spec.capability | {
            in_node_pool(pool, resource): amount
            for pool, own in spec.node_pools.items()
            for resource, amount in own.capability.items()
        }
        self.capability = [capability.get(resource, UNLIMITED) for resource in resources]
        self.has_pool_limits: bool = bool(spec.node_pools or (parent and parent.has_pool_limits))
        self.paused_pools: frozenset[int] = parent.paused_pools if parent else frozenset()
        if spec.node_pools:
            self.paused_pools |= {at for at, name in enumerate(columns.pools) if spec.in_node_pool(name).weight == 0}
        # With node pools, the ledger sets the floor in each as demand moves.
        guarantee, floor = ({}, {}) if columns.pools else (spec.guarantee, spec.floor)
        self.floor = [max(guarantee.get(resource, 0), floor.get(resource, 0)) for resource in resources]  # Its own.
        self.limit = self.capability.copy()  # On the root, the pool as well. Reservations lower it.
        self.job_limit = UNLIMITED if branch.spec.max_running_jobs is None else branch.spec.max_running_jobs
        zeros = [0] * len(resources)
        self.demand, self.deserved, self.guarantee = zeros.copy(), zeros.copy(), zeros.copy()
        self.claims, self.allocated, self.leaving, self.drivers = (zeros.copy() for _ in range(4))
        self.inside = zeros  # A leaf's claims, or what the children hold.
        self.running = self.driver_count = 0
        # For each figure of an entry, its list in this queue and in all above it.
        own = (self.demand, self.claims, self.allocated, self.leaving, self.drivers)
        above = parent._upwards if parent else [()] * len(own)
        self._upwards: list[tuple[list[int], ...]] = [(mine, *rest) for mine, rest in zip(own, above, strict=True)]
        self._places = _places_in_an_entry(len(own), len(resources))

    def subtree(self) -> list["Account"]:
        found = [self]
        for account in found:
            found += account.children
        return found

    def holds(self, resource: int) -> int:
        guarantee, inside = self.guarantee[resource], self.inside[resource]
        return guarantee if guarantee > inside else inside

    def scaled_share(self, resources: range) -> int | None:
        """The largest claims ÷ deserved over these; None where it claims what it does not deserve at all."""
        most, out_of, shares = 0, 1, self.deserved
        for resource in resources:
            if (claimed := self.claims[resource]) * out_of > most * shares[resource]:
                most, out_of = claimed, shares[resource]
        return most * SHARE_SCALE // out_of if out_of else None

    def set_share(self, resource: int, share: Share) -> None:
        self.deserved[resource] = share.deserved
        if share.guarantee != self.guarantee[resource]:
            held, self.guarantee[resource] = self.holds(resource), share.guarantee
            _carry(self.path[1:], resource, self.holds(resource) - held)

    def claim(self, resource: int, amount: int) -> None:
        for claims in self._upwards[_CLAIMS]:
            claims[resource] += amount
        _carry(self.path, resource, amount)

    def post(self, changes: Entry) -> None:
        """Adds to a leaf and all above it."""
        for place, figure, resource in compress(self._places, changes):
            change = changes[place]
            for figures in self._upwards[figure]:
                figures[resource] += change
            if figure == _CLAIMS:
                _carry(self.path, resource, change)
        if jobs := changes[-2]:
            for account in self.path:
                account.running += jobs
        self.driver_count += changes[-1]


@lru_cache(maxsize=16)
def _places_in_an_entry(figures: int, resources: int) -> list[tuple[int, int, int]]:
    return [(place, *divmod(place, resources)) for place in range(figures * resources)]


class Ask(Struct, frozen=True, gc=False, cache_hash=True):
    """What a step would add to its leaf."""

    charge: QuotaCharge
    claim: QuotaCharge  # Less than the charge where minResources covers it, and more where that starts to count.
    driver: QuotaCharge  # That of its Spark drivers, if their group has no minResources.
    starts: bool  # Whether it takes one of max-running-jobs.
    # What must stay within deserved: the claim, with a 0 for each other resource of the charge. It leaves out the
    # pools that only serve the step's accelerator pods, and the sums over node pools unless a claim is in no pool.
    touches: tuple[tuple[int, int], ...]

    @property
    def growth(self) -> QuotaCharge:
        return QuotaCharge(tuple([item for item in self.touches if item[1]]))


class Limit(Enum):
    HOLDING = auto()
    JOBS = auto()
    DRIVERS = auto()


class Obstacle(NamedTuple):
    limit: Limit
    account: Account
    resource: int = 0
    amount: int = 0


def charge_of(amounts: Sequence[int]) -> QuotaCharge:
    return QuotaCharge(tuple([(resource, amount) for resource, amount in enumerate(amounts) if amount]))


def _carry(path: Sequence[Account], resource: int, amount: int) -> None:
    """Adds to what is inside the first queue, and passes on what its guarantee does not absorb."""
    for account in path:
        account.inside[resource] += amount
        if guarantee := account.guarantee[resource]:
            after = account.inside[resource]
            amount = max(guarantee, after) - max(guarantee, after - amount)


def obstacles(leaf: Account, ask: Ask) -> list[Obstacle]:
    """The limits that it would break, from the leaf up. A new kind of limit goes here."""
    found = []
    for resource, amount in ask.claim:
        rise = amount
        for account in leaf.path:
            after = account.inside[resource] + rise
            if account.guarantee[resource] and (rise := after - account.holds(resource)) <= 0:
                break
            if after > account.limit[resource]:
                found.append(Obstacle(Limit.HOLDING, account, resource, amount))
    if ask.starts:
        found += [Obstacle(Limit.JOBS, account) for account in leaf.path if account.running >= account.job_limit]
    if leaf.driver_count:
        found += [
            Obstacle(Limit.DRIVERS, account, resource, amount)
            for resource, amount in ask.driver
            for account in leaf.path
            if 2 * (account.drivers[resource] + amount) > account.limit[resource]
        ]
    return found


def still_occupied(leaf: Account, ask: Ask) -> Account | None:
    """A queue whose capability has room for a bind only once its leaving pods have gone."""
    claim = dict(ask.claim)
    for resource, amount in ask.charge:
        for account in leaf.path:
            if account.leaving[resource]:
                claimed = account.claims[resource] + claim[resource] if resource in claim else 0
                taken = max(account.allocated[resource] + amount, claimed)
                if taken + account.leaving[resource] > account.capability[resource]:
                    return account
    return None


def first_overuse(leaf: Account, ask: Ask) -> tuple[Account, int] | None:
    """The lowest queue below the root that would be above its deserved share, and in which resource."""
    lowest, reach = None, len(leaf.path) - 1
    for resource, amount in ask.touches:
        for level in range(reach):
            account = leaf.path[level]
            after = account.inside[resource] + amount
            if after > account.deserved[resource]:
                lowest, reach = (account, resource), level
                break
            if account.guarantee[resource]:
                amount = max(after - account.holds(resource), 0)
    return lowest


def levels_within_deserved(leaf: Account, ask: Ask) -> int:
    """How many queues, counted from the leaf up, would stay within their deserved shares."""
    overuse = first_overuse(leaf, ask)
    return len(leaf.path) - (len(overuse[0].path) if overuse else 1)


def dominant_resource(charge: QuotaCharge, pool: Sequence[int]) -> int | None:
    """The one of which it is the largest share of the pool."""
    return max(charge, key=lambda item: item[1] / max(pool[item[0]], 1))[0] if charge else None


def floor_covering(leaf: Account, ask: Ask, pool: Sequence[int]) -> Account | None:
    """The lowest queue that would stay within its floor or guarantee, which must name the dominant resource."""
    for account in leaf.path[:-1]:
        if any(floor := account.floor) and (dominant := dominant_resource(ask.charge, pool)) is not None:
            named = (
                account.claims[resource] + more <= floor[resource] for resource, more in ask.touches if floor[resource]
            )
            if floor[dominant] and all(named):
                return account
    return None
