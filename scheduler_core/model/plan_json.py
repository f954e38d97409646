"""A plan as JSON. `apportion plan` and the REST API both promise these names."""

from typing import Any

from scheduler_core.model.amounts import to_json
from scheduler_core.model.plan import Plan, QueueFigures


def queue_json(queue: QueueFigures) -> dict[str, Any]:
    return {
        "name": queue.name,
        "parent": queue.parent,
        "weight": queue.weight,
        "state": queue.state,
        "leaf": queue.leaf,
        "guarantee": to_json(queue.spec.guarantee),
        "capability": to_json(queue.spec.capability),
        "demand": to_json(queue.demand),
        "entitlement": to_json(queue.entitlement),
        "deserved": to_json(queue.deserved),
        "allocated": to_json(queue.allocated),
        "reserved": to_json(queue.reserved),
        "available": to_json(queue.available),
        "share": queue.share,
    }


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "queues": [queue_json(queue) for queue in plan.queues],
        "bindings": [{"pod": pod, "node": node} for pod, node in plan.bindings],
        "evictions": [{"pod": item.pod, "reason": item.reason, "for": item.for_job} for item in plan.evictions],
        "nominations": [{"pod": pod, "node": node} for pod, node in plan.nominations],
        "pending": [
            {"job": item.job, "queue": item.queue, "reason": item.reason.code, "message": item.reason.message}
            for item in plan.pending
        ],
        "warnings": plan.warnings,
    }
