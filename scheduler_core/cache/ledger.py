"""The queues' side of the cache: the tree, each queue's account, and the deserved shares."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import neg

from scheduler_core.cache.gang import Gang
from scheduler_core.model.objects import DEFAULT_QUEUE, ROOT, Queue
from scheduler_core.queues.accounts import Account, Entry
from scheduler_core.queues.shares import Division, Share, divide
from scheduler_core.queues.tree import Branch, Tree, queue_specs
from scheduler_core.workloads.workload import Workload


class QueueLedger:
    def __init__(self, queues: Mapping[str, Queue], jobs: Iterable[Workload], resources: Sequence[str]) -> None:
        """It starts empty. `jobs` only shape the tree: they can imply `default`, and an inner queue's hidden leaf."""
        self._inner = {ROOT, *(spec.parent for spec in queue_specs(queues).values())}
        self._shaping = self._inner | ({DEFAULT_QUEUE} - queues.keys())
        self._uses = Counter(self._uses_of(jobs))
        self.tree = Tree(queues, {name for name, _ in self._uses}, {name for name, runs in self._uses if runs})
        self.resources, self.pool = resources, [0] * len(resources)
        self.accounts: dict[Branch, Account] = {}
        for branch in self.tree.branches:
            self.accounts[branch] = Account(branch, self.accounts[branch.parent] if branch.parent else None, resources)
        self.root = self.accounts[self.tree.root]
        # For each queue, the leaf that has its own jobs. An inner queue has one only while pods run in it.
        homes = {name: self.account_for(name) for name in self.tree.named}
        self.own_accounts = {name: own if own and not own.children else None for name, own in homes.items()}
        self._entitled = lru_cache(len(resources))(self._divide_among_all)
        self.divisions = [Division(self.tree, resource) for resource in resources]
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

    def remove(self, gang: Gang) -> None:
        del self.by_leaf[gang.account][gang]
        self._unposted[gang.account].append(list(map(neg, gang.posted)))

    def divide(self, pool: list[int]) -> None:
        """Works out the shares of each resource whose pool or demands have changed."""
        changed = []
        while self._unposted:
            leaf, entries = self._unposted.popitem()
            leaf.post(entry := entries[0] if len(entries) == 1 else list(map(sum, zip(*entries, strict=True))))
            if any(entry[: len(pool)]):  # An entry begins with the demand.
                changed.append(leaf)
        for resource, division in enumerate(self.divisions):
            if changed or pool[resource] != self.pool[resource] or not self._is_divided:
                demand = {leaf.branch: leaf.demand[resource] for leaf in changed}
                for branch, share in division.update(pool[resource], demand).items():
                    self.accounts[branch].set_share(resource, share)
        self.pool, self._is_divided = pool, True
        self.root.limit = list(map(min, self.root.capability, pool))

    def shares_in_play(self) -> dict[str, dict[Branch, Share]]:
        """For each resource that the pool has, or that is in demand."""
        rows = zip(self.resources, self.divisions, self.pool, self.root.demand, strict=True)
        return {name: division.shares for name, division, pool, demand in rows if pool or demand}

    def entitlements(self, resource: int) -> dict[Branch, Share]:
        """What each queue would deserve if every leaf wanted the whole pool. A hidden leaf wants only what it has."""
        hidden = tuple([self.accounts[branch].demand[resource] for branch in self.tree.hidden.values()])
        return self._entitled(resource, self.pool[resource], hidden)

    def _divide_among_all(self, resource: int, pool: int, hidden: tuple[int, ...]) -> dict[Branch, Share]:
        demand = dict.fromkeys(self.tree.branches, pool) | dict(zip(self.tree.hidden.values(), hidden, strict=True))
        return divide(self.tree, self.resources[resource], pool, demand)

    def _uses_of(self, jobs: Iterable[Workload]) -> list[tuple[str, bool]]:
        """Of the jobs that can shape the tree: the queue, and whether the job runs in an inner one."""
        return [
            (job.queue, job.queue in self._inner and any(pod.node and not pod.finished for pod in job.pods))
            for job in jobs
            if job.queue in self._shaping
        ]
