"""A snapshot in the engine's terms: pods on nodes, jobs in queues, the pool and the shares.

It outlives a cycle, and then follows changes to jobs and pods at a cost that depends on their number alone. For any
other change it gives up, and the caller makes a new one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import filterfalse, groupby
from operator import attrgetter, neg

from scheduler_core.cache.gang import Gang, pod_order
from scheduler_core.cache.occupancy import Occupancy
from scheduler_core.cache.screening import Screen, wants_pods_placed
from scheduler_core.cache.timetable import Timetable
from scheduler_core.cycle.timeouts import timeout_of
from scheduler_core.model.amounts import display_order
from scheduler_core.model.objects import (
    DEFAULT_QUEUE,
    DisruptionBudget,
    Job,
    JobMemo,
    Node,
    Pod,
    PodGroup,
    PodPhase,
    Queue,
    is_lost,
)
from scheduler_core.model.pod_state import BOUND, LEAVING, Stance
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Difference, Snapshot
from scheduler_core.nodes.capacity import Room
from scheduler_core.nodes.pod_rules import Peers
from scheduler_core.nodes.rules import NodeRules
from scheduler_core.queues.accounts import Account, Entry, open_accounts, set_shares
from scheduler_core.queues.shares import Division
from scheduler_core.queues.tree import Branch, Tree
from scheduler_core.workloads.index import WorkloadIndex
from scheduler_core.workloads.priorities import Priorities
from scheduler_core.workloads.workload import Workload

_FOLLOWED = (Pod, PodGroup, Job, JobMemo, DisruptionBudget)
# Shapes are remembered for as long as a census lives, so one that has met this many more is replaced.
_NEW_SHAPES = 2000
_node, _shape, _is_finished = attrgetter("node"), attrgetter("shape"), attrgetter("finished")
_is_lost = attrgetter("lost")
# Every resource costs a row for all nodes and a place in all queues, and a pod may name any number.
_MOST_UNOFFERED = 8
# A job's pods are taken in runs that agree in all of these, since work for each of 100,000 pods adds up.
_likeness = attrgetter("shape", "phase", "terminating", "task", "run_time", "priority", "priority_class")


class Census:
    def __init__(self, snapshot: Snapshot, policy: SchedulerSettings, now: int) -> None:
        self.snapshot, self.policy, self.priorities = snapshot, policy, Priorities(snapshot)
        self._roster = WorkloadIndex(snapshot, policy)
        jobs, unusual = self._roster.jobs.values(), _unusual(snapshot[Pod].values(), policy)
        self._uses = Counter(map(_use, jobs))
        self.tree = Tree(snapshot[Queue], *self._queues_in_use())
        self.resources = _resources(snapshot)
        self._offered = _offered(snapshot)
        self.accounts = open_accounts(self.tree, self.resources)
        self.root = self.accounts[self.tree.root]
        self.room = Room(NodeRules(snapshot, policy), self.resources, tightest=policy.node_choice == "tightest")
        self.screen = Screen(self.tree, self.room, self.resources)
        self.pool = [0] * len(self.resources)
        self._divisions = [Division(self.tree, resource) for resource in self.resources]
        self.shares = [division.shares for division in self._divisions]

        self.gangs: dict[str, Gang] = {}
        self.by_leaf: defaultdict[Account, dict[Gang, None]] = defaultdict(dict)
        self.waiting: set[Gang] = set()  # Those that want pods placed.
        self.unadmitted: set[Gang] = set()
        self.timed: set[Gang] = set()  # Those with a pods-ready timeout.
        self.timetable = Timetable()
        self.altered: set[Gang] = set()  # By a plan. They are put back before the next one.
        self.class_names: Counter[str] = Counter()
        self.ending = {pod.key: pod for pod in unusual if pod.gone_by is not None}

        self._stuck = self._stuck_at(now)
        self._unposted: defaultdict[Account, list[Entry]] = defaultdict(list)
        self._undivided: set[Account] | None = None  # The leaves whose demand has changed; None before any division.
        self._peers = Peers(snapshot, self.room.nodes, unusual)
        waiting = filter(self._waits, filterfalse(_node, unusual))
        self.occupancy = Occupancy(self.room, self._peers, self.resources, waiting)
        self._enrol(jobs, unusual)
        self._most_shapes = self.occupancy.shapes_met + _NEW_SHAPES

    def follow(self, differences: list[Difference], now: int) -> bool:
        """Takes in changes to its snapshot. If it says False, it is of no further use."""
        if self.occupancy.shapes_met > self._most_shapes or not self._can_follow(differences):
            return False
        pods, turned = self._changed_pods(differences, now)
        outdated, fresh = self._roster.update([*differences, *((pods[key], pods[key]) for key in turned)])
        if self._reshapes_tree(list(map(_use, outdated)), list(map(_use, fresh))):
            return False

        gone = {self.gangs[job.key] for job in outdated}
        fresh += [gang.workload for gang in self.altered - gone]
        for gang in gone | self.altered:
            self._strike_off(gang)
        for key in pods if self.occupancy.outsiders else ():
            self.occupancy.remove_outsider(key)
        self.altered = set()
        self._enrol(fresh, filter(None, pods.values()))
        self.room.forget_old_changes()
        return True

    def divide(self) -> None:
        """Works out the pool, and the shares of each resource whose pool or demands have changed."""
        before, self.pool = self.pool, self.occupancy.pool()
        leaves, self._undivided = self._undivided, set()
        for resource, pool in enumerate(self.pool):
            if leaves is None or leaves or pool != before[resource]:
                demand = {leaf.branch: leaf.demand[resource] for leaf in (self.by_leaf if leaves is None else leaves)}
                set_shares(self.accounts, resource, self._divisions[resource].update(pool, demand))
        self.root.limit = list(map(min, self.root.capability, self.pool))

    def _can_follow(self, differences: list[Difference]) -> bool:
        """Which tallies are kept depends on the rules of waiting pods, and on every pod's anti-affinity."""
        repelling: tuple[list[Pod], list[Pod]] = [], []
        shapes = set()
        for side, items in enumerate(zip(*differences, strict=True)):
            for item in items:
                if type(item) is Pod:
                    if not item.node and self._peers.concern(item) and self._waits(item):
                        return False
                    if item.node:
                        shapes.add(item.shape)
                    if item.shape.anti_affinity and not item.finished:
                        repelling[side].append(item)
                elif item and not isinstance(item, _FOLLOWED):
                    return False
        is_odd = not self._offered.issuperset([name for shape in shapes for name, _ in shape.requests])
        if is_odd and _resources(self.snapshot) != self.resources:
            return False
        return not any(repelling) or self._peers.follow(*repelling)

    def _waits(self, unbound: Pod) -> bool:
        return unbound.live and unbound.scheduler_name in self.policy.scheduler_names

    def _changed_pods(self, differences: Sequence[Difference], now: int) -> tuple[dict[str, Pod | None], set[str]]:
        """Those that are or were foreign or ending. Also gives the keys of those that only time has changed."""
        ours = self.policy.scheduler_names
        keys = [
            pod.key
            for pair in differences
            for pod in pair
            if type(pod) is Pod and (pod.gone_by is not None or pod.scheduler_name not in ours)
        ]
        pods = dict(zip(keys, map(self.snapshot[Pod].get, keys), strict=True))
        for key, pod in pods.items():
            if pod and pod.gone_by is not None:
                self.ending[key] = pod
            elif self.ending:
                self.ending.pop(key, None)
        was_stuck, self._stuck = self._stuck, self._stuck_at(now)
        turned = (was_stuck ^ self._stuck).difference(pods)
        for key in turned:
            pods[key] = self.snapshot[Pod][key]
        return pods, turned

    def _stuck_at(self, now: int) -> set[str]:
        """Pods that should have ended long ago, or are on lost nodes. They count as foreign: no job waits for them."""
        overdue, nodes = now - self.policy.nomination_timeout, self.snapshot[Node]
        return {
            key for key, pod in self.ending.items() if (pod.gone_by or 0) <= overdue or is_lost(nodes.get(pod.node))
        }

    def _queues_in_use(self) -> tuple[set[str], set[str]]:
        uses = self._uses = +self._uses
        return {queue for queue, _ in uses}, {queue for queue, running in uses if running}

    def _reshapes_tree(self, ended: list[tuple[str, bool]], begun: list[tuple[str, bool]]) -> bool:
        """Takes in a change in the uses of queues."""
        if ended == begun:
            return False
        queues = {queue for queue, _ in ended + begun}
        leaves = (queue in self.tree.named and self.tree.is_leaf(self.tree.named[queue]) for queue in queues)
        before = None if DEFAULT_QUEUE not in queues and all(leaves) else self._queues_in_use()
        for sign, changed in ((-1, ended), (1, begun)):
            for use in changed:
                self._uses[use] += sign
        if before is None:
            return False
        named, running = (old ^ new for old, new in zip(before, self._queues_in_use(), strict=True))
        branches = (self.tree.named[queue] for queue in running if queue in self.tree.named)
        implied = DEFAULT_QUEUE in named and DEFAULT_QUEUE not in self.snapshot[Queue]
        return implied or not all(map(self.tree.is_leaf, branches))

    def _enrol(self, jobs: Iterable[Workload], pods: Iterable[Pod]) -> None:
        """Of `pods` it takes those of other schedulers. Ours come with their jobs."""
        for workload in jobs:
            self._enrol_job(workload)
        for pod in pods:
            if pod.scheduler_name not in self.policy.scheduler_names and pod.node and not pod.finished:
                self.occupancy.add([pod], self._stance(pod), None)
        self.occupancy.settle()
        while self._unposted:
            leaf, entries = self._unposted.popitem()
            changes = entries[0] if len(entries) == 1 else list(map(sum, zip(*entries, strict=True)))
            leaf.post(changes)
            if self._undivided is not None and any(changes[: len(self.resources)]):
                self._undivided.add(leaf)

    def _enrol_job(self, workload: Workload) -> None:
        gang = self.gangs[workload.key] = Gang(workload, self.resources)
        tree, group = self.tree, workload.group
        leaf = tree.hidden.get(workload.queue) or tree.named.get(workload.queue)
        samples = self._enrol_pods(gang, leaf)
        gang.sum_up()
        gang.demand = gang.claims
        gang.class_names = {pod.priority_class for pod in samples if pod.priority is None}
        gang.class_names.add(group.priority_class if group else "")
        for name in gang.class_names:
            self.class_names[name] += 1
        if group and not group.admitted:
            self.unadmitted.add(gang)
        if leaf:
            gang.account = self.accounts[leaf]
        if wants_pods_placed(gang):
            self.waiting.add(gang)
            self.screen.examine(gang)
        if leaf:
            self.by_leaf[gang.account][gang] = None
            gang.posted = gang.entry()
            self._unposted[gang.account].append(gang.posted)
            if gang.started and timeout_of(workload, leaf) is not None:
                self.timed.add(gang)
            if gang.run_time is not None or any(pod.run_time is not None for pod in samples):
                self.timetable.add(gang)

    def _enrol_pods(self, gang: Gang, leaf: Branch | None) -> list[Pod]:
        """Gives one pod of each likeness."""
        samples, candidates = [], []
        for _, run in groupby(gang.workload.pods, _likeness):
            pods = list(run)
            samples.append(first := pods[0])
            if first.finished:
                gang.minimum.add(first.task, len(pods) * (first.phase is PodPhase.SUCCEEDED))
                continue
            bound = list(filter(_node, pods))
            if leaf and not first.terminating:
                for _, members in groupby(self.occupancy.add(bound, BOUND, gang), _is_lost) if bound else ():
                    gang.enrol(list(members))
            else:
                for pod in bound:
                    owner = gang if leaf and pod.key not in self._stuck else None
                    added = self.occupancy.add([pod], self._stance(pod), owner)
                    if owner:
                        gang.enrol(added)
            if len(bound) < len(pods) and not first.terminating:
                node_groups = leaf.names_node_groups if leaf else None
                alike = self.occupancy.candidates(list(filterfalse(_node, pods)), node_groups)
                gang.enrol(alike)
                candidates += alike
        if candidates:
            priority = self.priorities.of_pod
            gang.candidates = sorted(candidates, key=lambda member: pod_order(member.pod, priority(member.pod)))
            gang.was_nominated = any(member.pod.nominated_node for member in candidates)
            gang.may_evict = self.priorities.may_evict(gang.workload)
        return samples

    def _stance(self, pod: Pod) -> Stance:
        return LEAVING if pod.terminating and pod.key not in self._stuck else BOUND

    def _strike_off(self, gang: Gang) -> None:
        del self.gangs[gang.key]
        for name in gang.class_names:
            self.class_names[name] -= 1
        for jobs in (self.waiting, self.unadmitted, self.timed, self.timetable):
            jobs.discard(gang)
        gang.forget_steps()
        for pod in gang.workload.pods if self.occupancy.outsiders else ():
            self.occupancy.remove_outsider(pod.key)
        for member in gang.members:
            self.occupancy.remove(member)
        if gang.posted:
            del self.by_leaf[gang.account][gang]
            self._unposted[gang.account].append(list(map(neg, gang.posted)))


