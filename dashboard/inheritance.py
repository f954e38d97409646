"""What a queue takes from those above it, in words."""

from functools import cached_property

from clusters import queries
from clusters.models import Cluster
from scheduler_core.cycle.evictions.reclaim import RECLAIM_WITHIN
from scheduler_core.manifests.values import format_duration

_DEFAULTS = {"reclaim_within": f"{format_duration(RECLAIM_WITHIN)}, the default", "min_run_time": "none"}


class Inheritance:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._durations = cluster, queries.queue_durations(cluster)

    def say(self, queue: str, field: str) -> str:
        """The duration that holds for a queue if it sets none itself."""
        setters = self._durations[field]
        for above in queries.lineage(self._parents, queue)[1:] if setters else ():
            if above in setters:
                return f"{format_duration(setters[above])}, from {above}"
        return _DEFAULTS[field]

    @cached_property
    def _parents(self) -> dict[str, str]:
        return queries.queue_parents(self._cluster)
