"""The queues' side of the cache: the tree, each queue's account, and the deserved shares."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import neg

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.home_pools import HomePools
from scheduler_core.model.node_pools import Columns
from scheduler_core.model.objects import DEFAULT_QUEUE, ROOT, Queue
from scheduler_core.model.plan import Decider
from scheduler_core.queues.accounts import Account, Entry
from scheduler_core.queues.pool_terms import PoolTerms
from scheduler_core.queues.shares import PLAIN, ByQueue, Division, Share, divide
from scheduler_core.queues.tree import Branch, Tree, queue_specs
from scheduler_core.workloads.workload import Workload

Favoured = tuple[tuple[bool, ...], ...]  # For each queue with terms, the pools in which it has demand.


class QueueLedger:
    def __init__(self, queues: Mapping[str, Queue], jobs: Iterable[Workload], columns: Columns) -> None:
        """It starts empty. `jobs` only shape the tree: they can imply `default`, and an inner queue's hidden leaf."""
        self._inner = {ROOT, *(spec.parent for spec in queue_specs(queues).values())}
        self._shaping = self._inner | ({DEFAULT_QUEUE} - queues.keys())
        self._uses = Counter(self._uses_of(jobs))
        self.tree = Tree(queues, {name for name, _ in self._uses}, {name for name, runs in self._uses if runs})
        self.columns, self.pool = columns, [0] * len(columns.names)
        self.accounts: dict[Branch, Account] = {}
        for branch in self.tree.branches:
            self.accounts[branch] = Account(branch, self.accounts[branch.parent] if branch.parent else None, columns)
        self.root = self.accounts[self.tree.root]
        # For each queue, the leaf that has its own jobs. An inner queue has one only while pods run in it.
        homes = {name: self.account_for(name) for name in self.tree.named}
        self.own_accounts = {name: own if own and not own.children else None for name, own in homes.items()}
        self._entitled = lru_cache(2 * columns.width)(self._divide_among_all)
        self.divisions = [Division(self.tree, columns.resources[column % columns.width]) for column in columns.shared]
        self._terms = [PoolTerms(self.tree, columns.pools, name) for name in columns.resources if columns.pools]
        self._favoured: dict[int, Favoured] = {}  # By resource.
        self._undecided: dict[Account, set[Gang]] = {}  # The waiting jobs that could count in several node pools.
        self.by_leaf: defaultdict[Account, dict[Gang, None]] = defaultdict(dict)
        self._unposted: defaultdict[Account, list[Entry]] = defaultdict(list)
        self._is_divided = False

    def follow(self, outdated: Iterable[Workload], fresh: Iterable[Workload]) -> bool:
        """Says False if these changes of jobs reshape the tree, which takes a new ledger."""
        ended, begun, before = self._uses_of(outdated), self._uses_of(fresh), self._uses
        if ended != begun:
            self._uses = before - Counter(ended) + Counter(begun)
        return self._uses.keys() == before.keys()

    def account_for(self, queue: str) -> Account | None:
        leaf = self.tree.hidden.get(queue) or self.tree.named.get(queue)
        return self.accounts[leaf] if leaf else None

    def add(self, gang: Gang) -> None:
        """It counts in `gang.account` as of the next `divide`."""
        self.by_leaf[gang.account][gang], gang.posted = None, []
        self._unposted[gang.account].append(gang.post())
        if len(gang.homes) > 1:
            self._undecided.setdefault(gang.account, set()).add(gang)

    def remove(self, gang: Gang) -> None:
        if len(gang.homes) > 1:
            self._undecided[gang.account].remove(gang)
        del self.by_leaf[gang.account][gang]
        self._unposted[gang.account].append(list(map(neg, gang.posted)))

    def divide(self, pool: list[int], homes: HomePools) -> None:
        """Works out the shares of each column whose pool or demands have changed."""
        was, self.pool = self.pool, pool
        changed = self._post()
        if self._undecided:
            self._choose_homes(homes, changed, everywhere=pool != was or any(leaf.branch.hidden for leaf in changed))
            changed |= self._post()
        for row, total in enumerate(self.columns.sums):
            # Which node pool keeps an idle guarantee depends on all the resources that it names.
            is_resized = pool != was if self.columns.pools else pool[total] != was[total]
            if changed or is_resized or not self._is_divided:
                self._divide_resource(row, changed)
        self._is_divided = True
        self.root.limit = list(map(min, self.root.capability, pool))
        # One pool may hold more than it has, as when a guarantee has just come to it. That must not close the others.
        for row, total in enumerate(self.columns.sums if self.columns.pools else ()):
            excess = sum(max(self.root.holds(column) - pool[column], 0) for column in self.columns.of_resource(row))
            self.root.limit[total] = min(self.root.capability[total], pool[total] + excess)

    def _post(self) -> set[Account]:
        """Gives the leaves whose demand may have changed."""
        changed = set()
        while self._unposted:
            leaf, entries = self._unposted.popitem()
            leaf.post(entry := entries[0] if len(entries) == 1 else list(map(sum, zip(*entries, strict=True))))
            if any(entry[: len(self.pool)]) or leaf in self._undecided:  # An entry begins with the demand.
                changed.add(leaf)
        return changed

    def _choose_homes(self, homes: HomePools, changed: set[Account], *, everywhere: bool) -> None:
        # Demand follows these, so they must not follow demand. It also keeps jobs with their queue's guarantee.
        entitlements = [self.entitlements(column, as_if_idle=True) for column in self.columns.shared]
        for leaf in list(self._undecided) if everywhere else changed & self._undecided.keys():
            entitlement = [shares[leaf.branch].deserved for shares in entitlements]
            for gang in homes.choose(self._undecided[leaf], leaf.demand, entitlement, self.pool):
                self._unposted[leaf].append(gang.post())

    def _divide_resource(self, row: int, changed: set[Account]) -> None:
        accounts, total, own = self.accounts, self.columns.sums[row], self.columns.of_resource(row)
        if not own:
            demand = {leaf.branch: leaf.demand[total] for leaf in changed}
            for branch, share in self.divisions[total].update(self.pool[total], demand).items():
                accounts[branch].set_share(total, share)
            return
        terms = self._terms[row].work_out(
            self._sizes(), lambda branch: accounts[branch].demand[row : own.stop : own.step]
        )
        leaves = changed.union(accounts[branch] for branch in self._terms[row].branches if not branch.children)
        limited = (accounts[branch].demand for branch in self._terms[row].branches)
        self._favoured[row] = tuple([tuple([demand[column] > 0 for column in own]) for demand in limited])
        reached: set[Branch] = set()
        for column, by_queue in zip(own, terms, strict=True):
            demand = {leaf.branch: leaf.demand[column] for leaf in leaves}
            shares = self.divisions[column].update(self.pool[column], demand, by_queue)
            for branch, share in shares.items():
                accounts[branch].set_share(column, share)
            reached.update(shares)
            for branch, given in by_queue.items():
                accounts[branch].floor[column] = given.floor if branch.spec.has_a_floor else 0
        for account in map(accounts.__getitem__, reached):
            deserved, guarantee = (
                sum(figure[row : own.stop : own.step]) for figure in (account.deserved, account.guarantee)
            )
            account.set_share(total, Share(deserved, guarantee, Decider.WEIGHT))

    def shares_in_play(self) -> dict[int, dict[Branch, Share]]:
        """For each column that the pool has, or that is in demand."""
        in_play = (column for column in self.columns.shared if self.pool[column] or self.root.demand[column])
        return {column: self.divisions[column].shares for column in in_play}

    def entitlements(self, column: int, *, as_if_idle: bool = False) -> dict[Branch, Share]:
        """What each queue would deserve if every leaf wanted the whole pool. A hidden leaf wants only what it has.

        A queue's plain limits go first to the node pools where it does have demand, unless `as_if_idle`.
        """
        pool, row = divmod(column, self.columns.width)
        own, accounts = self.columns.of_resource(row) or [row], self.accounts
        hidden = tuple([tuple([accounts[branch].demand[c] for c in own]) for branch in self.tree.hidden.values()])
        if not self.columns.pools:
            return self._entitled(row, (self.pool[row],), hidden, ())[0]
        favoured = ((False,) * len(own),) * len(self._terms[row].branches) if as_if_idle else self._favoured[row]
        return self._entitled(row, tuple(self.pool), hidden, favoured)[pool]

    def _divide_among_all(
        self, row: int, _pool: tuple[int, ...], hidden: tuple[tuple[int, ...], ...], favoured: Favoured
    ) -> list[dict[Branch, Share]]:
        """By node pool."""
        tree, resource = self.tree, self.columns.resources[row]
        sizes = [self.pool[column] for column in self.columns.of_resource(row) or [row]]
        demand = dict.fromkeys(tree.branches, sizes) | dict(zip(tree.hidden.values(), map(list, hidden), strict=True))
        terms: Sequence[ByQueue] = [PLAIN]
        if self.columns.pools:
            for branch in reversed(tree.branches):
                if branch.children:
                    demand[branch] = list(map(sum, zip(*map(demand.__getitem__, branch.children), strict=True)))
            terms = self._terms[row].work_out(self._sizes(), demand.__getitem__, favoured)
        return [
            divide(tree, resource, size, {branch: wanted[pool] for branch, wanted in demand.items()}, terms[pool])
            for pool, size in enumerate(sizes)
        ]

    def _sizes(self) -> dict[str, list[int]]:
        columns = self.columns
        return {name: self.pool[row : columns.sums.start : columns.width] for row, name in enumerate(columns.resources)}

    def _uses_of(self, jobs: Iterable[Workload]) -> list[tuple[str, bool]]:
        """Of the jobs that can shape the tree: the queue, and whether the job runs in an inner one."""
        return [
            (job.queue, job.queue in self._inner and any(pod.node and not pod.finished for pod in job.pods))
            for job in jobs
            if job.queue in self._shaping
        ]