def _unusual(pods: Iterable[Pod], policy: SchedulerSettings) -> list[Pod]:
    """Leaves out the many that are ours and simply run, since each walk over all pods is slow."""
    ours = policy.scheduler_names
    return [
        pod
        for pod in pods
        if not pod.node or pod.gone_by is not None or pod.shape.anti_affinity or pod.scheduler_name not in ours
    ]


def _use(job: Workload) -> tuple[str, bool]:
    """Its queue, and whether it has a pod on a node there."""
    return job.queue, not all(map(_is_finished, filter(_node, job.pods)))


def _offered(snapshot: Snapshot) -> set[str]:
    return {name for node in snapshot[Node].values() for name, amount in node.allocatable.items() if amount}


def _resources(snapshot: Snapshot) -> list[str]:
    """Those that nodes offer, and a few that only running pods hold, as when a device plugin is down."""
    offered, pods = _offered(snapshot), snapshot[Pod].values()
    odd = {shape for shape in set(map(_shape, pods)) if not offered.issuperset(dict(shape.requests))}
    held = {pod.shape for pod in pods if pod.shape in odd and pod.node and not pod.finished} if odd else ()
    others = display_order({name for shape in held for name, _ in shape.requests} - offered)
    return display_order(offered.union(others[:_MOST_UNOFFERED]))
