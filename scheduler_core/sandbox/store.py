"""The sandbox's objects, indexed by the job that they belong to, with a record of what changed."""

import copy
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from scheduler_core.devices.index import DEVICE_KINDS, ClaimIndex, has_devices
from scheduler_core.model.objects import (
    DEFAULT_QUEUE,
    Command,
    DormantPod,
    Job,
    JobMemo,
    Namespace,
    Object,
    Owner,
    Pod,
    PodGroup,
    PriorityClass,
    ResourceQuota,
)
from scheduler_core.model.snapshot import Ref, Snapshot
from scheduler_core.workloads.grouping import seniority
from scheduler_core.workloads.owners import attach_controllers, is_a_job, owned_job
from scheduler_core.workloads.priorities import Priorities
from scheduler_core.workloads.workload import Workload

Key = TypeVar("Key")
Value = TypeVar("Value")

_UNSEEN_BY_THE_ENGINE = (Command, DormantPod)
_name = attrgetter("name")


class Family(NamedTuple):
    """The objects of one job, named for the one at their head, which need not exist."""

    key: str
    head: str  # "job", "podgroup", "pod", or the kind of another owner in lower case.


def family_of(item: Object) -> Family | None:
    if isinstance(item, (Pod, PodGroup)):
        if item.owner_job:
            return _family(item.namespace, item.owner_job, "job")
        if group := item.group if isinstance(item, Pod) else not item.is_automatic and item.name:
            return _family(item.namespace, group, "podgroup")
        own = item.ownership
        return _family(item.namespace, own.job, own.head) if own else Family(item.key, "pod")
    if isinstance(item, Owner):
        is_in_a_job = is_a_job(item) or (item.tasks and item.tasks[0].template.group)
        return family_of(item.pod_of(item.tasks[0])) if is_in_a_job else None
    if isinstance(item, Job):
        return _family(item.namespace, item.name, "job")
    return family_of(item.pod) if isinstance(item, DormantPod) else None


@lru_cache(maxsize=4096)
def _family(namespace: str, name: str, head: str) -> Family:
    return Family(f"{namespace}/{name}", head)


