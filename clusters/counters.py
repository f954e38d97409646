"""Running totals for /metrics. They are kept in the cluster's row, so a restart or a change of worker loses none."""

from collections import Counter
from collections.abc import Iterable

from clusters.models import Cluster
from scheduler_core.model.plan import Eviction

CYCLE_BUCKETS = ("0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1.0", "2.5", "5.0", "10.0", "30.0", "+Inf")


def count_cycle(cluster: Cluster, seconds: float, binds: int) -> None:
    """The caller holds the cluster's lock, and saves it."""
    buckets = {f"cycles:{bound}": 1 for bound in CYCLE_BUCKETS if seconds <= float(bound)}
    _add(cluster, {"cycle_seconds": seconds, "binds": binds, **buckets})


def count_evictions(cluster: Cluster, evictions: Iterable[Eviction]) -> None:
    """The caller holds the cluster's lock."""
    if counts := Counter(f"evictions:{eviction.reason}" for eviction in evictions):
        _add(cluster, dict(counts))
        cluster.save(update_fields=["counters"])


def count_abandoned_cycle(cluster: Cluster) -> None:
    """The caller holds the cluster's lock."""
    _add(cluster, {"cycles_abandoned": 1})
    cluster.save(update_fields=["counters"])


def _add(cluster: Cluster, amounts: dict[str, float]) -> None:
    cluster.counters |= {name: cluster.counters.get(name, 0) + amount for name, amount in amounts.items()}
