"""Cuts a plan down to the evictions that a rate limit still allows."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

from scheduler_core.model.plan import Eviction, Plan
from scheduler_core.workloads.workload import Workload

Knot = tuple[str, str]


def rationed(plan: Plan, jobs: Mapping[str, Workload], allowance: int) -> Plan:
    """Takes batches in order until the allowance is spent. The last may exceed it, so none waits for being large."""
    allowed: set[Eviction] = set()
    for batch in _batches(plan, jobs) if len(plan.evictions) > allowance else [plan.evictions]:
        if len(allowed) < allowance:
            allowed.update(batch)
    held = [item for item in plan.evictions if item not in allowed]
    if not held:
        return plan
    unserved = {item.for_job for item in held} - {item.for_job for item in allowed}
    unplaced = {pod.key for job in unserved if job for pod in jobs[job].pods}
    spared = {item.job for item in held if item.reason == "pods_not_ready"}
    return dataclasses.replace(
        plan,
        evictions=[item for item in plan.evictions if item in allowed],
        # A bind may count on the quota of a victim that now stays, so it keeps its room and waits for the next plan.
        bindings=[],
        nominations=[item for item in (*plan.nominations, *plan.bindings) if item.pod not in unplaced],
        memos=[memo for memo in plan.memos if memo.key not in spared]
        + [memo for job in sorted(spared) if (memo := jobs[job].memo)],
    )


def _batches(plan: Plan, jobs: Mapping[str, Workload]) -> list[list[Eviction]]:
    """What must go together: the pods of a job that goes whole, and all that make room for one gang's minimum."""
    evicted, places = {item.pod for item in plan.evictions}, dict((*plan.bindings, *plan.nominations))
    whole = {
        key
        for key in {item.job for item in plan.evictions}
        if all(pod.key in evicted for pod in jobs[key].pods if pod.node and pod.live)
    }
    needed = {key: _nodes_of_minimum(jobs[key], places) for key in {item.for_job for item in plan.evictions} if key}
    tied: dict[Knot, Knot] = {}

    def batch_of(knot: Knot) -> Knot:
        while knot in tied:
            knot = tied[knot]
        return knot

    knots = {item: ("victim", item.job) if item.job in whole else ("pod", item.pod) for item in plan.evictions}
    for item, knot in knots.items():
        if item.for_job and ((nodes := needed[item.for_job]) is None or item.node in nodes):
            one, other = batch_of(knot), batch_of(("claimant", item.for_job))
            if one != other:
                tied[one] = other
    batches = defaultdict(list)
    for item, knot in knots.items():
        batches[batch_of(knot)].append(item)
    return list(batches.values())


def _nodes_of_minimum(job: Workload, places: dict[str, str]) -> set[str] | None:
    """None where it has no surplus to place, and so needs every one of its victims."""
    nodes = [places[pod.key] for pod in job.pods if pod.key in places]
    lacking = max(job.min_member - sum(bool(pod.node) and pod.live for pod in job.pods), 1)
    return set(nodes[:lacking]) if len(nodes) > lacking else None
