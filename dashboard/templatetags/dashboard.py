import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from functools import cache
from typing import Any
from urllib.parse import urlencode

from django import template
from django.conf import settings
from django.template.defaulttags import querystring
from django.templatetags.static import static
from django.utils import dateformat
from django.utils.html import format_html, format_html_join

from clusters.models import JobRow
from dashboard.glossary import TERMS
from dashboard.marks import AT_A_LIMIT, Mark
from dashboard.survivors import Record, Survivors
from scheduler_core.model import amounts
from scheduler_core.model.reasons import LAST_MOMENT

register = template.Library()
register.filter(amounts.say_all)
register.filter(amounts.resource_label)

_TONES = {
    "green": ("Running", "Ready", "Started", "Resumed"),
    "amber": ("Pending", "Inqueue", "Restarting", "Cordoned", "Requeued", "Stopping", "Stopped"),
    "red": ("Failed", "NotReady", "Aborted", "Terminated", "Evicted", "Unknown", "Crashed", "PodFailed", "Refused"),
    "blue": ("Completed", "Succeeded"),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}
_NONE = format_html('<span class="muted">{}</span>', "\N{EN DASH}")


@register.filter
def say(amount: int, resource: str) -> str:
    return amounts.say(resource, amount)


@register.filter
def say_limits(limits: amounts.Amounts) -> str:
    """Unlike in a sum, a zero counts here."""
    return ", ".join(amounts.say_named(resource, limits[resource]) for resource in amounts.display_order(limits))


@register.filter
def rough(amount: int, resource: str) -> str:
    """Without the digits that nobody reads: one decimal from 100 up, and two below."""
    number, unit = say(amount, resource).split(" ", 1)
    exact = Decimal(number.replace(",", ""))
    step = Decimal("0.1" if exact >= 100 else "0.01")
    return f"{(exact.quantize(step, ROUND_HALF_UP) or exact).normalize():,f} {unit}"


@register.filter
def brief(amount: int, resource: str) -> str:
    """For a column of figures, where the number should stand out from its unit."""
    return (
        format_html('{} <small class="muted">{}</small>', *rough(amount, resource).split(" ", 1)) if amount else _NONE
    )


@register.simple_tag
def part_of(part: int, whole: int, resource: str) -> str:
    """`6 of 8 GPUs`, but `512 MiB of 2 GiB`."""
    (number, unit), all_of_it = rough(part, resource).split(" ", 1), rough(whole, resource)
    return f"{number}{f' {unit}' if part and f' {unit}' not in all_of_it else ''} of {all_of_it}"


@register.simple_tag
def bare(amount: int, beside: int, resource: str) -> str:
    """Without its unit, where the amount beside it has the same."""
    number, unit = rough(amount, resource).split(" ", 1)
    return (
        f"{number} {unit}" if amount and amounts.is_bytes(resource) and unit not in rough(beside, resource) else number
    )


@register.filter
def total(counts: dict[str, int]) -> int:
    return sum(counts.values())


@register.filter
def count(number: int | None) -> str:
    return f"{number:,}" if number else _NONE


@register.filter
def duration(seconds: int) -> str:
    return amounts.say_duration(max(0, seconds))


@register.filter
def hours(number: float) -> str:
    return "< 0.01" if 0 < number < 0.01 else f"{number:,.2f}" if number else _NONE


@register.filter
def seconds(when: datetime) -> int:
    return int(when.timestamp())


