"""Counts our pods on and off their nodes for the usage meters, looking only at those that change."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from scheduler_core.model.objects import (
    DEFAULT_QUEUE,
    USER_LABEL,
    Job,
    Namespace,
    Object,
    Owner,
    Pod,
    PodGroup,
)
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.workloads.owners import all_owners_of, queue_of
from scheduler_core.workloads.workload import user_of

SOURCES = (PodGroup, Job, Owner, Namespace)  # The objects that give pods their queues and users.


class Tenant(NamedTuple):
    queue: str
    namespace: str
    user: str  # Empty where that is the namespace.


_NOBODY = Tenant("", "", "")
_family = attrgetter("namespace", "group", "queue", "owner_job", "ownership")


# Pods that are equal in these are counted together: their tenant, their requests and their node pool.
TenantUse = tuple[Tenant, tuple[tuple[str, int], ...], str]
AnyChange = tuple[type[Object], str, Object | None]  # A mirror's `Change`, or a plain tuple, which is quicker to make.


class BoundPodCounter:
    """A pod counts from its bind until it finishes or is deleted."""

    def __init__(self, scheduler_names: Sequence[str]) -> None:
        self.scheduler_names = scheduler_names
        self._bound: dict[str, tuple[Pod, Tenant]] = {}  # Finished pods too, or they would count again.
        self._sources = Snapshot()
        self._members: defaultdict[str, set[str]] = defaultdict(set)  # By the key of a source.
        self._steps: Counter[tuple[int, TenantUse]] = Counter()
        self._ties: dict[Hashable, tuple[Tenant, set[str]]] = {}  # Of the pods with groups in one call of `follow`.
        self._pool_of: Mapping[str, str] = {}  # By node.

    def follow_pools(self, pool_of: Mapping[str, str], at: int) -> Counter[tuple[int, TenantUse]]:
        """Like `follow`, for the pods whose nodes are now in another pool."""
        steps = self._steps = Counter[tuple[int, TenantUse]]()
        if pool_of is not self._pool_of:
            nodes = {node for node, _ in pool_of.items() ^ self._pool_of.items()}
            moved = [(pod, tenant) for pod, tenant in self._bound.values() if pod.node in nodes] if nodes else []
            for pools, count in ((self._pool_of, -1), (pool_of, 1)):
                self._pool_of = pools
                for pod, tenant in moved:
                    self._step(at, pod, tenant, count * (not pod.finished))
        return steps

    def follow(
        self, changes: Iterable[AnyChange], earliest: int, now: int, gone_at: int
    ) -> Counter[tuple[int, TenantUse]]:
        """Gives the change in the number of pods, by time and use.

        The times are the pods' own, clamped to `earliest` and `now`. A pod that has vanished ends at `gone_at`.
        """
        pods: dict[str, Pod | None] = {}
        moved = set()
        for kind, key, item in changes:
            if kind is Pod:
                pods[key] = item if isinstance(item, Pod) and self._counts(item) else None
            elif kind in SOURCES:
                given = _given_by(self._sources[kind].get(key))
                self._sources.write((kind, key), item)
                for member in self._members.get(key, ()) if item and _given_by(item) != given else ():
                    pods.setdefault(member, self._bound[member][0])
                    moved.add(member)
        self._steps, self._ties = Counter(), {}
        for key, pod in pods.items():
            if pod or key in self._bound:
                self._follow_pod(key, pod, earliest, now, gone_at, may_move=key in moved)
        return self._steps

    def _counts(self, pod: Pod) -> bool:
        return bool(pod.node) and pod.scheduler_name in self.scheduler_names

    def _follow_pod(self, key: str, pod: Pod | None, earliest: int, now: int, gone_at: int, *, may_move: bool) -> None:
        old, was = self._forget(key) if key in self._bound else (None, _NOBODY)
        same = old and pod and (old.uid, old.node) == (pod.uid, pod.node) and old.finished <= pod.finished
        if old and not old.finished and not same:
            self._step(gone_at, old, was, -1)
        if pod is None:
            return
        tenant, sources = self._ties_of(pod)
        # A pod stays with its queue and its user when its group or its owner is deleted first.
        if old and same and not may_move and _marks(old) == _marks(pod):
            tenant = was
        self._bound[key] = pod, tenant
        for source in sources:
            self._members[source].add(key)

        began, finished = min(max(earliest, now if pod.bound_at is None else pod.bound_at), now), pod.finished
        ended = min(max(began, gone_at if pod.finished_at is None else pod.finished_at), now) if finished else now
        if not (old and same):
            self._step(began, pod, tenant, 1)
            if finished:
                self._step(ended, pod, tenant, -1)
        elif not old.finished:
            self._step(ended, old, was, -1)
            self._step(ended, pod, tenant, not finished)

    def _forget(self, key: str) -> tuple[Pod, Tenant]:
        pod, tenant = self._bound.pop(key)
        for source in _sources_of(pod):
            self._members[source].remove(key)
            if not self._members[source]:
                del self._members[source]
        return pod, tenant

    def _ties_of(self, pod: Pod) -> tuple[Tenant, set[str]]:
        """Its tenant, and the keys of the sources of that."""
        if not pod.group:
            return self._find_tenant(pod), _sources_of(pod)
        if not (ties := self._ties.get(kin := (_family(pod), pod.labels.get(USER_LABEL)))):
            ties = self._ties[kin] = self._find_tenant(pod), _sources_of(pod)
        return ties

    def _find_tenant(self, pod: Pod) -> Tenant:
        return Tenant(self._queue_of(pod), pod.namespace, user_of(pod, all_owners_of(pod, self._sources)))

    def _queue_of(self, pod: Pod) -> str:
        if not pod.group:
            return queue_of(pod, self._sources)
        group = self._sources[PodGroup].get(f"{pod.namespace}/{pod.group}")
        return group.queue if group else pod.queue or DEFAULT_QUEUE

    def _step(self, at: int, pod: Pod, tenant: Tenant, count: int) -> None:
        if count:
            self._steps[at, (tenant, pod.shape.requests, self._pool_of.get(pod.node, ""))] += count


def _given_by(source: object) -> tuple[str, str]:
    return getattr(source, "queue", ""), getattr(source, "user", "")


def _marks(pod: Pod) -> tuple[str | None, ...]:
    return pod.group, pod.queue, pod.labels.get(USER_LABEL)


def _sources_of(pod: Pod) -> set[str]:
    if pod.group:
        owners = (ref.key(pod.namespace) for ref in pod.ownership.owners) if pod.ownership else ()
        return {*(f"{pod.namespace}/{name}" for name in (pod.group, pod.owner_job) if name), *owners}
    own = pod.own_or_owner
    return {pod.namespace, f"{pod.namespace}/{own.automatic_group}", *(ref.key(pod.namespace) for ref in own.owners)}
