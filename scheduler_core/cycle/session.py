"""What all parts of one cycle share. The word is Volcano's."""

from collections import defaultdict

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.cache.gang import Gang, by_key, by_order
from scheduler_core.cache.member import Member
from scheduler_core.cycle.draining import Draining
from scheduler_core.cycle.loans import Loans
from scheduler_core.cycle.overruns import Overruns
from scheduler_core.cycle.past_use import PastUse
from scheduler_core.cycle.protected import ProtectedRoom
from scheduler_core.cycle.reservations import Reservations
from scheduler_core.cycle.statement import Statement
from scheduler_core.cycle.users import UserShares, deal_turns
from scheduler_core.model.objects import Move
from scheduler_core.model.plan import Deferral
from scheduler_core.model.pod_state import NOMINATED, PodState
from scheduler_core.queues.accounts import Account
from scheduler_core.workloads.protection import Protection


class Session:
    """Read the cache freely, and change it only through `statement`."""

    def __init__(self, cache: ClusterCache, protection: Protection, past_use: PastUse, next_plan: int | None) -> None:
        """`next_plan` is given only for a plan that explains nothing."""
        self.next_plan = next_plan
        self.cache, self.protection, self.now, self.settings = cache, protection, cache.now, cache.settings
        self.columns, self.resources, self.capacity = cache.columns, cache.columns.names, cache.occupancy.capacity
        self.pools = range(len(cache.columns.pools) or 1)  # Cheapest first.
        self.root, self.pool, self.by_leaf = cache.queues.root, cache.queues.pool, cache.queues.by_leaf
        self.protected = ProtectedRoom(cache, protection)
        self.statement, self.past_use = Statement(cache, self.protected.recount), past_use
        overruns, evictions = Overruns(cache.expected_ends, cache.now), cache.settings.evictions
        self.reservations = Reservations(cache.now, self.pool, protection, overruns, evictions=evictions)
        self.waiting = list(cache.waiting)  # In no particular order.
        by_leaf = defaultdict(list)
        for gang in self.waiting:
            if not gang.blocked:
                by_leaf[gang.account].append(gang)
        self.waiting_in: dict[Account, list[Gang]] = dict(by_leaf)  # Those that are not blocked.
        for leaf, gangs in self.waiting_in.items():
            if leaf.branch.tenancy.order:
                deal_turns(UserShares(cache, past_use, leaf), gangs)
            gangs.sort(key=by_order)  # It changes little in a cycle, so each later sort is quick.
        self.pinned: set[Member] = set()  # Placed pods that others were evicted for. They are never cancelled.
        self.displaced: set[Member] = set()  # Pods whose room this plan has given to another, if only for a time.
        self.loans, self.draining = Loans(), Draining(cache)
        self.pools_with_new_guests: set[int] = set()  # Placed by this plan.
        self.deferred: dict[Gang, Deferral] = {}
        self.stranded: set[Gang] = set()  # Those of them that would evict guests.
        self.lookalikes: dict[Gang, Gang] = {}  # Those that the walk passed over, each with the one it is like.
        self.moves: dict[Gang, Move] = {}  # The jobs whose places are being kept.
        self.respites: dict[Gang, int] = {}  # Of the gangs that start on their turn.
        self.wake_times: set[int] = set()  # When time alone could change the plan.

    @property
    def nominated(self) -> list[Gang]:
        return self.placed_as(NOMINATED)

    def placed_as(self, state: PodState) -> list[Gang]:
        """The jobs that were waiting and have pods in this state, by key."""
        return sorted([gang for gang in self.waiting if gang.started and gang.counts[state]], key=by_key)
