from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from clusters import services
from clusters.models import QueueRow
from dashboard.forms import Confirmation, MoveForm, NewQueueForm, QueueForm
from dashboard.pages import Page, form_page


@form_page
def create(page: Page) -> HttpResponse:
    page.access.require_writer()
    form = NewQueueForm(page.posted, page)

    def save() -> HttpResponse:
        queue = services.create_queue(page.cluster, form.cleaned_data["name"], form.changes, actor=page.user)
        return page.go(f"Created {queue.name}.", page.url("queue", queue.name))

    return page.handle(form, save, "queues/create_form.html", title="New queue")


@form_page
def edit(page: Page, name: str) -> HttpResponse:
    queue = _editable(page, name)
    form = QueueForm(page.posted, page, queue)

    def save() -> HttpResponse:
        if not form.changes:
            return page.stay("Nothing to change.", page.url("queue", name))
        return _change(page, form, name, form.changes, f"Saved {name}.")

    inline = page.partial and "inline" in page.request.GET
    return page.handle(form, save, "queues/edit_form.html", title=f"Edit {name}", inline=inline)


@form_page
def move(page: Page, name: str) -> HttpResponse:
    form = MoveForm(page.posted, page, _editable(page, name))

    def save() -> HttpResponse:
        parent = form.cleaned_data["parent"]
        return _change(page, form, name, {"parent": parent}, f"Moved {name} under {parent}.")

    cost = "The queues below it and its jobs go with it. Shares are divided anew, which can lead to evictions."
    return page.handle(form, save, "confirm_form.html", title=f"Move {name}", cost=cost, verb="Move")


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

    cost = "The queue and its settings are removed for good. It must have no children and no unfinished jobs."
    return page.handle(form, save, "confirm_form.html", title=f"Delete {name}?", cost=cost, verb="Delete", danger=True)


def _editable(page: Page, name: str) -> QueueRow:
    page.access.require_editor(name)
    return get_object_or_404(page.cluster.queues, name=name)


def _set_state(page: Page, name: str, state: str, verb: str, cost: str) -> HttpResponse:
    form = Confirmation(page.posted, initial={"etag": _editable(page, name).etag})

    def save() -> HttpResponse:
        return _change(page, form, name, {"state": state}, f"{name} is {state.lower()}.")

    return page.handle(form, save, "confirm_form.html", title=f"{verb} {name}?", cost=cost, verb=f"{verb} queue")


def _change(page: Page, form: Confirmation, name: str, fields: dict[str, object], done: str) -> HttpResponse:
    services.edit_queue(page.cluster, name, fields, actor=page.user, etag=form.cleaned_data["etag"])
    return page.stay(done, page.url("queue", name))
