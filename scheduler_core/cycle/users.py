"""`order: users`: within a leaf, the user who holds, and has had, the least goes next."""

from collections import defaultdict
from collections.abc import Iterable
from operator import add, sub

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.cache.gang import Gang
from scheduler_core.cycle.past_use import PastUse
from scheduler_core.queues.accounts import Account


class UserShares:
    """Each user's claims and past use in one leaf, summed over the node pools."""

    def __init__(self, cache: ClusterCache, past_use: PastUse, leaf: Account) -> None:
        self._sums = slice(cache.columns.sums.start, None)
        self._pool = cache.queues.pool[self._sums]
        self._use = defaultdict(lambda: [0] * len(self._pool), past_use.by_user(leaf))
        for gang in cache.queues.by_leaf[leaf]:
            if gang.started:
                self.add(gang.user, gang.claims)

    def add(self, user: str, claims: Iterable[int]) -> None:
        self._use[user] = list(map(add, self._use[user], list(claims)[self._sums]))

    def of(self, user: str) -> float:
        """The largest part of the pool, over the resources."""
        return max([use / whole for use, whole in zip(self._use[user], self._pool, strict=True) if whole], default=0)


def deal_turns(shares: UserShares, waiting: list[Gang]) -> None:
    """Gives each job the share that its user would have by its turn. Admission and reservations go by that."""
    for gang in sorted(waiting, key=lambda gang: gang.lasting_order):
        gang.turn = shares.of(gang.user)
        gang.take_place()
        shares.add(gang.user, map(sub, gang.demand, gang.claims))
