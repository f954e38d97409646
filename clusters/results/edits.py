"""Shows an edit in the result rows at once. The figures that the engine computes follow with the next cycle."""

from collections.abc import Collection, Mapping

from clusters.models import Cluster, JobRow, PodRow, QueueRow
from clusters.results import rows
from clusters.results.table import Table
from scheduler_core.model.objects import DEFAULT_QUEUE, Pod, Queue
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.queues.tree import Tree
from scheduler_core.workloads.grouping import workloads


def show_queues(cluster: Cluster, queues: Mapping[str, Queue], *, only_default: bool = False) -> None:
    """`only_default` is for an edit of jobs: the implied queue `default` has a row only while jobs are in it."""
    scope = QueueRow.objects.filter(name=DEFAULT_QUEUE) if only_default else QueueRow.objects.all()
    table = Table(cluster.pk, scope, "name")
    default_is_used = cluster.jobs.filter(queue=DEFAULT_QUEUE).exclude(state=JobRow.State.FINISHED).exists()
    tree = Tree(queues, in_use=[DEFAULT_QUEUE] if default_is_used else [])
    shown = {name: rows.invalid_queue_row(queue) for name, queue in tree.invalid.items()}
    for name, branch in tree.named.items():
        shown[name] = rows.spec_columns(branch.spec) | {
            "parent": branch.parent.name if branch.parent else "",
            "leaf": tree.is_leaf(branch),
            "weight": branch.weight,
            "paused": branch.paused_by is not None,
            "state": branch.spec.state if branch.closed_by in (None, branch) else "Closed",
            "cause": "",
        }
    names = shown.keys() & {DEFAULT_QUEUE} if only_default else shown
    table.store({name: table.get(name, {}) | shown[name] for name in names})


def show_jobs(cluster: Cluster, snapshot: Snapshot, namespaces: Collection[str]) -> None:
    """`snapshot` has the pods, groups and Jobs of just these namespaces."""
    found = workloads(snapshot, cluster.policy)
    jobs, shown = Table(cluster.pk, JobRow.objects.filter(namespace__in=namespaces), "key"), {}
    for key, workload in found.items():
        earlier = jobs.get(key)
        shown[key] = rows.job_row(cluster, workload, None, earlier)
        if earlier and (earlier["uid"], earlier["state"]) == (shown[key]["uid"], shown[key]["state"]):
            shown[key] |= {column: earlier[column] for column in rows.waiting_columns(None) | rows.risk_columns(None)}
    jobs.store(shown)
    pods = Table(cluster.pk, PodRow.objects.filter(namespace__in=namespaces), "key")
    owners = rows.owners_of_pods(found.values())
    pods.store({key: row for key, pod in snapshot[Pod].items() if (row := rows.pod_row(pod, owners.get(key)))})
