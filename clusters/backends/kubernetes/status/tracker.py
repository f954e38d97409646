from collections.abc import Iterable, Mapping

from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.workloads.index import WorkloadIndex
from scheduler_core.workloads.workload import Workload


class JobTracker:
    """Follows jobs from snapshot to snapshot, so that statuses and timelines look only at those that differ."""

    def __init__(self) -> None:
        self._seen, self._changed = Snapshot(), set[str]()
        self._basis: tuple[SchedulerSettings, WorkloadIndex] | None = None
        self.owners: dict[str, Workload] = {}  # The job of each unbound pod.

    def follow(self, snapshot: Snapshot, policy: SchedulerSettings) -> Mapping[str, Workload]:
        """Gives the jobs of this snapshot. The next call changes the mapping."""
        if self._basis and self._basis[0] == policy:
            outdated, fresh = self._basis[1].update(self._seen.follow(snapshot))
        else:
            outdated = list(self._basis[1].jobs.values()) if self._basis else []
            self._seen = snapshot.copy()
            self._basis = policy, WorkloadIndex(self._seen, policy)
            fresh = list(self._basis[1].jobs.values())
        self._changed.update(job.key for job in (*outdated, *fresh))
        for key in _owners(outdated):
            del self.owners[key]
        self.owners |= _owners(fresh)
        return self._basis[1].jobs

    def take_changed(self) -> set[str]:
        """The keys of the jobs that have come, changed or gone since the last call."""
        changed, self._changed = self._changed, set()
        return changed


def _owners(jobs: Iterable[Workload]) -> dict[str, Workload]:
    return {pod.key: job for job in jobs for pod in job.pods if not pod.node}
