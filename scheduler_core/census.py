"""A snapshot in the engine's terms: pods on nodes, jobs in queues, the pool and the shares.

It outlives a cycle, and then follows changes to jobs and pods at a cost that depends on their number alone. For any
other change it gives up, and the caller makes a new one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from scheduler_core.amounts import display_order
from scheduler_core.evictions.timeouts import timeout_of
from scheduler_core.gangs import Gang, Member, pod_order
from scheduler_core.jobs import Priorities, Workload
from scheduler_core.ledger import Account, open_accounts, set_shares
from scheduler_core.nodes.peers import Peers
from scheduler_core.nodes.room import Room
from scheduler_core.nodes.rules import NodeRules
from scheduler_core.objects import DEFAULT_QUEUE, DisruptionBudget, Job, JobMemo, Node, Object, Pod, PodGroup, Queue
from scheduler_core.occupancy import Occupancy
from scheduler_core.roster import Roster
from scheduler_core.screening import Screen, wants_pods_placed
from scheduler_core.shares import Division
from scheduler_core.snapshot import Difference, Policy, Snapshot
from scheduler_core.stance import BOUND, LEAVING, WAITING, Stance
from scheduler_core.tree import Branch, Tree

_FOLLOWED = (Pod, PodGroup, Job, JobMemo, DisruptionBudget)
# Shapes are remembered for as long as a census lives, so one that has met this many more is replaced.
_NEW_SHAPES = 2000
_run_time = attrgetter("run_time")


class Census:
    def __init__(self, snapshot: Snapshot, policy: Policy, now: int) -> None:
        self.snapshot, self.policy, self.priorities = snapshot, policy, Priorities(snapshot)
        self._roster = Roster(snapshot, policy)
        jobs, pods = self._roster.jobs.values(), snapshot[Pod].values()
        self._uses = Counter(map(_use, jobs))
        self.tree = Tree(snapshot[Queue], *self._queues_in_use())
        self.resources = _resources(snapshot)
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
        self.with_run_time: set[Gang] = set()
        self.altered: set[Gang] = set()  # By a plan. They are put back before the next one.
        self.class_names: Counter[str] = Counter()
        self.ending = {pod.key: pod for pod in pods if pod.gone_by is not None}

        self._stuck = self._stuck_at(now)
        self._divided: list[object] = [None] * len(self.resources)
        self._peers = Peers(snapshot, self.room.nodes)
        ruled = [pod for job in jobs for pod in job.pods if not pod.node and pod.live and self._peers.concern(pod)]
        self.occupancy = Occupancy(self.room, self._peers, self.resources, ruled)
        self._enrol(jobs, pods)
        self._most_shapes = self.occupancy.shapes_met + _NEW_SHAPES

    def follow(self, differences: list[Difference], now: int) -> bool:
        """Takes in changes to its snapshot. If it says False, it is of no further use."""
        if self.occupancy.shapes_met > self._most_shapes or not all(map(self._can_follow, differences)):
            return False
        pods, turned = self._changed_pods(differences, now)
        outdated, fresh = self._roster.update([*differences, *((pods[key], pods[key]) for key in turned)])
        if self._reshapes_tree(list(map(_use, outdated)), list(map(_use, fresh))):
            return False

        gone = {self.gangs[job.key] for job in outdated}
        fresh += [gang.workload for gang in self.altered - gone]
        for gang in gone | self.altered:
            self._strike_off(gang)
        for key in pods:
            self.occupancy.remove_outsider(key)
        self.altered = set()
        self._enrol(fresh, filter(None, pods.values()))
        self.room.forget_old_changes()
        return True

    def divide(self) -> None:
        """Works out the pool, and the shares of each resource whose pool or demands have changed."""
        self.pool = self.occupancy.pool()
        for resource, pool in enumerate(self.pool):
            demand = {branch: account.demand[resource] for branch, account in self.accounts.items()}
            if self._divided[resource] != (pool, demand):
                self._divided[resource] = (pool, demand)
                set_shares(self.accounts, resource, pool, self._divisions[resource].update(pool, demand))

    def _can_follow(self, difference: Difference) -> bool:
        old, new = difference
        if not isinstance(old or new, _FOLLOWED):
            return False
        if isinstance(new, Pod) and isinstance(old, Pod) and new.shape is old.shape:
            # By far the commonest change: the status of a bound pod.
            if new.node and old.node and not new.shape.anti_affinity:
                return True
        elif not all(name in self.resources for name in _resources_of(new)):
            return False
        # Which tallies are kept depends on the rules of waiting pods, and on every pod's anti-affinity.
        pods = [pod for pod in difference if isinstance(pod, Pod) and not pod.finished]
        if any(not pod.node and self._peers.concern(pod) for pod in pods):
            return False
        repelling = [(pod.shape, pod.labels) for pod in pods if pod.shape.anti_affinity]
        return not repelling or (len(repelling) == 2 and repelling[0] == repelling[1])

    def _changed_pods(self, differences: Sequence[Difference], now: int) -> tuple[dict[str, Pod | None], set[str]]:
        """Also gives the keys of those that only time has changed."""
        keys = {item.key for old, new in differences if isinstance(item := new or old, Pod)}
        pods = self.snapshot[Pod]
        for key in keys:
            self.ending.pop(key, None)
            if key in pods and pods[key].gone_by is not None:
                self.ending[key] = pods[key]
        was_stuck, self._stuck = self._stuck, self._stuck_at(now)
        turned = (was_stuck ^ self._stuck) - keys
        return {key: pods.get(key) for key in keys | turned}, turned

    def _stuck_at(self, now: int) -> set[str]:
        """Pods that should have ended long ago. They count as foreign, so no job is nominated to their room."""
        overdue = now - self.policy.nomination_timeout
        return {key for key, pod in self.ending.items() if pod.gone_by is not None and pod.gone_by <= overdue}

    def _queues_in_use(self) -> tuple[set[str], set[str]]:
        uses = self._uses = +self._uses
        return {queue for queue, _ in uses}, {queue for queue, running in uses if running}

    def _reshapes_tree(self, ended: list[tuple[str, bool]], begun: list[tuple[str, bool]]) -> bool:
        """Takes in a change in the uses of queues."""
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

    def _enrol_job(self, workload: Workload) -> None:
        gang = self.gangs[workload.key] = Gang(workload, self.resources)
        tree = self.tree
        leaf = None if workload.missing_group else tree.hidden.get(workload.queue, tree.named.get(workload.queue))
        gang.enrol(self._members(gang, leaf))
        gang.demand = gang.claims
        if leaf:
            gang.account = self.accounts[leaf]
            self.by_leaf[gang.account][gang] = None
            if len(gang.members) > len(gang.candidates):
                gang.post()
            if gang.started and timeout_of(workload, leaf) is not None:
                self.timed.add(gang)
            if set(map(_run_time, filter(None, (workload.group, workload.job, *workload.pods)))) - {None}:
                self.with_run_time.add(gang)
        if wants_pods_placed(gang):
            self.waiting.add(gang)
            self.screen.examine(gang)
        if workload.group and not workload.group.admitted:
            self.unadmitted.add(gang)
        self._count(gang, 1)

    def _members(self, gang: Gang, leaf: Branch | None) -> list[Member]:
        running: list[Pod] = []
        waiting: list[Pod] = []
        members: list[Member] = []
        for pod in gang.workload.pods:
            if pod.finished:
                continue
            if not pod.node:
                waiting += () if pod.terminating else (pod,)
            elif leaf and not pod.terminating:
                running.append(pod)
            else:
                owner = gang if leaf and pod.key not in self._stuck else None
                added = self.occupancy.add([pod], self._stance(pod), owner)
                members += added if owner else ()
        members += self.occupancy.add(running, BOUND, gang) if running else ()
        if waiting:
            specs = (branch.spec for branch in (leaf.path if leaf else ()))
            node_groups = next((spec for spec in specs if spec.node_groups or spec.forbidden_node_groups), None)
            waiting.sort(key=lambda pod: pod_order(pod, self.priorities.of_pod(pod)))
            gang.candidates = [self.occupancy.candidate(pod, node_groups) for pod in waiting]
            gang.was_nominated = any(pod.nominated_node for pod in waiting)
            gang.may_evict = self.priorities.may_evict(gang.workload)
        return [*members, *gang.candidates]

    def _stance(self, pod: Pod) -> Stance:
        return LEAVING if pod.terminating and pod.key not in self._stuck else BOUND

    def _strike_off(self, gang: Gang) -> None:
        self._count(gang, -1)
        del self.gangs[gang.key]
        for jobs in (self.waiting, self.unadmitted, self.timed, self.with_run_time):
            jobs.discard(gang)
        for pod in gang.workload.pods if self.occupancy.outsiders else ():
            self.occupancy.remove_outsider(pod.key)
        for member in gang.members:
            self.occupancy.remove(member)
            gang.count(member, -1)
            member.stance = WAITING
        if hasattr(gang, "account"):
            del self.by_leaf[gang.account][gang]
            gang.sum_up()
            gang.post()

    def _count(self, gang: Gang, sign: int) -> None:
        workload = gang.workload
        classes = {pod.priority_class for pod in workload.pods if pod.priority is None}
        for name in classes | {workload.group.priority_class if workload.group else ""}:
            self.class_names[name] += sign
        for resource, amount in enumerate(gang.demand):
            if amount:
                for account in gang.account.path:
                    account.demand[resource] += sign * amount


def _use(job: Workload) -> tuple[str, bool]:
    """Its queue, and whether it has a pod on a node there."""
    return job.queue, any(pod.node and not pod.finished for pod in job.pods)


def _resources(snapshot: Snapshot) -> list[str]:
    names = {name for node in snapshot[Node].values() for name, amount in node.allocatable.items() if amount}
    names.update(name for shape in {pod.shape for pod in snapshot[Pod].values()} for name, _ in shape.requests)
    names.update(name for group in snapshot[PodGroup].values() for name in group.min_resources)
    return display_order(names)


def _resources_of(item: Object | None) -> Iterable[str]:
    if isinstance(item, Pod):
        return (name for name, _ in item.shape.requests)
    return item.min_resources if isinstance(item, PodGroup) else ()
