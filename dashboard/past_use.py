"""What a queue's page says of its past use, and of whose turn is next."""

from typing import NamedTuple

from django.utils.safestring import SafeString

from clusters import queries
from clusters.models import QueueRow
from clusters.past_use import PastUse
from dashboard.bars import meter
from dashboard.pages import Page
from scheduler_core.model.amounts import resource_label

_TURNS_SHOWN = 5


class Balance(NamedTuple):
    resource: str
    past_use: int
    entitlement: int

    @property
    def percent(self) -> int | None:
        return round(100 * self.past_use / self.entitlement) if self.entitlement else None

    @property
    def bar(self) -> SafeString:
        label, within = f"Past use of {resource_label(self.resource)}", min(self.past_use, self.entitlement)
        return meter(f"{label}, of the entitlement", self.entitlement, within=within, borrowed=self.past_use - within)


class Turn(NamedTuple):
    place: int
    queue: str
    is_own: bool  # It is the page's queue, or below it.
    job: str  # Its first in line.


class PastUseCard:
    def __init__(self, page: Page, queue: QueueRow, parents: dict[str, str]) -> None:
        past_use = PastUse(page.cluster)
        used = past_use.of(queue.name, page.node_pool)
        self.balances = [Balance(name, used.get(name, 0), queue.entitlement.get(name, 0)) for name in page.resources]
        order = [leaf.name for leaf in past_use.turns(page.node_pool)]
        own = [leaf for leaf in order if queue.name in queries.lineage(parents, leaf)]
        shown = {*order[:_TURNS_SHOWN], *own[:1]}
        firsts = dict(page.cluster.jobs.filter(queue__in=shown, position=1).values_list("queue", "key"))
        self.turns = [
            Turn(place, leaf, leaf in own, firsts.get(leaf, "")) for place, leaf in enumerate(order, 1) if leaf in shown
        ]
        self.waiting = len(order)