class Store:
    def __init__(self, snapshot: Snapshot) -> None:
        self.everything = snapshot.copy()
        self.active = snapshot.copy()  # Without ended jobs, which would only slow every cycle.
        self.unscheduled = True  # `active` has changed since the engine saw it.
        self.dirty: set[Family] = set()
        self.ended: dict[Family, int] = {}
        self.nominated: set[str] = set()
        self.families: dict[Family, dict[Ref, Object]] = {}
        self.over_quota: set[Family] = set()  # Those whose controller has had a pod refused.
        self.freed: set[str] = set()  # Where there are quotas: the namespaces in which a pod has just ended.
        self.pod_counts: Counter[str] = Counter()  # By the key of their controlling owner.
        self._heads = ["job", "podgroup", "pod"]  # All that families have had, by seniority.
        self._owned: dict[str, dict[Ref, Family]] = {}  # By the key of the owning pod.
        self._drained: dict[Ref, Object | None] = {}  # What changed objects were at the last drain.
        self._workloads: dict[Family, Workload] = {}
        self._priorities: Priorities | None = None
        # From the first object of `resource.k8s.io` on.
        self.claims = ClaimIndex(snapshot) if has_devices(snapshot) else None
        for item in snapshot:
            if type(item) is Pod:
                self._count_pod(None, item)
            self._index((type(item), item.key), item, present=True)

    def fork(self) -> "Store":
        """An independent store with the same objects, and nothing to drain."""
        twin = copy.copy(self)
        twin.everything, twin.active = self.everything.copy(), self.active.copy()
        twin.dirty, twin.ended, twin.nominated = set(self.dirty), dict(self.ended), set(self.nominated)
        twin.over_quota, twin.freed, twin.pod_counts = set(self.over_quota), set(self.freed), self.pod_counts.copy()
        twin.families = {family: dict(members) for family, members in self.families.items()}
        twin._owned = {owner: dict(owned) for owner, owned in self._owned.items()}
        twin._drained, twin._workloads, twin.claims = {}, {}, self.claims and self.claims.fork()
        return twin

    def put(self, item: Object) -> None:
        kind, key = ref = type(item), item.key
        old = self.everything[kind].get(key)
        if old == item:
            return
        self._drained.setdefault(ref, old)
        if old and _ties(old) != _ties(item):
            self._index(ref, old, present=False)
        if kind is Pod:
            self._count_pod(old, item)
        self._index(ref, item, present=True)
        self.everything.write(ref, item)
        self.active.write(ref, item)
        if self.claims:
            self.claims.note(old, item)
        elif kind in DEVICE_KINDS:
            self.claims = ClaimIndex(self.everything)

    def delete(self, item: Object) -> None:
        kind, key = ref = type(item), item.key
        if old := self.everything[kind].get(key):
            self._drained.setdefault(ref, old)
            self._index(ref, old, present=False)
            if kind is Pod:
                self._count_pod(old, None)
            self.everything.write(ref, None)
            self.active.write(ref, None)
            if self.claims:
                self.claims.note(old, None)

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
        self._workloads.pop(family, None)
        for ref in self.families.get(family, ()):
            self.active.write(ref, None)

    def retry_over_quota(self, namespaces: Collection[str]) -> None:
        due = {family for family in self.over_quota if family.key.partition("/")[0] in namespaces}
        self.over_quota -= due
        self.dirty |= due

    @property
    def priorities(self) -> Priorities:
        self._priorities = self._priorities or Priorities(self.everything)
        return self._priorities

    def members(self, family: Family) -> list[Object]:
        return list(self.families.get(family, {}).values())

    def job_key(self, family: Family) -> str:
        """The key that `jobs.workloads` gives it."""
        for head in self._heads:
            if head == family.head:
                break
            if (family.key, head) in self.families:
                return f"{family.key}:{family.head}"
        return family.key

    def family_named(self, job_key: str) -> Family | None:
        key = job_key.partition(":")[0]
        for head in self._heads:
            if (family := Family(key, head)) in self.families and self.job_key(family) == job_key:
                return family
        return None

    def workload(self, family: Family) -> Workload:
        """The job as it is now, with its pods by name, but with neither priority nor creation time.

        Until the job changes, this is the same object each time: read it, and do not change it.
        """
        key = self.job_key(family)
        memo, known = self.everything[JobMemo].get(key), self._workloads.get(family)
        if known and known.key == key and known.memo is memo:
            return known
        job: Job | None = None
        group: PodGroup | None = None
        pods, owners = [], []
        for item in self.families.get(family, {}).values():
            if isinstance(item, Pod):
                pods.append(item)
            elif isinstance(item, Job):
                job = item
            elif isinstance(item, Owner):
                owners.append(item)
            elif isinstance(item, PodGroup):
                group = max(group, item, key=lambda each: (each.created or 0, each.name)) if group else item
        pods.sort(key=_name)
        head = group or job or (pods[0] if pods else None)
        if family.head not in ("job", "podgroup") and (pods or owners):
            workload = owned_job(key, [*pods, *owners], self.everything)
            workload.memo = memo
        else:
            workload = Workload(key, (head.queue if head else "") or DEFAULT_QUEUE, 0, group, job, pods=pods, memo=memo)
            if self.everything[Owner]:
                attach_controllers([workload], self.everything)
        if (head or owners) and family not in self.ended:
            self._workloads[family] = workload
        return workload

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

    def _count_pod(self, old: Any, new: Any) -> None:
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.ownership:
                self.pod_counts[key := pod.ownership.controller.key(pod.namespace)] += sign
                if not self.pod_counts[key]:
                    del self.pod_counts[key]
        if old and self.everything[ResourceQuota] and not old.finished and (new is None or new.finished):
            self.freed.add(old.namespace)

    def _outdate_by(self, item: Object) -> None:
        """For an object that is part of no job."""
        if isinstance(item, PriorityClass):
            self._priorities = None
        elif isinstance(item, Namespace | Owner):
            self._workloads.clear()
        elif isinstance(item, ResourceQuota):
            self.retry_over_quota([item.namespace])

    def _index(self, ref: Ref, item: Object, *, present: bool) -> None:
        if not isinstance(item, _UNSEEN_BY_THE_ENGINE):
            self.unscheduled = True
        family = family_of(item)
        if family is None:
            self._outdate_by(item)
            return
        if family.head not in self._heads:
            self._heads = sorted([*self._heads, family.head], key=seniority)
        self.dirty.add(family)
        self._workloads.pop(family, None)
        if self.ended.pop(family, None) is not None:
            for member in self.members(family):
                self.active.put(member)
        if present:
            self.families.setdefault(family, {})[ref] = item
        else:
            _forget(self.families, family, ref)
        pod = item.pod if isinstance(item, DormantPod) else item
        if isinstance(pod, Pod) and pod.owner_pod:
            owner = f"{pod.namespace}/{pod.owner_pod}"
            if present:
                self._owned.setdefault(owner, {})[ref] = family
            else:
                _forget(self._owned, owner, ref)
        if isinstance(item, Pod):
            key = ref[1]
            if key in self._owned:
                self.dirty.update(self._owned[key].values())
            if present and item.nominated_node:
                self.nominated.add(key)
            else:
                self.nominated.discard(key)


def _ties(item: Object) -> object:
    """While this stays the same, an object keeps its place in every index."""
    if isinstance(item, Pod):
        return item.owner_job, item.group, item.owner_pod, item.ownership
    if isinstance(item, DormantPod):
        return _ties(item.pod)
    return family_of(item)


def _forget(index: dict[Key, dict[Ref, Value]], key: Key, ref: Ref) -> None:
    del index[key][ref]
    if not index[key]:
        del index[key]
