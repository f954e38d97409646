"""A snapshot in the engine's terms, kept up to date from cycle to cycle.

A changed job is counted again by itself. A changed node renews the nodes' side, and a changed queue the queues' side:
the running jobs are carried over, and the waiting ones are looked at again. It starts afresh if the resources or node
pools change, since every figure is a list by those; also for a new `Inventory`, or if a queue changes while node groups
have limits.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import filterfalse, groupby
from operator import attrgetter

from msgspec.structs import replace

from scheduler_core.cache.expected_ends import ExpectedEnds
from scheduler_core.cache.gang import Gang
from scheduler_core.cache.ledger import QueueLedger
from scheduler_core.cache.occupancy import NodeOccupancy
from scheduler_core.cache.resources import counted_resources, offered_resources
from scheduler_core.cache.screening import Screening, wants_pods_placed
from scheduler_core.cache.ties import JobTies
from scheduler_core.cache.ways import choose_ways
from scheduler_core.devices.index import Counted, NeedsIndex
from scheduler_core.model.node_pools import Columns, NodePools, may_change_pools
from scheduler_core.model.objects import (
    HyperNode,
    JobMemo,
    Namespace,
    Node,
    Object,
    Pod,
    PodPhase,
    Queue,
    ResourceClaim,
    ResourceQuota,
    VolumeClaim,
    is_lost,
)
from scheduler_core.model.pod_state import BOUND, LEAVING
from scheduler_core.model.reasons import AtResourceQuota
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Pairs, Snapshot
from scheduler_core.nodes.rules import VOLUME_KINDS
from scheduler_core.queues.accounts import Account
from scheduler_core.queues.tenancy import OPEN_TO_ALL
from scheduler_core.workloads.index import ChangeSet, WorkloadIndex
from scheduler_core.workloads.quotas import over_quota
from scheduler_core.workloads.run_limits import RunLimit
from scheduler_core.workloads.workload import Workload

_node, _is_lost, _standing = attrgetter("node"), attrgetter("lost"), attrgetter("lost", "charge")
# A job's pods are taken in runs that agree in all of these, since work for each of 100,000 pods adds up.
_likeness = attrgetter("shape", "phase", "terminating", "task", "run_time", "priority", "priority_class", "replicated")


class ClusterCache:
    def __init__(self, snapshot: Snapshot, settings: SchedulerSettings, now: int) -> None:
        self.settings, self.now = settings, now
        self._counted = Counted(NeedsIndex)
        self.workloads = WorkloadIndex(self._counted.follow(snapshot), settings)
        self.snapshot = self.workloads.snapshot
        self._start()

    @property
    def is_at_rest(self) -> bool:
        """Whether a cycle would have nothing to decide."""
        timed = self.with_timeout or self.run_limits
        return not (self.waiting or self.unadmitted or timed or self.terminating or self.snapshot[JobMemo])

    def follow(self, snapshot: Snapshot, now: int) -> None:
        was_later, self.now = now < self.now, now
        self._take_in(self.workloads.follow(self._counted.follow(snapshot)), was_later=was_later)
        if (claims := self.claims) and claims.touched:
            self.occupancy.follow_claims(claims.touched, claims, self.snapshot)

    @property
    def claims(self) -> NeedsIndex | None:
        return self._counted.index

    def assume(self, objects: Iterable[Object]) -> None:
        """Acts as if the snapshot had these, until the next `follow`."""
        self._take_in(self.workloads.put(objects))

    def divide(self) -> None:
        """Brings the pool and the deserved shares up to date."""
        self.queues.divide(self.occupancy.pool(), self.screening.home_pools)
        if self.claims and (pods := choose_ways(self.waiting, self.occupancy, self.claims)):
            self.assume(pods)
            self.queues.divide(self.occupancy.pool(), self.screening.home_pools)

    def _start(self) -> None:
        self.unusual = self._find_unusual(self.snapshot[Pod])
        jobs, unusual = self.workloads.jobs.values(), list(self.unusual.values())
        inventory = self._inventory = self.claims.inventory if self.claims else None
        self.resources = counted_resources(self.snapshot, inventory)
        self._offered = offered_resources(self.snapshot, inventory)
        self.node_pools = NodePools(self.snapshot[Node].values(), self.settings)
        self.columns = self._find_columns()
        self.queues = QueueLedger(self.snapshot[Queue], jobs, self.columns)
        self.occupancy = NodeOccupancy(self.snapshot, self.settings, self.columns, self.node_pools, unusual, inventory)
        if claims := self.claims:
            self.occupancy.follow_claims(self.snapshot[ResourceClaim], claims, self.snapshot)
        self.screening = Screening(self.queues, self.occupancy, self.snapshot)
        self.gangs: dict[str, Gang] = {}
        self.waiting: dict[Gang, None] = {}  # Those that want pods placed, mostly oldest first.
        self.due_at: dict[Gang, int] = {}  # For those of them that have an sla-waiting-time.
        self.holdouts: dict[Gang, int] = {}  # Until when, for those of them whose topology-wait has not passed.
        self.over_quota: dict[str, AtResourceQuota] = {}
        self.unadmitted: set[Gang] = set()
        self.with_timeout: set[Gang] = set()  # Those that have started under a pods-ready timeout.
        self.run_limits: dict[Gang, RunLimit] = {}
        self.intruders: set[Gang] = set()  # Those that run in a queue which does not admit their namespace.
        self.movable: set[Gang] = set()  # Those that run under a controller which would make their pods again.
        self.expected_ends = ExpectedEnds()
        self.class_names: Counter[str] = Counter()
        self.terminating = {pod.key: pod for pod in unusual if pod.gone_by is not None}
        self.stuck = self._find_stuck()
        self._add(jobs, unusual)
        self._apply_quotas()

    def _take_in(self, changes: ChangeSet, *, was_later: bool = False) -> None:
        pods, nodes = changes.of(Pod), [(old, new) for old, new in changes.of(Node) if not _is_same_node(old, new)]
        pool_was = self.node_pools.of
        if new_pools := may_change_pools(nodes):
            self.node_pools = NodePools(self.snapshot[Node].values(), self.settings)
        may_differ = new_pools or Queue in changes.kinds
        for old, _ in pods:
            if old:
                self.unusual.pop(old.key, None)
        self.unusual |= self._find_unusual({new.key: new for _, new in pods if new})
        if (
            self._may_limit_node_groups(changes)
            or self._inventory is not (self.claims and self.claims.inventory)
            or self._resources_differ(pods, nodes)
            or (may_differ and not self._find_columns().is_like(self.columns))
        ):
            self._start()
            return
        new_tree = not self.queues.follow(changes.outdated, changes.fresh) or Queue in changes.kinds
        is_exclusive = any(claim and claim.exclusive for pair in changes.of(VolumeClaim) for claim in pair)
        new_nodes = (
            bool(nodes or changes.kinds & {Namespace, HyperNode}) or is_exclusive or not self.occupancy.follow(pods)
        )

        # Besides the jobs that have changed, those that a change reaches are counted again.
        outdated = {self.gangs[job.key] for job in changes.outdated}
        reached, foreign = self._lost_or_stuck_anew(pods, nodes, pool_was)
        reached.update(gang for gang, due in self.due_at.items() if gang.overdue != (due <= self.now))
        reached.update(gang for gang, until in self.holdouts.items() if until <= self.now)
        if new_tree or new_nodes or was_later:
            reached.update(self.waiting)
            if self.columns.pools:
                reached.update(gang for gang in self.gangs.values() if gang.claims != gang.totals[BOUND])
        if not changes.kinds.isdisjoint(VOLUME_KINDS):
            self.occupancy.profiles.volume_changes += 1
            reached.update(gang for gang in self.waiting if any(m.pod.shape.volume_claims for m in gang.pending))
        self._remove(outdated | reached, foreign)
        if new_tree:
            reached.update(self._renew_queues())
        if new_nodes:
            self._renew_nodes()
        jobs = changes.fresh + [gang.workload for gang in reached - outdated]
        self._add(jobs, filter(None, map(self.snapshot[Pod].get, foreign)))
        if changes.differences:
            self._apply_quotas()

    def _apply_quotas(self) -> None:
        """Which jobs fit depends on all others of their namespace, so those whose answer changes are counted again."""
        if not (self.snapshot[ResourceQuota] or self.over_quota):
            return
        new = {
            gang for gang in self.waiting if not gang.started and (gang in self.unadmitted or gang.workload.ownership)
        }
        asking = {gang for gang in new if not gang.blocked or isinstance(gang.blocked, AtResourceQuota)}
        jobs = (
            gang.workload for gang in self.gangs.values() if (gang.started or gang in self.waiting) and gang not in new
        )
        before, self.over_quota = self.over_quota, over_quota(self.snapshot, jobs, (gang.workload for gang in asking))
        keys = {key for key, _ in before.items() ^ self.over_quota.items()}
        changed = [self.gangs[key] for key in keys if key in self.gangs]
        self._remove(changed, ())
        self._add([gang.workload for gang in changed], ())

    def _find_columns(self) -> Columns:
        pools = self.node_pools.divided(self.snapshot[Queue].values())
        return Columns(self.resources, pools, self.node_pools.accelerated, self.settings.accelerators)

    def _may_limit_node_groups(self, changes: ChangeSet) -> bool:
        """Then the pods that run may come under other limits, even by a queue that is only moved."""
        if Queue not in changes.kinds:
            return False
        return self.occupancy.pod_rules.has_limits or any(new and new.node_group_limits for _, new in changes.of(Queue))

    def _resources_differ(self, pods: Pairs[Pod], nodes: Pairs[Node]) -> bool:
        shapes = {pod.shape for pair in pods for pod in pair if pod and pod.node}
        is_resized = any(not (old and new) or old.allocatable != new.allocatable for old, new in nodes)
        if not is_resized and self._offered.issuperset([name for shape in shapes for name, _ in shape.requests]):
            return False
        self._offered = offered_resources(self.snapshot, self._inventory)
        return counted_resources(self.snapshot, self._inventory) != self.resources

    def _lost_or_stuck_anew(
        self, pods: Pairs[Pod], nodes: Pairs[Node], pool_was: dict[str, str]
    ) -> tuple[set[Gang], set[str]]:
        """The gangs with a pod that is newly lost, stuck, neither or in another pool; and such foreign pods."""
        ours, everyone = self.settings.scheduler_names, (pod for pair in pods for pod in pair if pod)
        changed = {pod.key for pod in everyone if pod.gone_by is not None or pod.scheduler_name not in ours}
        for key in changed:
            self.terminating.pop(key, None)
            if (pod := self.snapshot[Pod].get(key)) and pod.gone_by is not None:
                self.terminating[key] = pod
        was_stuck, self.stuck = self.stuck, self._find_stuck()
        names = {self.terminating[key].node for key in (was_stuck ^ self.stuck) - changed}
        names.update(node.name for old, new in nodes if is_lost(old) != is_lost(new) and (node := old or new))
        if pool_was is not self.node_pools.of and self.columns.pools:
            names.update(name for name, _ in pool_was.items() ^ self.node_pools.of.items())
        if not names:
            return set(), changed
        foreign = self.occupancy.foreign.items()
        changed.update(key for key, member in foreign if (member.pod.node or member.pod.nominated_node) in names)
        return {gang for gang in self.gangs.values() if not names.isdisjoint(map(_node, gang.workload.pods))}, changed

    def _find_stuck(self) -> set[str]:
        """Terminating pods that are long overdue, or on lost nodes. They count as foreign, so no job waits for them."""
        overdue, nodes = self.now - self.settings.nomination_timeout, self.snapshot[Node]
        ending = self.terminating.items()
        return {key for key, pod in ending if (pod.gone_by or 0) <= overdue or is_lost(nodes.get(pod.node))}

    def _renew_queues(self) -> list[Gang]:
        """Gives the gangs whose queue has come, gone or has new terms. They are removed, to be counted again."""
        queues = QueueLedger(self.snapshot[Queue], self.workloads.jobs.values(), self.columns)
        accounts = {gang: queues.account_for(gang.workload.queue) for gang in self.gangs.values()}
        self._remove(removed := [gang for gang, account in accounts.items() if _is_unlike(gang, account)], ())
        self.queues, self.screening, self.with_timeout = queues, Screening(queues, self.occupancy, self.snapshot), set()
        for gang in self.gangs.values():
            if account := accounts[gang]:
                gang.account = account
                self._post(gang)
        return removed

    def _renew_nodes(self) -> None:
        old, unusual = self.occupancy, list(self.unusual.values())
        self.occupancy = NodeOccupancy(
            self.snapshot, self.settings, self.columns, self.node_pools, unusual, self._inventory
        )
        self.occupancy.take_over(old, self.gangs.values())
        self.screening = Screening(self.queues, self.occupancy, self.snapshot)

    def _find_unusual(self, pods: Mapping[str, Pod]) -> dict[str, Pod]:
        """Leaves out the many that are ours and simply run, since each walk over all pods is slow."""
        ours = self.settings.scheduler_names
        return {
            key: pod
            for key, pod in pods.items()
            if not pod.node or pod.gone_by is not None or pod.shape.anti_affinity or pod.scheduler_name not in ours
        }

    def _add(self, jobs: Iterable[Workload], pods: Iterable[Pod]) -> None:
        """Of `pods` it takes those of other schedulers. Ours come with their jobs."""
        for workload in jobs:
            self._add_job(workload)
        for pod in pods:
            if pod.scheduler_name in self.settings.scheduler_names or pod.finished:
                continue
            if pod.node:
                self._add_one(pod, None)
            elif pod.nominated_node and pod.live:
                self.occupancy.add_nominee(pod)
        self.occupancy.flush()

    def _add_job(self, workload: Workload) -> None:
        gang = self.gangs[workload.key] = Gang(workload, self.columns)
        account, group = self.queues.account_for(workload.queue), workload.group
        if account:
            gang.join(account, evictions=self.settings.evictions)
        samples = self._add_pods(gang, account)
        gang.sum_up()
        gang.demand = gang.standing_demand()
        gang.class_names = {pod.priority_class for pod in samples if pod.priority is None}
        gang.class_names.add(group.priority_class if group else "")
        for name in gang.class_names:
            self.class_names[name] += 1
        if group and not group.admitted:
            self.unadmitted.add(gang)
        if wants_pods_placed(gang):
            self._add_waiting(gang)
        if account:
            self._post(gang)
            if gang.max_run_time or gang.run_time is not None or any(pod.run_time is not None for pod in samples):
                self.expected_ends.add(gang)
            if gang.run_limit:
                self.run_limits[gang] = gang.run_limit
            if gang.tenancy.gates and gang.started and gang.tenancy.closed_gate(workload.namespace):
                self.intruders.add(gang)
            if gang.started and (group or workload.ownership) and any(pod.is_remade for pod in samples):
                self.movable.add(gang)

    def _add_waiting(self, gang: Gang) -> None:
        workload = gang.workload
        self.waiting[gang] = None
        if not gang.complete and (due := workload.due) is not None:
            self.due_at[gang], gang.overdue = due, due <= self.now
            gang.take_place()
        wait = gang.ties.wait if gang.ties and not (gang.started or gang.complete) else 0
        if wait and (until := workload.waits_since + wait) > self.now:
            self.holdouts[gang] = until
        self.screening.examine(gang, self.over_quota.get(gang.key), self.holdouts.get(gang))

    def _post(self, gang: Gang) -> None:
        self.queues.add(gang)
        if gang.started and gang.account.branch.setting("pods_ready_timeout", *gang.workload.owners) is not None:
            self.with_timeout.add(gang)

    def _add_pods(self, gang: Gang, account: Account | None) -> list[Pod]:
        """Gives one pod of each likeness. With no account, the pods that run are foreign."""
        samples, pending = [], []
        for _, run in groupby(gang.workload.pods, _likeness):
            pods = list(run)
            samples.append(first := pods[0])
            if first.finished:
                for pod in pods if first.phase is PodPhase.SUCCEEDED else ():
                    gang.minimum.add(pod, 1)
                continue
            bound = list(filter(_node, pods))
            if first.terminating or not account:
                for pod in bound:
                    self._add_one(pod, gang if account else None)
            elif bound:
                alike_in = _standing if self.columns.pools else _is_lost
                for _, members in groupby(self.occupancy.add(bound, BOUND, gang), alike_in):
                    gang.add(list(members))
            if len(bound) < len(pods) and not first.terminating:
                node_groups = account.branch.node_groups if account else None
                alike = self.occupancy.pending(list(filterfalse(_node, pods)), node_groups)
                gang.add(alike)
                pending += alike
        if pending:
            priorities = self.workloads.priorities
            gang.pending = sorted(pending, key=lambda member: priorities.order_in_job(member.pod))
            gang.was_nominated = any(member.pod.nominated_node for member in pending)
            gang.may_evict = priorities.may_evict(gang.workload)
            if (rules := gang.workload.topology) or any(policy.topology for policy in gang.workload.subgroups):
                gang.ties = JobTies(rules, gang.minimum, self.occupancy.domains)
        return samples

    def _add_one(self, pod: Pod, gang: Gang | None) -> None:
        if not pod.terminating or pod.key in self.stuck:
            self.occupancy.add([pod], BOUND, None)
        elif (members := self.occupancy.add([pod], LEAVING, gang)) and gang:
            gang.add(members)

    def _remove(self, gangs: Iterable[Gang], foreign: Iterable[str]) -> None:
        self.occupancy.remove_foreign(foreign)
        for gang in gangs:
            del self.gangs[gang.key]
            for name in gang.class_names:
                self.class_names[name] -= 1
            self.waiting.pop(gang, None)
            for jobs in (self.unadmitted, self.with_timeout, self.movable, self.expected_ends):
                jobs.discard(gang)
            if gang.tenancy is not OPEN_TO_ALL:
                self.run_limits.pop(gang, None)
                self.intruders.discard(gang)
            self.due_at.pop(gang, None)
            self.holdouts.pop(gang, None)
            gang.forget_steps()
            self.occupancy.remove_foreign(pod.key for pod in gang.workload.pods)
            for member in gang.members:
                self.occupancy.remove(member)
            if gang.posted:
                self.queues.remove(gang)


def _is_unlike(gang: Gang, account: Account | None) -> bool:
    return not gang.posted or gang.tenancy != account.branch.tenancy if account else bool(gang.posted)


def _is_same_node(old: Node | None, new: Node | None) -> bool:
    """A kubelet's every report gives its node a new version, and seldom changes what scheduling reads."""
    return bool(old and new and replace(old, resource_version=new.resource_version) == new)
