"""A plan as JSON. `apportion plan` and the REST API both promise these names."""

from datetime import UTC, datetime
from typing import Any

from scheduler_core.model.amounts import to_json
from scheduler_core.model.plan import Deferral, Plan, QueueFigures
from scheduler_core.model.reasons import LAST_MOMENT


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


def deferral_json(deferral: Deferral) -> dict[str, Any]:
    at = datetime.fromtimestamp(min(deferral.at, LAST_MOMENT), UTC)
    return {"job": deferral.job, "at": f"{at:%Y-%m-%dT%H:%M:%SZ}", "victims": list(deferral.victims)}


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "queues": [queue_json(item) | {"past_use": to_json(plan.past_use.get(item.name, {}))} for item in plan.queues],
        "bindings": [{"pod": pod, "node": node} for pod, node in plan.bindings],
        "evictions": [{"pod": item.pod, "reason": item.reason, "for": item.for_job} for item in plan.evictions],
        "nominations": [{"pod": pod, "node": node} for pod, node in plan.nominations],
        "deferred": [deferral_json(item) for item in plan.deferred],
        "pending": [
            {"job": item.job, "queue": item.queue, "reason": item.reason.code, "message": item.reason.message}
            for item in plan.pending
        ],
        "warnings": plan.warnings,
    }
