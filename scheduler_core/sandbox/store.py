"""The sandbox's objects, indexed by the job that they belong to, with a record of what changed."""

import copy
from typing import NamedTuple, TypeVar

from scheduler_core.jobs import Workload
from scheduler_core.objects import DEFAULT_QUEUE, Command, DormantPod, Job, JobMemo, Object, Pod, PodGroup
from scheduler_core.snapshot import Snapshot

Ref = tuple[type[Object], str]
Key = TypeVar("Key")
Value = TypeVar("Value")


class Family(NamedTuple):
    """The objects of one job, named for the one at their head, which need not exist."""

    key: str
    head: str  # "job", "podgroup" or "pod"


def family_of(item: Object) -> Family | None:
    match item:
        case DormantPod():
            return family_of(item.pod)
        case Job():
            return Family(item.key, "job")
        case Pod() | PodGroup() if item.owner_job:
            return Family(f"{item.namespace}/{item.owner_job}", "job")
        case Pod() if item.group:
            return Family(f"{item.namespace}/{item.group}", "podgroup")
        case Pod() | PodGroup():
            return Family(item.key, type(item).__name__.lower())
    return None


class Store:
    def __init__(self, snapshot: Snapshot) -> None:
        self.everything = Snapshot()
        self.active = Snapshot()  # Without ended jobs, which would only slow every cycle.
        self.unscheduled = True  # `active` has changed since the engine saw it.
        self.dirty: set[Family] = set()
        self.ended: dict[Family, int] = {}
        self.nominated: set[str] = set()
        self.families: dict[Family, dict[Ref, Object]] = {}
        self._owned: dict[str, dict[Ref, Family]] = {}  # By the key of the owning pod.
        self._drained: dict[Ref, Object | None] = {}  # What changed objects were at the last drain.
        for item in snapshot:
            self.put(item)
        self._drained.clear()

    def fork(self) -> "Store":
        """An independent store with the same objects, and nothing to drain."""
        twin = copy.copy(self)
        twin.everything, twin.active = self.everything.copy(), self.active.copy()
        twin.dirty, twin.ended, twin.nominated = set(self.dirty), dict(self.ended), set(self.nominated)
        twin.families = {family: dict(members) for family, members in self.families.items()}
        twin._owned = {owner: dict(owned) for owner, owned in self._owned.items()}
        twin._drained = {}
        return twin

    def put(self, item: Object) -> None:
        old = self.everything[type(item)].get(item.key)
        if old == item:
            return
        self._drained.setdefault((type(item), item.key), old)
        if old:
            self._index(old, present=False)
        self._index(item, present=True)
        self.everything.put(item)
        self.active.put(item)

    def delete(self, item: Object) -> None:
        if old := self.everything[type(item)].get(item.key):
            self._drained.setdefault((type(old), old.key), old)
            self._index(old, present=False)
            self.everything.discard(type(old), old.key)
            self.active.discard(type(old), old.key)

    def delete_family(self, family: Family) -> None:
        was_ended, unscheduled = family in self.ended, self.unscheduled
        if memo := self.everything[JobMemo].get(self.job_key(family)):
            self.delete(memo)
        for item in self.members(family):
            self.delete(item)
        self.unscheduled = unscheduled or not was_ended

    def retire(self, family: Family, ended_at: int) -> None:
        """Hides the job from the engine until one of its objects changes."""
        self.ended[family] = ended_at
        for item in self.members(family):
            self.active.discard(type(item), item.key)

    def members(self, family: Family) -> list[Object]:
        return list(self.families.get(family, {}).values())

    def job_key(self, family: Family) -> str:
        """The key that `jobs.workloads` gives it."""
        senior = {"job": (), "podgroup": ("job",), "pod": ("job", "podgroup")}[family.head]
        taken = any((family.key, head) in self.families for head in senior)
        return f"{family.key}:{family.head}" if taken else family.key

    def family_named(self, job_key: str) -> Family | None:
        key = job_key.removesuffix(":podgroup").removesuffix(":pod")
        candidates = (Family(key, head) for head in ("job", "podgroup", "pod"))
        return next(
            (family for family in candidates if family in self.families and self.job_key(family) == job_key), None
        )

    def workload(self, family: Family) -> Workload:
        """The job as it is now, with its pods by name, but with neither priority nor creation time."""
        members, key = self.members(family), self.job_key(family)
        job = next((item for item in members if isinstance(item, Job)), None)
        groups = [item for item in members if isinstance(item, PodGroup)]
        group = max(groups, key=lambda group: (group.created or 0, group.name), default=None)
        pods = sorted((item for item in members if isinstance(item, Pod)), key=lambda pod: pod.name)
        head = group or job or next(iter(pods), None)
        queue = (head.queue if head else "") or DEFAULT_QUEUE
        return Workload(key, queue, 0, group=group, job=job, pods=pods, memo=self.everything[JobMemo].get(key))

    def drain(self) -> tuple[list[Object], list[Object]]:
        put, deleted = [], []
        for (kind, key), old in self._drained.items():
            new = self.everything[kind].get(key)
            if new and new != old:
                put.append(new)
            elif old and not new:
                deleted.append(old)
        self._drained = {}
        return put, deleted

    def _index(self, item: Object, *, present: bool) -> None:
        self.unscheduled |= not isinstance(item, Command | DormantPod)
        family, ref = family_of(item), (type(item), item.key)
        if family is None:
            return
        self.dirty.add(family)
        if self.ended.pop(family, None) is not None:
            for member in self.members(family):
                self.active.put(member)
        pod = item.pod if isinstance(item, DormantPod) else item
        owner = f"{pod.namespace}/{pod.owner_pod}" if isinstance(pod, Pod) and pod.owner_pod else None
        if present:
            self.families.setdefault(family, {})[ref] = item
            if owner:
                self._owned.setdefault(owner, {})[ref] = family
        else:
            _forget(self.families, family, ref)
            if owner:
                _forget(self._owned, owner, ref)
        if isinstance(item, Pod):
            self.dirty.update(self._owned.get(item.key, {}).values())
            if item.nominated_node:
                (self.nominated.add if present else self.nominated.discard)(item.key)


def _forget(index: dict[Key, dict[Ref, Value]], key: Key, ref: Ref) -> None:
    del index[key][ref]
    if not index[key]:
        del index[key]
