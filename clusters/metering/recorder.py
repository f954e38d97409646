"""Updates a cluster's meters in the transaction that stores each cycle, so that nothing is counted twice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import NamedTuple

from clusters import counters
from clusters.metering.bound_pods import SOURCES, AnyChange, BoundPodCounter, Tenant
from clusters.metering.store import MeterStore, Subject
from clusters.metering.totals import JOBS, Figures, Jobs, Share, Use, plus
from clusters.mirror import Change
from clusters.models import Cluster
from clusters.models.cluster import STALE_AFTER
from scheduler_core.model.amounts import Amounts, in_node_pool
from scheduler_core.model.objects import ROOT, Object, Pod
from scheduler_core.model.plan import Plan
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Event


class Moment(NamedTuple):
    """One instant of a step, with the plan that then held."""

    at: int
    plan: Plan
    changes: Sequence[Change] = ()  # Those that the step itself made. Others come through `Recorder.notice`.
    is_wall_clock: bool = False  # Then changes are reported late, and time also passes while Apportion is down.


class _OneOff(NamedTuple):
    """An amount that is added once, as for an eviction. With no namespace, it is for a queue and its ancestors."""

    at: int
    queue: str
    namespace: str | None
    amounts: Figures
    user: str = ""


_Four = tuple[Amounts, Amounts, Amounts, Amounts]
# What the rates of a queue's meter are worked out from: its jobs in line, and its figures in all and by node pool.
_Metered = tuple[int, _Four, dict[str, _Four]]
_figures = attrgetter("demand", "entitlement", "deserved", "allocated")
_place = attrgetter("spec.name", "parent", "leaf")


class Recorder:
    """Caches the meters, so it must be replaced if a transaction in which it recorded fails."""

    def __init__(self, cluster: Cluster, since: int | None = None) -> None:
        self._meters, self._bound_pods = MeterStore(cluster.pk), BoundPodCounter(cluster.policy.scheduler_names)
        self._began = self._now = cluster.now if since is None else since
        self._snapshot = Snapshot()
        self._noticed: defaultdict[type[Object], dict[str, None]] = defaultdict(dict)  # Keys, in their order.
        self._plan: Plan | None = None
        self._tree: list[tuple[str, str | None, bool]] = []  # The next two follow from it.
        self._paths: dict[str, tuple[str, ...]] = {}
        self._subjects: list[Subject] = []
        self._shown: dict[Subject, _Metered | None] = {}
        self._tenants: dict[Tenant, Subject] = {}
        # The stored rates of usage. The first moment subtracts them, and adds the pods that still run afresh.
        self._unconfirmed: dict[Tenant, Figures] = {}
        for subject in self._meters.running():
            if subject.namespace is None:
                self._shown[subject] = None
            else:
                tenant = Tenant(subject.path[-1], subject.namespace, subject.user)
                self._tenants[tenant], self._unconfirmed[tenant] = subject, self._meters.rates(subject)

    def notice(self, snapshot: Snapshot, changed: Mapping[str, Collection[str]]) -> None:
        """Takes the keys that changed in the mirror, all of them the first time. They count at the next moment."""
        self._snapshot = snapshot
        for kind in (Pod, *SOURCES):
            self._noticed[kind] |= dict.fromkeys(changed.get(kind.__name__, ()))

    def record(self, cluster: Cluster, moments: Sequence[Moment], events: Iterable[Event]) -> None:
        """Call it once the events and evictions of these moments are stored, and save `cluster` afterwards."""
        if (names := cluster.policy.scheduler_names) != self._bound_pods.scheduler_names:
            self._bound_pods.scheduler_names, self._began = names, self._now
            self.notice(self._snapshot, {Pod.__name__: list(self._snapshot[Pod])})
        waits = _waits(cluster, events, self._began)
        counters.count_waits(cluster, ((queue, wait) for (_, queue), found in waits.items() for wait in found))
        starts = (_OneOff(*key, None, {JOBS: Jobs(starts=len(own), waited=sum(own))}) for key, own in waits.items())
        one_offs = sorted(
            [*_losses(cluster, moments[-1].plan.node_pool_of if moments else {}), *starts],
            key=lambda one_off: -one_off.at,
        )
        for moment in moments:
            self._observe(moment)
            while one_offs and one_offs[-1].at <= self._now:
                self._count(one_offs.pop())
        while one_offs:
            self._count(one_offs.pop())
        self._meters.store()

    def _observe(self, moment: Moment) -> None:
        before, now = self._now, max(moment.at, self._now)
        was_down = moment.is_wall_clock and now - before > STALE_AFTER.total_seconds()
        if was_down:
            self._stop(list(self._shown), before)
        self._now = now
        if was_down or moment.plan is not self._plan:
            self._follow_plan(moment.plan)
        changes = chain(self._take_noticed(), moment.changes)
        # Late changes count from their timestamps. A pod that vanished while we were down counts until last seen.
        earliest = self._began if moment.is_wall_clock else before
        steps = self._bound_pods.follow_pools(moment.plan.node_pool_of, now)
        steps.update(self._bound_pods.follow(changes, earliest, now, before if was_down else now))
        growth: defaultdict[tuple[int, Tenant], Figures] = defaultdict(dict)
        while self._unconfirmed:
            tenant, rates = self._unconfirmed.popitem()
            growth[before, tenant] = plus({}, rates, -1)
        for (at, (tenant, requests, pool)), count in steps.items():
            key = at, tenant
            growth[key] = plus(
                growth[key], {name: Use(used=amount) for name, amount in _also_in(pool, requests)}, count
            )
        for (at, tenant), more in sorted(growth.items()):
            self._grow(tenant, at, more)

    def _take_noticed(self) -> Iterator[AnyChange]:
        noticed, self._noticed = self._noticed, defaultdict(dict)
        for kind, keys in noticed.items():
            yield from zip(repeat(kind), keys, map(self._snapshot[kind].get, keys))

    def _follow_plan(self, plan: Plan) -> None:
        self._plan, tree = plan, list(map(_place, plan.queues))
        if is_new := tree != self._tree:
            self._tree, self._paths = tree, {}
            for name, parent, _ in tree:
                self._paths[name] = (*self._paths.get(parent or "", ()), name)
            self._subjects = [Subject(self._paths[name], leaf=leaf) for name, _, leaf in tree]
        in_line: defaultdict[str, int] = defaultdict(int)
        for name, count in Counter(job.queue for job in plan.pending if job.position).items():
            for step in set(self._path(name)):
                in_line[step] += count

        self._stop(self._shown.keys() - self._subjects, self._now)
        for subject, queue in zip(self._subjects, plan.queues, strict=True):
            by_pool = {pool: _figures(own) for pool, own in queue.node_pools.items()}
            if (metered := (in_line[queue.name], _figures(queue), by_pool)) != self._shown.get(subject):
                self._shown[subject] = metered
                self._meters.set_rates(subject, self._now, _share_rates(metered))
        if is_new:
            self._move_tenants()

    def _stop(self, subjects: Iterable[Subject], at: int) -> None:
        for subject in subjects:
            self._meters.set_rates(subject, at, {})
            del self._shown[subject]

    def _move_tenants(self) -> None:
        for tenant, old in list(self._tenants.items()):
            if (new := self._subject(tenant)) != old:
                self._meters.set_rates(new, self._now, self._meters.rates(old))
                self._meters.set_rates(old, self._now, {})
                self._tenants[tenant] = new

    def _subject(self, tenant: Tenant) -> Subject:
        return Subject(self._path(tenant.queue), tenant.namespace, user=tenant.user)

    def _grow(self, tenant: Tenant, at: int, more: Figures) -> None:
        subject = self._tenants.pop(tenant, None) or self._subject(tenant)
        rates = plus(self._meters.rates(subject), more)
        self._meters.set_rates(subject, at, rates)
        if rates:
            self._tenants[tenant] = subject

    def _count(self, one_off: _OneOff) -> None:
        path, at = self._path(one_off.queue), min(one_off.at, self._now)
        if one_off.namespace is not None:
            self._meters.add(Subject(path, one_off.namespace, user=one_off.user), at, one_off.amounts)
            return
        for depth in range(1, len(path) + 1):
            for subject in self._shown.keys() & {Subject(path[:depth], leaf=leaf) for leaf in (True, False)}:
                self._meters.add(subject, at, one_off.amounts)

    def _path(self, queue: str) -> tuple[str, ...]:
        """Pods in a missing or invalid queue still count toward the root's total."""
        return self._paths.get(queue) or (ROOT, queue)


