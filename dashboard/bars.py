"""Small bars, drawn with SVG attributes so that they need no inline style."""

from dataclasses import dataclass

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from clusters.models import QueueRow
from scheduler_core.model.amounts import Amounts, say


@dataclass(frozen=True)
class Standing:
    """Where one queue stands in one resource."""

    resource: str
    demand: int
    entitlement: int
    deserved: int
    allocated: int
    reserved: int
    available: int
    guarantee: int
    floor: int
    capability: int | None
    pool: int

    @classmethod
    def of(cls, queue: QueueRow, resource: str, pool: Amounts) -> "Standing":
        return cls(
            resource=resource,
            demand=queue.demand.get(resource, 0),
            entitlement=queue.entitlement.get(resource, 0),
            deserved=queue.deserved.get(resource, 0),
            allocated=queue.allocated.get(resource, 0),
            reserved=queue.reserved.get(resource, 0),
            available=queue.available.get(resource, 0),
            guarantee=queue.guaranteed.get(resource, 0),
            floor=queue.spec.floor.get(resource, 0),
            capability=queue.spec.capability.get(resource),
            pool=pool.get(resource, 0),
        )

    @property
    def claimed(self) -> int:
        return self.allocated + self.reserved

    @property
    def bar(self) -> SafeString:
        # A capability above the pool can never be met, and would squeeze the rest of the bar into a corner.
        limit = self.capability if self.capability is not None and self.capability <= self.pool else None
        scale = max(self.claimed, self.deserved, self.entitlement, limit or 0, 1)

        def at(amount: int) -> str:
            return _percent(amount, scale)

        spans = [
            ("track", 0, scale),
            ("owed", 0, self.deserved),
            ("reserved", self.allocated, self.claimed),
            ("within", 0, min(self.allocated, self.deserved)),
            ("borrowed", self.deserved, self.allocated),
        ]
        shapes = [
            f'<rect class="{kind}" x="{at(start)}" width="{at(end - start)}" y="4" height="8" rx="1.5"/>'
            for kind, start, end in spans
            if end > start
        ]
        if self.guarantee:
            shapes.append(f'<rect class="guarantee" width="{at(min(self.guarantee, scale))}" y="14" height="2"/>')
        if self.deserved:
            shapes.append(f'<line class="deserved" x1="{at(self.deserved)}" x2="{at(self.deserved)}" y1="1" y2="15"/>')
        if limit is not None:
            shapes.append(f'<svg x="{at(limit)}" overflow="visible"><path class="capability" d="M0 0h4v16h-4"/></svg>')
        return _svg("bar", self._description(), shapes)

    def _description(self) -> str:
        parts = [f"Allocated {say(self.resource, self.allocated)}", f"deserved {say(self.resource, self.deserved)}"]
        for name, amount in (("reserved", self.reserved), ("guarantee", self.guarantee)):
            if amount:
                parts.append(f"{name} {say(self.resource, amount)}")
        if self.capability is not None:
            parts.append(f"capability {say(self.resource, self.capability)}")
        return ", ".join(parts)


def meter(description: str, whole: int, **parts: int) -> SafeString:
    """Parts of a whole, side by side. Each keyword is the class that colours its part."""
    scale, start, shapes = max(whole, sum(parts.values()), 1), 0, []
    for kind, amount in parts.items():
        shapes.append(
            f'<rect class="{kind}" x="{_percent(start, scale)}" width="{_percent(amount, scale)}" height="6"/>'
        )
        start += amount
    return _svg("meter", description, shapes)


def _percent(amount: int, scale: int) -> str:
    return f"{amount / scale:.1%}"


def _svg(kind: str, description: str, shapes: list[str]) -> SafeString:
    return format_html(
        '<svg class="{}" role="img"><title>{}</title>{}</svg>', kind, description, mark_safe("".join(shapes))
    )
