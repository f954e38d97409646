"""What is amiss in a cluster's objects, as sentences for its operators."""

from collections.abc import Iterator

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.cache.ledger import QueueLedger
from scheduler_core.model.amounts import say, say_named
from scheduler_core.model.plan import Decider
from scheduler_core.model.reasons import say_names


def warnings_of(cache: ClusterCache) -> list[str]:
    found = [*cache.queues.tree.warnings, *_shortfalls(cache.queues)]
    if missing := sorted({member.pod.node for member in cache.occupancy.stranded}):
        found.append(f"Pods are bound to nodes that do not exist: {say_names(missing)}.")
    knows = cache.workloads.priorities.knows
    if unknown := sorted(name for name, uses in cache.class_names.items() if uses and not knows(name)):
        found.append(f"These priority classes do not exist, and are ignored: {say_names(unknown)}.")
    return found


def _shortfalls(queues: QueueLedger) -> Iterator[str]:
    for name, shares in queues.shares_in_play().items() if queues.tree.has_floors else ():
        for branch in queues.tree.branches:
            if short := [child for child in branch.children if shares[child].decided_by is Decider.SHORTFALL]:
                portions = say_names([f"{child.name} gets {say(name, shares[child].deserved)}" for child in short])
                yield (
                    f"The guarantees and floors below queue {branch.name} exceed the "
                    f"{say_named(name, shares[branch].deserved)} that it deserves, so they are scaled down: {portions}."
                )
