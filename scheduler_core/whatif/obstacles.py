"""The jobs that stand between a waiting job and its start."""

from collections.abc import Iterator

from msgspec import Struct

from scheduler_core.model import reasons
from scheduler_core.model.amounts import Amounts, in_node_pool, pool_and_resource, say_named
from scheduler_core.model.plan import Plan, QueueFigures, Waiting
from scheduler_core.sandbox import Sandbox
from scheduler_core.workloads.grouping import workloads
from scheduler_core.workloads.workload import Workload, requests_of

_AHEAD_SHOWN = 3
_HOLDERS_SHOWN = 5


class Obstacle(Struct, frozen=True):
    job: str
    queue: str
    message: str


def in_the_way(sandbox: Sandbox, waiting: Waiting, wanted: Amounts) -> list[Obstacle]:
    """Those that hold what it needs, the likeliest to give way first; then those ahead of it in line."""
    if waiting.position is None:
        return []
    jobs = workloads(sandbox.snapshot, sandbox.policy)
    ahead = [
        Obstacle(item.job, item.queue, f"Ahead of it in line, at place {item.position}.")
        for item in sandbox.plan.pending
        if item.queue == waiting.queue and item.position and item.position < waiting.position
    ]
    holders = list(_holders(sandbox.plan, jobs, waiting, wanted))
    named = {holder.job for holder in holders}
    return holders + [item for item in ahead if item.job not in named][:_AHEAD_SHOWN]


def _holders(plan: Plan, jobs: dict[str, Workload], waiting: Waiting, wanted: Amounts) -> Iterator[Obstacle]:
    reason = waiting.reason
    if isinstance(reason, reasons.Reserved | reasons.NodesReserved):
        yield from (Obstacle(key, jobs[key].queue, "The room is kept for it.") for key in reason.jobs[:_HOLDERS_SHOWN])
    if isinstance(reason, reasons.BehindReservation):
        yield Obstacle(reason.holder, jobs[reason.holder].queue, "It has waited long, and has reserved the room.")
    if isinstance(reason, reasons.ReclaimDeferred) and reason.victims:
        message = "Its queue is borrowing, and it is among the cheapest to evict."
        yield from (Obstacle(key, jobs[key].queue, message) for key in reason.victims[:_HOLDERS_SHOWN])
        return
    if reason.code not in ("AtCapability", "NoRoom", "ReclaimDeferred") or not wanted:
        return
    # A limit names its own node pool, or none. Otherwise it is short of room where it counts.
    pool, resource = pool_and_resource(getattr(reason, "resource", None) or in_node_pool(waiting.home, ""))
    root, queues = plan.queues[0].in_node_pool(pool), {queue.name: queue.in_node_pool(pool) for queue in plan.queues}
    whole = plan.node_pools.get(pool, plan.pool)
    resource = resource or max(
        sorted(wanted), key=lambda name: (root.allocated.get(name, 0) + wanted[name]) / whole.get(name, 1)
    )
    within = {getattr(reason, "queue", None) or root.name}
    for queue in plan.queues:
        if queue.parent in within:
            within.add(queue.name)
    ranked = []
    for job in jobs.values():
        if job.key != waiting.job and job.queue in within:
            there = (pod for pod in job.running if not pool or plan.node_pool_of.get(pod.node) == pool)
            held = requests_of(there).get(resource, 0)
            if held:
                ranked.append((_standing(queues[job.queue], waiting.queue, resource), -held, job.key))
    for (_, standing), held, key in sorted(ranked)[:_HOLDERS_SHOWN]:
        yield Obstacle(key, jobs[key].queue, f"Holds {say_named(in_node_pool(pool, resource), -held)}{standing}.")


def _standing(queue: QueueFigures, own: str, resource: str) -> tuple[int, str]:
    if queue.name == own:
        return 1, " in the same queue"
    if queue.allocated.get(resource, 0) <= queue.deserved.get(resource, 0):
        return 2, ", within its queue's share"
    return 0, ", and its queue is borrowing" + ("" if queue.spec.reclaimable else " but not reclaimable")
