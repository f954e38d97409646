from collections.abc import Iterable, Mapping

from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.workloads.index import ChangeSet, WorkloadIndex
from scheduler_core.workloads.workload import Workload


class JobTracker:
    """Follows jobs from snapshot to snapshot, so that statuses and timelines look only at those that differ."""

    def __init__(self) -> None:
        self._index: WorkloadIndex | None = None
        self._changed: set[str] = set()
        self.owners: dict[str, Workload] = {}  # The job of each unbound pod.

    def follow(self, snapshot: Snapshot, policy: SchedulerSettings) -> Mapping[str, Workload]:
        """Gives the jobs of this snapshot. The next call changes the mapping."""
        if self._index and self._index.settings == policy:
            changes = self._index.follow(snapshot)
        else:
            outdated = list(self._index.jobs.values()) if self._index else []
            self._index = WorkloadIndex(snapshot, policy)
            changes = ChangeSet([], outdated, list(self._index.jobs.values()))
        self._changed.update(job.key for job in (*changes.outdated, *changes.fresh))
        for key in _owners(changes.outdated):
            del self.owners[key]
        self.owners |= _owners(changes.fresh)
        return self._index.jobs

    def take_changed(self) -> set[str]:
        """The keys of the jobs that have come, changed or gone since the last call."""
        changed, self._changed = self._changed, set()
        return changed


def _owners(jobs: Iterable[Workload]) -> dict[str, Workload]:
    return {pod.key: job for job in jobs for pod in job.pods if not pod.node}
