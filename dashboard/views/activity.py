import json
from typing import Any

from django.http import HttpResponse

from clusters.filters import AuditFilter, EventFilter, EvictionFilter
from dashboard.listing import Listing
from dashboard.pages import Page, live_page
from scheduler_core.amounts import say_named
from scheduler_core.manifests.values import parse_quantity
from scheduler_core.queue_edits import AMOUNT_FIELDS

_NAMING = ("kind", "namespace", "name", "uid", "created")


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
    """The fields that differ. Of something made or deleted, only those that are short to say."""
    changed = [field for field in before | after if before.get(field) != after.get(field)]
    if before and after:
        return [(field, _show(field, before.get(field)), _show(field, after.get(field))) for field in changed]
    whole = before or after
    short = [
        field
        for field in changed
        if field not in _NAMING
        and (whole[field] if field in AMOUNT_FIELDS else not isinstance(whole[field], dict | list))
    ]
    return [(field, "", _show(field, whole[field])) for field in short]


def _show(field: str, value: Any) -> str:
    if value in (None, {}):
        return "none"
    if field in AMOUNT_FIELDS:
        return ", ".join(say_named(resource, parse_quantity(resource, amount)) for resource, amount in value.items())
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