@register.filter
def moment(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


@register.filter
def stamp(seconds: int) -> str:
    return dateformat.format(moment(min(seconds, LAST_MOMENT)), r"j M, H:i:s \U\T\C")


@register.filter
def words(code: str) -> str:
    """`AtCapability` and `pods_not_ready` as people write them."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", code).capitalize()


@register.filter
def tone(word: str) -> str:
    return _TONE_OF.get(word, "grey")


@register.filter
def reason_tone(job: JobRow) -> str:
    return "grey" if job.blocked else "violet" if job.reason in AT_A_LIMIT else "amber"


@register.filter
def status(word: str) -> str:
    return format_html('<span class="status {}">{}</span>', tone(word), words(word))


@register.filter
def badges(marks: list[Mark]) -> str:
    return format_html_join(" ", "{}", ([term(mark.term, mark.label, f"badge {mark.tone}")] for mark in marks))


@register.simple_tag
def term(name: str, label: str = "", look: str = "") -> str:
    button = '<button type="button" class="term {}" aria-describedby="term-{}">{}</button>'
    return format_html(button, look, name, label or TERMS[name].label)


@register.simple_tag
def glossary() -> str:
    tip = '<div id="term-{}" class="tip" role="tooltip" popover="manual"><b>{}</b> {}</div>'
    return format_html_join("", tip, ((name, *entry) for name, entry in TERMS.items()))


@register.simple_tag
def csrf_cookie() -> str:
    return settings.CSRF_COOKIE_NAME


@register.simple_tag
@cache
def icon(name: str) -> str:
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', static("dashboard/icons.svg"), name
    )


@register.simple_tag(takes_context=True)
def age(context: template.Context, since: int | None, after: str = "") -> str:
    if since is None:
        return _NONE
    seconds = context["page"].now - since  # Shown to the minute, or a table of ages would never be still.
    return format_html(
        '<time datetime="{0}" title="{1} UTC"><span data-since="{2}">{3}</span>{4}</time>',
        moment(since).isoformat(),
        f"{moment(since):%F %T}",
        since,
        duration(seconds if seconds < 60 else seconds - seconds % 60),
        after and f" {after}",
    )


@register.filter
def kind_name(kind: str) -> str:
    return JobRow.KIND_NAMES.get(kind, kind)


@register.filter
def from_now(seconds: int | None) -> str:
    return "not in sight" if seconds is None else f"in {duration(seconds)}" if seconds else "now"


@register.simple_tag(takes_context=True)
def ahead(context: template.Context, at: int, roughly: bool = False) -> str:
    """To the minute, since a page that is not refreshed does not count it down."""
    minutes = round((at - context["page"].now) / 60)
    left = f"{'~' * roughly}{duration(minutes * 60)}" if minutes > 0 else "<1m"
    return format_html('<time datetime="{}">in {}</time>', moment(min(at, LAST_MOMENT)).isoformat(), left)


@register.simple_tag(takes_context=True)
def span(context: template.Context, start: int | None, end: int | None) -> str:
    """The time between two moments. It goes on counting while the second has not come."""
    return age(context, start) if start is None or end is None else duration(end - start)


@register.simple_tag(takes_context=True)
def link(context: template.Context, route: str, name: str, look: str = "") -> str:
    """A link to a queue, job or node of the page's cluster."""
    return (
        format_html('<a class="{}" href="{}">{}</a>', look, context["page"].url(route, name), name) if name else _NONE
    )


@register.simple_tag(takes_context=True)
def counted_priority(context: template.Context, job: JobRow) -> int:
    return int(context["page"].tenancies.priority_of(job))


@register.simple_tag(takes_context=True)
def survivors_of(context: template.Context, records: Iterable[Record]) -> Survivors:
    return Survivors(context["page"].cluster, records)


@register.simple_tag(takes_context=True)
def past_link(context: template.Context, route: str, name: str, record: Record, look: str = "") -> str:
    """A link from a log, to what is among the context's `survivors`."""
    if not name or context["survivors"].has(route, name, record):
        return link(context, route, name, look)
    return format_html('<span class="gone muted">{} <span class="badge grey">Gone</span></span>', name)


@register.simple_tag(takes_context=True)
def job_links(context: template.Context, jobs: Sequence[str], most: int) -> str:
    links = format_html_join(", ", "{}", ([link(context, "job", job, "link")] for job in jobs[:most]))
    return format_html("{} and {} more", links, f"{len(jobs) - most:,}") if len(jobs) > most else links


@register.simple_tag(takes_context=True)
def opens(context: template.Context, route: str, *args: str, **query: str) -> str:
    """The attributes of a link whose form opens in the dialog."""
    url = context["page"].url(route, *args) + (f"?{urlencode(query)}" if query else "")
    return format_html('href="{0}" hx-get="{0}" hx-target="#dialog-body"', url)


@register.simple_tag(takes_context=True)
def without(context: template.Context, *names: Any) -> str:
    """The address without a filter, or without each filter of a mapping."""
    dropped = [name for item in names for name in ([item] if isinstance(item, str) else item)]
    return querystring(context, **dict.fromkeys([*dropped, "page"])) or "?"


@register.simple_tag(takes_context=True)
def sortable(context: template.Context, field: str, label: str, look: str = "") -> str:
    current = context["request"].GET.get("ordering")
    direction = {field: "ascending", f"-{field}": "descending"}.get(current)
    address = querystring(context, ordering=f"-{field}" if current == field else field, page=None)
    sort = format_html(' aria-sort="{}"', direction) if direction else ""
    return format_html('<th class="{}"{}><a href="{}">{}</a></th>', look, sort, address, label)
