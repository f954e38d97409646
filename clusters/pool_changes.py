"""Warnings of nodes that changed pool, and of pools that went. The engine sees only the present, so these are kept."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from clusters.models import Cluster
from scheduler_core.model.reasons import say_names

SHOWN_FOR = 24 * 3600
_MOST_KEPT = 50


class Change(NamedTuple):
    at: int
    was: str
    now: str = ""  # Empty where the pool itself went.
    nodes: str = ""

    @property
    def message(self) -> str:
        if self.now:
            return f"{self.nodes} went from node pool {self.was} to {self.now}. The pods there count in {self.now} now."
        return (
            f"Node pool {self.was} has no node left. Jobs that could run only there wait, "
            "and plain guarantees go to the other pools."
        )


def note(cluster: Cluster, now: int, moved: Mapping[str, tuple[str, str]], pools: Collection[str]) -> list[str]:
    """Gives the warnings that stand. `moved` has each node's old and new pool, and `pools` are all that there are."""
    together = defaultdict(list)
    for node, way in sorted(moved.items()):
        together[way].append(node)
    changes = [Change(*stored) for stored in cluster.pool_changes]
    changes += [Change(now, *way, f"Node{'s' * (len(own) > 1)} {say_names(own)}") for way, own in together.items()]
    changes += [Change(now, pool) for pool in cluster.node_pools if pool not in pools]
    standing = [item for item in changes if now - item.at < SHOWN_FOR and (item.now or item.was not in pools)]
    cluster.pool_changes = standing[-_MOST_KEPT:]
    return [item.message for item in cluster.pool_changes]
