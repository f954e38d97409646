"""How a queue's deserved share came about, in words."""

from typing import NamedTuple

from clusters.models import QueueRow
from clusters.queries import Branch
from scheduler_core.amounts import say
from scheduler_core.plan import Decider

_CAUSES = {
    Decider.POOL: "The whole pool, since the queues want all of it.",
    Decider.DEMAND: "That is all that its jobs can use. What it leaves goes to the others.",
    Decider.CAPABILITY: "It wants more, but its capability stops it there.",
    Decider.GUARANTEE: "That is its guarantee, which it gets whatever its weight or demand.",
    Decider.FLOOR: "Its weight would give it less, so its floor decides.",
    Decider.PAUSED: "It is paused, so it deserves no more than its floor.",
    Decider.SHORTFALL: "The siblings' guarantees and floors add up to more than the parent has, and are scaled down.",
}


class Step(NamedTuple):
    queue: QueueRow
    deserved: int
    cause: str


def steps(path: list[Branch], resource: str) -> list[Step]:
    """One step for each queue of a path from the root."""
    return [
        Step(branch.queue, branch.queue.deserved.get(resource, 0), _cause(branch.queue, parent, resource))
        for parent, branch in zip([None, *path], path, strict=False)
    ]


def _cause(queue: QueueRow, parent: Branch | None, resource: str) -> str:
    decider = Decider(queue.decided_by.get(resource, Decider.DEMAND))
    if decider is Decider.DEMAND and not queue.deserved.get(resource):
        return "It asks for none at the moment."
    if decider is not Decider.WEIGHT or parent is None:
        return _CAUSES[decider]
    whole = parent.queue.deserved.get(resource, 0)
    siblings = [child.queue for child in parent.children]
    fixed = [other for other in siblings if other.decided_by.get(resource) != Decider.WEIGHT]
    taken = sum(other.deserved.get(resource, 0) for other in fixed)
    weights = sum(other.weight for other in siblings) - sum(other.weight for other in fixed)
    lead = f"{parent.queue.name} has {say(resource, whole)}"
    if taken:
        lead += f", and {say(resource, taken)} of that go to siblings whose demand or limits fix their share"
    if weights == queue.weight:
        return f"{lead}. No sibling competes for {'the rest' if taken else 'it'}."
    return (
        f"{lead}. {'The rest' if taken else 'That'} is split by weight, and this queue has {queue.weight} of {weights}."
    )
