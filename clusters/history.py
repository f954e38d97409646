from collections.abc import Iterable

from clusters.models import QueueSample
from scheduler_core.plan import QueueFigures

SAMPLE_EVERY = 15
SAMPLE_AT_LEAST_EVERY = 3600  # So that pruning never takes a quiet queue's only sample.


class Sampler:
    """Samples the queues whose figures have changed, at most every 15 s of the cluster's time."""

    def __init__(self, cluster_id: int) -> None:
        self._cluster_id = cluster_id
        self._latest: dict[str, QueueSample] = {}
        self._next_at = 0

    def sample(self, now: int, queues: Iterable[QueueFigures]) -> list[QueueSample]:
        if now < self._next_at:
            return []
        self._next_at = now + SAMPLE_EVERY
        earlier, self._latest, taken = self._latest, {}, []
        for queue in queues:
            figures = {"demand": queue.demand, "deserved": queue.deserved, "allocated": queue.allocated}
            sample = earlier.get(queue.name)
            if (
                sample is None
                or now - sample.at >= SAMPLE_AT_LEAST_EVERY
                or any(getattr(sample, name) != amounts for name, amounts in figures.items())
            ):
                sample = QueueSample(cluster_id=self._cluster_id, queue=queue.name, at=now, **figures)
                taken.append(sample)
            self._latest[queue.name] = sample
        return taken
