"""A snapshot's jobs, kept up to date by regrouping only those that a change can reach."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from scheduler_core.jobs import Workload, workloads
from scheduler_core.objects import Job, JobMemo, Object, Pod, PodGroup, PriorityClass
from scheduler_core.snapshot import Difference, Policy, Snapshot

Name = tuple[str, str]
Bearers = defaultdict[Name, dict[tuple[type[Object], str], Object]]
_KEY_SUFFIXES = ("", ":podgroup", ":pod")


class Roster:
    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        self._snapshot, self._policy = snapshot, policy
        self.jobs = workloads(snapshot, policy)

    def update(self, differences: Iterable[Difference]) -> tuple[list[Workload], list[Workload]]:
        """Call it once its snapshot has changed. Gives the jobs that are outdated, and those that replace them."""
        bearers = self._bearers
        names: set[Name] = set()
        for old, new in differences:
            if isinstance(old or new, PriorityClass):
                names.update(bearers)
            names.update(_names(old), _names(new))
            if old:
                for name in _names(old):
                    bearers[name].pop((type(old), old.name), None)
            if new:
                _index(bearers, new)

        related, unvisited = Snapshot(self._snapshot[PriorityClass].values()), list(names)
        while unvisited:
            name = unvisited.pop()
            for item in bearers[name].values():
                related.put(item)
                for other in _names(item):
                    if other not in names:
                        names.add(other)
                        unvisited.append(other)
            if not bearers[name]:
                del bearers[name]

        keys = (f"{namespace}/{name}{suffix}" for namespace, name in names for suffix in _KEY_SUFFIXES)
        outdated = [self.jobs.pop(key) for key in keys if key in self.jobs]
        fresh = workloads(related, self._policy)
        self.jobs.update(fresh)
        return outdated, list(fresh.values())

    @cached_property
    def _bearers(self) -> Bearers:
        """Objects by the names that tie them to a job. One cycle alone never needs this."""
        bearers: Bearers = defaultdict(dict)
        for kind in (Job, PodGroup, Pod, JobMemo):
            for item in self._snapshot[kind].values():
                _index(bearers, item)
        return bearers


def _index(bearers: Bearers, item: Object) -> None:
    for name in _names(item):
        bearers[name][type(item), item.name] = item


def _names(item: Object | None) -> list[Name]:
    if isinstance(item, Pod):
        names = [item.group, item.owner_job] if item.group else [item.name]
    elif isinstance(item, PodGroup):
        names = [item.name, item.owner_job]
    elif isinstance(item, Job | JobMemo):
        names = [item.name.partition(":")[0]]
    else:
        return []
    return [(item.namespace, name) for name in names if name]
