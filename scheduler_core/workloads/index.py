"""A snapshot's jobs, kept up to date by regrouping only those that a change can reach."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from scheduler_core.model.objects import Job, JobMemo, Object, Pod, PodGroup, PriorityClass
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Difference, Snapshot
from scheduler_core.workloads.grouping import group_into_jobs, workloads
from scheduler_core.workloads.priorities import Priorities
from scheduler_core.workloads.workload import Workload

Name = tuple[str, str]
_KINDS = (Job, PodGroup, Pod, JobMemo)
_KEY_SUFFIXES = ("", ":podgroup", ":pod")


class WorkloadIndex:
    def __init__(self, snapshot: Snapshot, policy: SchedulerSettings) -> None:
        self._snapshot, self._policy, self._priorities = snapshot, policy, Priorities(snapshot)
        self.jobs = workloads(snapshot, policy)
        self._index: _Index | None = None  # One cycle alone never needs it.

    def update(self, differences: Iterable[Difference]) -> tuple[list[Workload], list[Workload]]:
        """Call it once its snapshot has changed. Gives the jobs that are outdated, and those that replace them."""
        index = self._index = self._index or _Index(self._snapshot)
        names: set[Name] = set()
        for old, new in differences:
            if (kind := type(old or new)) is PriorityClass:
                self._priorities = Priorities(self._snapshot)
                names.update(index.names)
            elif kind in _KINDS:
                if old:
                    names.add(index.remove(old))
                if new:
                    names.add(index.add(new))
        related = index.gather(names)
        keys = [f"{namespace}/{name}{suffix}" for namespace, name in names for suffix in _KEY_SUFFIXES]
        outdated = [self.jobs.pop(key) for key in keys if key in self.jobs]
        memos = self._snapshot[JobMemo]
        fresh = group_into_jobs(related[Job], related[PodGroup], related[Pod], memos, self._priorities, self._policy)
        self.jobs.update(fresh)
        return outdated, list(fresh.values())


class _Index:
    """Objects by the name that ties them to a job, which for a pod is its group's."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._bearers: defaultdict[Name, dict[tuple[type[Object], str], Object]] = defaultdict(dict)
        # The Jobs that a name's bearers belong to, and the other way round. A tie lasts while the name is borne.
        self._owners: defaultdict[Name, set[Name]] = defaultdict(set)
        self._owned: defaultdict[Name, set[Name]] = defaultdict(set)
        for kind in _KINDS:
            for item in snapshot[kind].values():
                self.add(item)

    @property
    def names(self) -> Iterable[Name]:
        return self._bearers

    def add(self, item: Object) -> Name:
        name = _name_of(item)
        self._bearers[name][type(item), item.name] = item
        self._tie(name, item)
        return name

    def remove(self, item: Object) -> Name:
        name = _name_of(item)
        if self._bearers[name].pop((type(item), item.name), None) is not item:
            self._tie(name, item)  # It went before the index was made.
        return name

    def _tie(self, name: Name, item: Object) -> None:
        if (job := getattr(item, "owner_job", "")) and (owner := (item.namespace, job)) not in self._owners[name]:
            self._owners[name].add(owner)
            self._owned[owner].add(name)

    def gather(self, names: set[Name]) -> dict[type[Object], list[Any]]:
        """Adds to `names` all that are tied to them, and gives their bearers by kind."""
        found: dict[type[Object], list[Any]] = {Job: [], PodGroup: [], Pod: [], JobMemo: []}
        unvisited = list(names)
        while unvisited:
            name = unvisited.pop()
            for other in (*self._owners.get(name, ()), *self._owned.get(name, ())):
                if other not in names:
                    names.add(other)
                    unvisited.append(other)
            if bearers := self._bearers.get(name):
                for item in bearers.values():
                    found[type(item)].append(item)
            else:
                self._forget(name)
        return found

    def _forget(self, name: Name) -> None:
        self._bearers.pop(name, None)
        for owner in self._owners.pop(name, ()):
            self._owned[owner].remove(name)
            if not self._owned[owner]:
                del self._owned[owner]


def _name_of(item: Object) -> Name:
    if isinstance(item, Pod):
        return item.namespace, item.group or item.name
    return item.namespace, item.name.partition(":")[0]
