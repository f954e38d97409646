import json
from typing import Any

from django.http import HttpResponse

from clusters.filters import AuditFilter, EventFilter, EvictionFilter
from dashboard.listing import Listing
from dashboard.pages import Page, live_page


@live_page
def events(page: Page) -> HttpResponse:
    return page.render("activity/events.html", listing=Listing(page, EventFilter, page.cluster.events.all(), "queue"))


@live_page
def evictions(page: Page) -> HttpResponse:
    listing = Listing(page, EvictionFilter, page.cluster.evictions.all(), "queue", "reason")
    return page.render("activity/evictions.html", listing=listing)


@live_page
def audit(page: Page) -> HttpResponse:
    listing = Listing(page, AuditFilter, page.cluster.audit.all())
    rows = [(entry, _changes(entry.before or {}, entry.after or {})) for entry in listing.rows]
    return page.render("activity/audit.html", listing=listing, rows=rows)


def _changes(before: dict[str, Any], after: dict[str, Any]) -> list[tuple[str, str, str]]:
    def show(values: dict[str, Any], field: str) -> str:
        return json.dumps(values[field], ensure_ascii=False).replace('"', "") if field in values else ""

    return [
        (field, show(before, field), show(after, field))
        for field in before | after
        if before.get(field) != after.get(field)
    ]
