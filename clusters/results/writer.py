from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from clusters.mirror import KINDS, Change, apply
from clusters.models import Cluster, JobRow, NodeRow, PodRow, QueueRow
from clusters.results import rows
from clusters.results.devices import NodeDevices
from clusters.results.table import Table
from scheduler_core.model.node_pools import NodePools, may_change_pools
from scheduler_core.model.objects import DEFAULT_QUEUE, Job, Node, Object, Owner, Pod, PodGroup
from scheduler_core.model.plan import Plan, Tier, Waiting
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Difference, Pairs, Snapshot
from scheduler_core.sandbox import Event
from scheduler_core.workloads.index import WorkloadIndex
from scheduler_core.workloads.workload import Workload

_Keys = dict[str, None]  # Unlike a set, it keeps the order of the snapshot, in which pods are much quicker to walk.


class Writer:
    """Keeps one cluster's result tables equal to its latest plan, with work only for the rows that a change reaches."""

    def __init__(self, cluster_id: int) -> None:
        self._queues = Table(cluster_id, QueueRow.objects.all(), "name")
        self._jobs = Table(cluster_id, JobRow.objects.all(), "key")
        self._pods = Table(cluster_id, PodRow.objects.all(), "key")
        self._nodes = Table(cluster_id, NodeRow.objects.all(), "name")
        self._writes: list[Callable[[], None]] = []
        self._basis: tuple[SchedulerSettings, bool] | None = None
        self._index = WorkloadIndex(Snapshot(), SchedulerSettings())
        self._tenants: defaultdict[str, dict[str, rows.Tenant]] = defaultdict(dict)  # By node, then pod.
        self._devices = NodeDevices()
        self._tiers: list[Tier] = []
        self._waiting: dict[str, Waiting] = {}
        self._at_risk: set[str] = set()
        self._states: dict[str, tuple[str, str]] = {}  # Each job's queue and state.
        self.node_pools = NodePools((), SchedulerSettings())
        self.moved_nodes: dict[str, tuple[str, str]] = {}  # Until `store`, with the old pool and the new.
        self.changed_jobs: set[str] = set()  # Until `store`: those that have come, changed or gone.
        self._edited: set[tuple[type[Object], str]] = set()

    @property
    def job_rows(self) -> Mapping[str, rows.Row]:
        return self._jobs

    @property
    def jobs(self) -> Mapping[str, Workload]:
        return self._index.jobs

    def queues_edited(self) -> None:
        self._queues.forget()

    def edited(self, changed: Mapping[str, Collection[str]]) -> None:
        """Notes which cached rows are outdated, since a sandbox's edits write rows too. `changed` has keys by kind."""
        if "Queue" in changed:
            self.queues_edited()
        else:
            self._queues.read_again([DEFAULT_QUEUE])
        if self._basis:
            self._edited.update((KINDS[kind], key) for kind in changed.keys() & KINDS for key in changed[kind])

    def prepare(
        self, cluster: Cluster, snapshot: Snapshot, plan: Plan, events: Iterable[Event], changes: Iterable[Change] = ()
    ) -> None:
        """Works out the rows for `store`, outside the lock as that is slow. `plan` is of `snapshot` after `changes`."""
        if self._basis == (cluster.policy, cluster.observed):
            differences = self._index.snapshot.follow(snapshot)
            for change in changes:
                differences.append((self._index.snapshot[change.kind].get(change.key), change.item))
                apply(self._index.snapshot, [change])
            jobs, pods = self._follow(differences)
        else:
            apply(snapshot := snapshot.copy(), changes)
            self.changed_jobs.update(self._index.jobs)
            self._index = WorkloadIndex(snapshot, cluster.policy)
            self.changed_jobs.update(self._index.jobs)
            jobs, pods = self._start_over(cluster)
            differences = [(None, node) for node in self._index.snapshot[Node].values()]
        self._put_jobs(cluster, jobs, plan, events)
        if plan.tiers != self._tiers:
            self._tiers = plan.tiers
            differences += [(node, node) for node in self._index.snapshot[Node].values()]
        self._put_nodes(self._put_pods(jobs, pods, differences), differences, cluster.policy)
        self._queues.clear()
        for name, row in rows.queue_rows(plan, Counter(self._states.values())).items():
            self._queues.put(name, row)
        self._writes = [table.prepare() for table in (self._queues, self._jobs, self._pods, self._nodes)]

    def store(self) -> None:
        self.moved_nodes, self.changed_jobs = {}, set()
        while self._writes:
            self._writes.pop()()

    def _start_over(self, cluster: Cluster) -> tuple[list[Workload], _Keys]:
        for table in (self._jobs, self._pods, self._nodes):
            if self._edited:
                table.forget()
            table.clear()
        self._basis, self._edited = (cluster.policy, cluster.observed), set()
        self._tenants.clear()
        self._devices = NodeDevices()
        self._states.clear()
        return list(self._index.jobs.values()), dict.fromkeys(self._index.snapshot[Pod])

    def _follow(self, differences: list[Difference]) -> tuple[list[Workload], _Keys]:
        """Gives the jobs, and the keys of the pods, whose rows may have to change."""
        edited, self._edited = self._edited, set()
        # Redo an edited object's rows even if it looks unchanged: an edit and its undoing may have altered them.
        touched = [(item, item) for kind, key in edited if (item := self._index.snapshot[kind].get(key))]
        changes = self._index.regroup(differences + touched)
        heads = {key.partition(":")[0] for kind, key in edited if kind in (Job, PodGroup, Owner)}
        jobs = heads.union(job.key for job in changes.outdated + changes.fresh)
        pods = {item.key for old, new in differences + touched if isinstance(item := new or old, Pod)}
        if edited:
            pods.update(rows.owners_of_pods(job for job in changes.fresh if job.key in heads))
            self._jobs.read_again(jobs)
            self._pods.read_again(pods)
        self.changed_jobs |= jobs
        for key in jobs:
            self._jobs.put(key, None)
            self._states.pop(key, None)
        return [self._index.jobs[key] for key in jobs if key in self._index.jobs], dict.fromkeys(sorted(pods))

    def _put_jobs(self, cluster: Cluster, jobs: list[Workload], plan: Plan, events: Iterable[Event]) -> None:
        table, known = self._jobs, self._index.jobs
        waiting = {entry.job: entry for entry in plan.pending}
        starts: dict[str, int] = {}
        for event in events:
            if event.type == "Started" and event.job in known:
                starts.setdefault(event.job, event.at)
        shown = {}
        for job in (*jobs, *(known[key] for key in starts)):
            key = job.key
            shown[key] = rows.job_row(cluster, job, waiting.get(key), table.get(key), starts.get(key))
        self._states.update((key, (row["queue"], row["state"])) for key, row in shown.items())
        for key in {*self._waiting, *waiting} - shown.keys():
            if waiting.get(key) != self._waiting.get(key) and (row := table.latest(key)):
                shown[key] = row | rows.waiting_columns(waiting.get(key))
        threats = rows.threats(plan)
        for key in self._at_risk.union(threats):
            if row := shown.get(key) or table.latest(key):
                shown[key] = row | rows.risk_columns(threats.get(key))
        for key, row in shown.items():
            table.put(key, row)
        self._waiting, self._at_risk = waiting, set(threats)

    def _put_pods(self, jobs: list[Workload], keys: _Keys, differences: list[Difference]) -> set[str]:
        """Gives the nodes whose tenants have changed."""
        table, pods, owners = self._pods, self._index.snapshot[Pod], rows.owners_of_pods(jobs)
        for key, job in owners.items():
            if key not in keys and (table.latest_of(key, "job"), table.latest_of(key, "queue")) != (job.key, job.queue):
                keys[key] = None
        tenants, nodes = self._tenants, set()
        for old, _ in differences:
            if isinstance(old, Pod) and old.node and tenants[old.node].pop(old.key, None) is not None:
                nodes.add(old.node)
        for key in keys:
            pod = pods.get(key)
            table.put(key, row := rows.pod_row(pod, owners.get(key)) if pod else None)
            if pod and row and pod.node and not pod.finished:
                tenant, on_node = (row["queue"], pod.shape.requests), tenants[pod.node]
                if on_node.get(key) != tenant:
                    on_node[key] = tenant
                    nodes.add(pod.node)
        return nodes

    def _put_nodes(self, names: set[str], differences: list[Difference], settings: SchedulerSettings) -> None:
        snapshot, tenants = self._index.snapshot, self._tenants
        nodes: Pairs[Node] = [pair for pair in differences if isinstance(pair[0] or pair[1], Node)]  # type: ignore[misc]
        names.update(node.name for pair in nodes for node in pair if node)
        if may_change_pools(nodes):
            was, self.node_pools = self.node_pools.of, NodePools(snapshot[Node].values(), settings)
            names.update(name for name, _ in was.items() ^ self.node_pools.of.items())
        for name in names | self._devices.follow(differences, snapshot):
            node = snapshot[Node].get(name)
            pool, earlier = self.node_pools.of.get(name, ""), self._nodes.get(name, {}).get("node_pool")
            if pool and earlier and pool != earlier:
                self.moved_nodes[name] = earlier, pool
            devices = {"devices": self._devices.of(name, tenants[name], snapshot)}
            row = rows.node_row(node, pool, self._tiers, tenants[name].values()) | devices if node else None
            self._nodes.put(name, row)
            if not tenants[name]:
                del tenants[name]
