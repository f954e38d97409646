from collections.abc import Callable
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from clusters import services
from clusters.models import QueueRow
from dashboard import previews
from dashboard.forms import Confirmation, MoveForm, NewQueueForm, QueueForm
from dashboard.pages import Page, form_page


@form_page
def create(page: Page) -> HttpResponse:
    page.access.require_writer()
    form = NewQueueForm(page.posted, page)

    def save() -> HttpResponse:
        queue = services.create_queue(page.cluster, form.cleaned_data["name"], form.changes, actor=page.user)
        return page.go(f"Created {queue.name}.", page.url("queue", queue.name))

    def edits() -> dict[str, dict[str, object]]:
        return {form.cleaned_data["name"]: form.changes}

    return previews.handle(page, form, edits, save, "queues/create_form.html", creates=True, title="New queue")


@form_page
def edit(page: Page, name: str) -> HttpResponse:
    queue = _editable(page, name)
    form = QueueForm(page.posted, page, queue)
    inline = page.partial and "inline" in page.request.GET
    done, title = f"Saved {name}.", f"Edit {name}"
    return _change(page, form, name, lambda: form.changes, done, "queues/edit_form.html", title=title, inline=inline)


@form_page
def move(page: Page, name: str) -> HttpResponse:
    form = MoveForm(page.posted, page, _editable(page, name))

    def fields() -> dict[str, object]:
        return {"parent": form.cleaned_data["parent"]}

    cost = "The queues below it and its jobs go with it, and shares are divided anew."
    done = f"Moved {name} under {form['parent'].value()}."
    return _change(page, form, name, fields, done, "confirm_form.html", title=f"Move {name}", cost=cost, verb="Move")


@form_page
def close(page: Page, name: str) -> HttpResponse:
    cost = "No new job will start in it or in any queue below it. Running jobs go on."
    return _set_state(page, name, "Closed", "Close", cost)


@form_page
def reopen(page: Page, name: str) -> HttpResponse:
    return _set_state(page, name, "Open", "Open", "Jobs will start again in it and in the queues below it.")


@form_page
def delete(page: Page, name: str) -> HttpResponse:
    form = Confirmation(page.posted, initial={"etag": _editable(page, name).etag})

    def save() -> HttpResponse:
        services.delete_queue(page.cluster, name, actor=page.user, etag=form.cleaned_data["etag"])
        return page.go(f"Deleted {name}.", page.url("queues"))

    cost = "The queue, its settings and the roles on it end for good. It must have no children and no unfinished jobs."
    return page.handle(form, save, "confirm_form.html", title=f"Delete {name}?", cost=cost, verb="Delete", danger=True)


def _editable(page: Page, name: str) -> QueueRow:
    page.access.require_editor(name)
    return get_object_or_404(page.cluster.queues, name=name)


def _set_state(page: Page, name: str, state: str, verb: str, cost: str) -> HttpResponse:
    form = Confirmation(page.posted, initial={"etag": _editable(page, name).etag})
    words = {"title": f"{verb} {name}?", "cost": cost, "verb": f"{verb} queue"}
    done = f"{name} is {state.lower()}."
    return _change(page, form, name, lambda: {"state": state}, done, "confirm_form.html", at_once=True, **words)


def _change(
    page: Page,
    form: Confirmation,
    name: str,
    fields: Callable[[], dict[str, object]],
    done: str,
    template: str,
    **context: Any,
) -> HttpResponse:
    def save() -> HttpResponse:
        if not fields():
            return page.stay("Nothing to change.", page.url("queue", name))
        services.edit_queue(page.cluster, name, fields(), actor=page.user, etag=form.cleaned_data["etag"])
        return page.stay(done, page.url("queue", name))

    def etags() -> dict[str, str]:
        return {name: form.cleaned_data["etag"]} if fields() else {}

    return previews.handle(page, form, lambda: {name: fields()}, save, template, etags=etags, **context)
