from collections.abc import Callable, Iterable

from clusters.models import Cluster, JobRow, NodeRow, PodRow, QueueRow
from clusters.results import rows
from clusters.results.table import Table
from scheduler_core.jobs import workloads
from scheduler_core.objects import Node, Pod
from scheduler_core.plan import Plan
from scheduler_core.sandbox import Event
from scheduler_core.snapshot import Snapshot


class Writer:
    """Keeps one cluster's result tables equal to its latest plan."""

    def __init__(self, cluster_id: int) -> None:
        self._queues = Table(cluster_id, QueueRow.objects.all(), "name")
        self._jobs = Table(cluster_id, JobRow.objects.all(), "key")
        self._pods = Table(cluster_id, PodRow.objects.all(), "key")
        self._nodes = Table(cluster_id, NodeRow.objects.all(), "name")
        self._writes: list[Callable[[], None]] = []

    @property
    def job_rows(self) -> rows.Rows:
        return self._jobs.stored

    def edited(self, kinds: set[str]) -> None:
        """Edits write result rows too, so what is remembered of those may no longer hold."""
        self._queues.forget()
        if kinds - {"Queue"}:
            self._jobs.forget()
            self._pods.forget()

    def prepare(self, cluster: Cluster, snapshot: Snapshot, plan: Plan, events: Iterable[Event]) -> None:
        """The slow half, which needs no lock."""
        found = workloads(snapshot, cluster.policy)
        waiting = {entry.job: entry for entry in plan.pending}
        starts: dict[str, int] = {}
        for event in events:
            if event.type == "Started":
                starts.setdefault(event.job, event.at)
        jobs = {
            key: rows.job_row(workload, waiting.get(key), self._jobs.stored.get(key), starts.get(key))
            for key, workload in found.items()
        }
        if cluster.observed:
            jobs = {key: row | rows.observed_columns(cluster, found[key]) for key, row in jobs.items()}
        pods = rows.pod_rows(snapshot[Pod], found.values())
        self._writes = [
            self._queues.prepare(rows.queue_rows(plan, jobs)),
            self._jobs.prepare(jobs),
            self._pods.prepare(pods),
            self._nodes.prepare(rows.node_rows(snapshot[Node], snapshot[Pod], pods)),
        ]

    def store(self) -> None:
        while self._writes:
            self._writes.pop()()
