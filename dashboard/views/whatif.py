from collections import defaultdict
from typing import Any
from uuid import UUID

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_safe

from clusters import services, whatif
from clusters.audit import audited
from clusters.questions import asking
from clusters.questions.kinds import PREVIEW, Proposal
from dashboard import previews
from dashboard.drafts import DraftsForm, Typed
from dashboard.forms import ManifestForm
from dashboard.pages import Page, form_page
from dashboard.views.controls import example_job
from scheduler_core.manifests import format_quantity, parse_quantity


@form_page
def what_if(page: Page) -> HttpResponse:
    typed: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for setting in page.request.GET.getlist("set"):
        target, _, value = setting.partition("=")
        queue, _, field = target.partition(":")
        typed[queue] |= {field: value} if field else {}
    job = page.cluster.jobs.filter(key=page.request.GET.get("job", "")).first()
    back = page.url("job", job.key) if job else page.url("queues")
    return _edit_together(page, typed, back, title="What if", verb="Apply", job=job)


@form_page
def revert(page: Page, pk: int) -> HttpResponse:
    entry = get_object_or_404(page.cluster.audit, pk=pk)
    if not (changes := whatif.reversal(entry)):
        raise Http404("Only an edit of a queue can be reverted.")
    queue = page.cluster.queues.filter(name=entry.target).first()
    fields = {path.partition(".")[0] for path in changes}
    overtaken = sorted(field for field in fields if queue and audited(queue.spec)[field] != entry.after.get(field))
    typed = {entry.target: {path: _typed(path, value) for path, value in changes.items()}}
    title = f"Revert an edit of {entry.target}"
    return _edit_together(page, typed, page.url("audit"), title=title, verb="Revert", entry=entry, overtaken=overtaken)


@form_page
def would_it_start(page: Page) -> HttpResponse:
    form = ManifestForm(page.posted, page.request.FILES or None)

    def propose() -> Proposal:
        return whatif.propose(page.cluster, {}, form.cleaned_data["content"])

    if "preview" in page.request.POST:
        return previews.show(page, form, propose)
    panel = previews.panel_of(page, form, propose) if form.is_valid() else None
    title = "Would it start now?"
    return page.show(form, "manifest_form.html", title=title, example=example_job(page), panel=panel, only_asks=True)


@require_safe
@form_page
def preview(page: Page, id: UUID) -> HttpResponse:
    """For a panel whose preview took too long for its first request."""
    question = asking.wait_for(whatif.find_preview(page.cluster, id, actor=page.user))
    return page.render("previews/panel.html", panel=previews.Panel(page, question))


@require_safe
@form_page
def download(page: Page, id: UUID) -> HttpResponse:
    queues = PREVIEW.body_of(whatif.find_preview(page.cluster, id, actor=page.user)).queues
    name = f"{queues[0].name if len(queues) == 1 else 'queues'}.yaml"
    headers = {"Content-Disposition": content_disposition_header(as_attachment=True, filename=name)}
    return HttpResponse(whatif.as_yaml(queues), "application/yaml", headers=headers)


def _edit_together(page: Page, typed: Typed, back: str, **context: Any) -> HttpResponse:
    posted, template = page.posted, "previews/what_if.html"
    added = typed if posted is None else {name: {} for name in posted.getlist("add") if name}
    form = DraftsForm(page, posted, added)
    barred = [draft.queue.name for draft in form.drafts if not page.access.can_edit(draft.queue.name)]
    context |= {"action": page.request.get_full_path(), "wide": True, "back": back, "barred": barred}
    if posted is None or "rearrange" in posted:
        return page.show(form, template, **context)
    if "preview" not in posted:
        page.access.require_writer()
        for name in barred:
            page.access.require_editor(name)

    def save() -> HttpResponse:
        if not form.edits:
            return page.go("Nothing to change.", back)
        services.edit_queues(page.cluster, form.edits, actor=page.user, etags=form.etags)
        return page.go(f"Saved {', '.join(form.edits)}.", back)

    return previews.handle(page, form, lambda: form.edits, save, template, etags=lambda: form.etags, **context)


def _typed(path: str, value: object) -> object:
    """An audited value as someone would type it."""
    resource = path.partition(".")[2]
    if value is None:
        return ""
    return format_quantity(resource, parse_quantity(resource, value)) if resource else value
