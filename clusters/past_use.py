"""Queues' past use, and whose turn is next. Time alone changes both, so they are worked out as they are read."""

from collections import Counter, defaultdict
from functools import cache, cached_property

from clusters import mirror, queries
from clusters.models import Cluster, QueueRow
from scheduler_core.cycle.order import use_for_weight
from scheduler_core.model.amounts import Amounts, of_node_pool
from scheduler_core.model.objects import QueueMemo


class PastUse:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._half_life = cluster, cluster.policy.half_life

    def of(self, queue: str, node_pool: str = "") -> Amounts:
        """For its whole subtree. Empty while past use is off."""
        return of_node_pool(self.with_node_pools(queue), node_pool)

    def with_node_pools(self, queue: str) -> Amounts:
        return dict(self._by_queue.get(queue, {})) if self._half_life else {}

    def turns(self, node_pool: str = "") -> list[QueueRow]:
        """The leaves that have jobs waiting, the next to be served first. The last plan's order settles ties."""
        if not (self._half_life and self._cluster.turns):
            return []
        leaves = self._cluster.turns
        if node_pool:
            waiting = queries.jobs_in_node_pool(self._cluster, node_pool).exclude(reason="")
            there = set(waiting.values_list("queue", flat=True))
            leaves = [leaf for leaf in leaves if leaf in there]
        paths = {leaf: queries.lineage(self._parents, leaf)[::-1] for leaf in leaves}
        places: dict[str, int] = {}
        for path in paths.values():
            for name in path:
                places.setdefault(name, len(places))
        rows, pool = self._cluster.queues.exclude(state=QueueRow.INVALID), self._cluster.pool_in(node_pool)
        queues = {row.name: row.in_node_pool(node_pool) for row in rows if row.name in places}

        @cache
        def rank(name: str) -> tuple[int, float, int]:
            queue, past = queues[name], self.of(name, node_pool)
            claims = [queue.allocated.get(resource, 0) + queue.reserved.get(resource, 0) for resource in pool]
            use = use_for_weight(claims, [past.get(resource, 0) for resource in pool], pool.values(), queue.weight)
            return -queue.priority, use, places[name]

        known = [leaf for leaf, path in paths.items() if queues.keys() >= set(path)]
        return [queues[leaf] for leaf in sorted(known, key=lambda leaf: list(map(rank, paths[leaf])))]

    @cached_property
    def _parents(self) -> dict[str, str]:
        return queries.queue_parents(self._cluster)

    @cached_property
    def _by_queue(self) -> dict[str, Counter[str]]:
        found: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for name, memo in mirror.read_kind(self._cluster, QueueMemo)[QueueMemo].items():
            own = memo.past_use(self._cluster.now, self._half_life)
            for queue in queries.lineage(self._parents, name):
                found[queue].update(own)
        return found