def _share_rates(queue: _Metered) -> Figures:
    in_line, in_all, by_pool = queue
    rates: Figures = {JOBS: Jobs(observed=1, in_line=in_line)}
    for pool, (demand, entitlement, deserved, allocated) in ({"": in_all} | by_pool).items():
        for resource in demand | deserved | allocated | entitlement:
            held = allocated.get(resource, 0)
            above = held - entitlement.get(resource, 0)
            share = Share(demand.get(resource, 0), deserved.get(resource, 0), held, max(above, 0), max(-above, 0))
            rates[in_node_pool(pool, resource)] = share
    return rates


def _also_in(pool: str, amounts: Collection[tuple[str, int]]) -> list[tuple[str, int]]:
    return [*amounts, *((in_node_pool(pool, resource), amount) for resource, amount in amounts if pool)]


def _losses(cluster: Cluster, pool_of: Mapping[str, str]) -> Iterator[_OneOff]:
    """Run time lost to evictions. It is read from the database, since a real cluster stores them outside a step."""
    lost: defaultdict[tuple[int, str, str, str], Figures] = defaultdict(dict)
    for row in cluster.evictions.filter(id__gt=cluster.last_metered_eviction).order_by("id"):
        cluster.last_metered_eviction, key = row.pk, (row.at, row.queue, row.pod.partition("/")[0], row.user)
        amounts = _also_in(pool_of.get(row.node, ""), row.requests.items())
        lost[key] = plus(lost[key], {name: Use(lost=amount) for name, amount in amounts}, row.run_time_lost)
    return (_OneOff(at, queue, namespace, amounts, user) for (at, queue, namespace, user), amounts in lost.items())


def _waits(cluster: Cluster, events: Iterable[Event], began: int) -> dict[tuple[int, str], list[int]]:
    """How long each job that started waited, from its submission to its first start, by that start and its queue."""
    # An earlier one is from before the records, and was read from a job's timestamps.
    starts = {(event.job, event.at) for event in events if event.type == "Started" and event.at >= began}
    if not starts:
        return {}
    lives = cluster.events.filter(job__in={job for job, _ in starts}, type__in=["Submitted", "Started"])
    submitted: dict[str, int] = {}
    waits: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
    # Asked for this order, SQLite would read all of the cluster's events rather than use the index by job.
    for _, job, queue, kind, at in sorted(lives.order_by().values_list("id", "job", "queue", "type", "at")):
        if kind == "Submitted":
            submitted[job] = at
        elif (since := submitted.pop(job, None)) is not None and (job, at) in starts:
            waits[at, queue].append(at - since)
    return waits
