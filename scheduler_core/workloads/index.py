"""A snapshot's jobs, kept up to date by regrouping only those that a change can reach."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

from scheduler_core.model.objects import Job, JobMemo, Namespace, Object, Owner, Pod, PodGroup, PriorityClass
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Difference, Kind, Pairs, Snapshot
from scheduler_core.workloads.grouping import group_into_jobs, workloads
from scheduler_core.workloads.priorities import Priorities
from scheduler_core.workloads.workload import Workload

Name = tuple[str, str]
_KINDS = (Job, PodGroup, Pod, Owner, JobMemo)
_ties_of_a_pod = attrgetter("owner_job", "ownership")


class ChangeSet:
    """What has changed from one snapshot to the next: objects, and the jobs that they make up."""

    def __init__(self, differences: list[Difference], outdated: list[Workload], fresh: list[Workload]) -> None:
        self.differences, self.outdated, self.fresh = differences, outdated, fresh
        self.kinds = {type(old or new) for old, new in differences}

    def of(self, kind: type[Kind]) -> Pairs[Kind]:
        pairs: list[Any] = self.differences if kind in self.kinds else []
        return [pair for pair in pairs if type(pair[0] or pair[1]) is kind]


class WorkloadIndex:
    def __init__(self, snapshot: Snapshot, settings: SchedulerSettings) -> None:
        self.snapshot, self.settings = snapshot.copy(), settings
        self.priorities, self.jobs = Priorities(snapshot), workloads(snapshot, settings)
        self._by_name: _ObjectsByName | None = None  # Built at the first change, which a single cycle never meets.

    def follow(self, snapshot: Snapshot) -> ChangeSet:
        return self.regroup(self.snapshot.follow(snapshot))

    def put(self, objects: Iterable[Object]) -> ChangeSet:
        differences: list[Difference] = []
        for item in objects:
            differences.append((self.snapshot[type(item)].get(item.key), item))
            self.snapshot.put(item)
        return self.regroup(differences)

    def regroup(self, differences: list[Difference]) -> ChangeSet:
        """For changes that have already been made to `snapshot`."""
        if not differences:
            return ChangeSet([], [], [])
        index = self._by_name = self._by_name or _ObjectsByName(self.snapshot)
        names: set[Name] = set()
        for old, new in differences:
            if (kind := type(old or new)) is PriorityClass:
                self.priorities = Priorities(self.snapshot)
                names.update(index.names)
            elif kind is Namespace:
                if getattr(old, "queue", "") != getattr(new, "queue", "") and (namespace := old or new):
                    names.update(name for name in index.names if name[0] == namespace.name)
            elif kind in _KINDS:
                if old:
                    names.add(index.remove(old))
                if new:
                    names.add(index.add(new))
        related = index.gather(names)
        keys = [f"{namespace}/{name}{suffix}" for namespace, name in names for suffix in index.key_suffixes]
        outdated = [self.jobs.pop(key) for key in keys if key in self.jobs]
        objects = related[Job], related[PodGroup], related[Pod], related[Owner]
        fresh = group_into_jobs(*objects, self.snapshot, self.priorities, self.settings)
        self.jobs.update(fresh)
        return ChangeSet(differences, outdated, list(fresh.values()))


class _ObjectsByName:
    """Objects by the name that ties them to a job, which for a pod is its group's or else its owner's."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._objects: dict[type[Object], dict[Name, dict[str, Object]]] = {kind: {} for kind in _KINDS}
        self.key_suffixes = {"", ":podgroup", ":pod"}
        # What owns the objects of a name, and the reverse. A link lasts while the name has objects.
        self._owners: defaultdict[Name, set[Name]] = defaultdict(set)
        self._owned: defaultdict[Name, set[Name]] = defaultdict(set)
        for kind, by_name in self._objects.items():
            for key, item in snapshot[kind].items():
                by_name.setdefault(_name_of(item), {})[key] = item
            for name, objects in by_name.items():
                for _, alike in groupby(objects.values(), _ties_of_a_pod if kind is Pod else id):
                    self._tie(name, next(alike))

    @property
    def names(self) -> Iterable[Name]:
        return chain(*self._objects.values())

    def add(self, item: Object) -> Name:
        name = _name_of(item)
        self._objects[type(item)].setdefault(name, {})[item.key] = item
        self._tie(name, item)
        return name

    def remove(self, item: Object) -> Name:
        name, by_name = _name_of(item), self._objects[type(item)]
        if by_name.get(name, {}).pop(item.key, None) is not item:
            self._tie(name, item)  # It went before the index was made.
        if not by_name.get(name):
            by_name.pop(name, None)
        return name

    def _tie(self, name: Name, item: Object) -> None:
        if job := getattr(item, "owner_job", ""):
            self._link(name, (item.namespace, job))
        if ownership := getattr(item, "ownership", None):
            self.key_suffixes.add(f":{ownership.head}")
            for owner in ownership.owners:
                self._link(name, (item.namespace, owner.name))

    def _link(self, name: Name, owner: Name) -> None:
        if owner != name and owner not in self._owners[name]:
            self._owners[name].add(owner)
            self._owned[owner].add(name)

    def gather(self, names: set[Name]) -> dict[type[Object], list[Any]]:
        """Adds to `names` all that are tied to them, and gives the objects of them all by kind."""
        found: dict[type[Object], list[Any]] = {kind: [] for kind in _KINDS}
        unvisited = list(names)
        while unvisited:
            name = unvisited.pop()
            for other in (*self._owners.get(name, ()), *self._owned.get(name, ())):
                if other not in names:
                    names.add(other)
                    unvisited.append(other)
            is_empty = True
            for kind, by_name in self._objects.items():
                if name in by_name:
                    found[kind] += by_name[name].values()
                    is_empty = False
            if is_empty:
                self._forget(name)
        return found

    def _forget(self, name: Name) -> None:
        for owner in self._owners.pop(name, ()):
            self._owned[owner].remove(name)
            if not self._owned[owner]:
                del self._owned[owner]


def _name_of(item: Object) -> Name:
    if isinstance(item, Pod):
        return item.namespace, item.group or (item.ownership.job if item.ownership else item.name)
    if isinstance(item, Owner):
        return item.namespace, item.ownership.job
    return item.namespace, item.name.partition(":")[0]
