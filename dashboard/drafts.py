"""The form that edits several queues together."""

from collections.abc import Mapping

from django import forms
from django.http import QueryDict

from clusters import queries, whatif
from clusters.models import QueueRow
from dashboard.forms import QueueForm
from dashboard.pages import Page, ServiceForm
from scheduler_core.queues.edits import AMOUNT_FIELDS

MOST_DRAFTS = 20  # Each has some thirty fields, and Django takes a thousand.
_MOST_AMOUNTS = 60

Typed = Mapping[str, Mapping[str, object]]


class Draft(QueueForm):
    """One queue's part of the form. The names of its fields start with the queue's."""

    def __init__(self, data: QueryDict | None, page: Page, queue: QueueRow, tree: list[tuple[str, str]]) -> None:
        starts = tuple(f"{queue.name}-{field}." for field in AMOUNT_FIELDS)
        named = [key.removeprefix(start) for key in data or () for start in starts if key.startswith(start)]
        super().__init__(data, page, queue, named[:_MOST_AMOUNTS])
        self.queue, self.prefix = queue, queue.name
        if queue.parent:
            parents = {name: label for name, label in tree if name != queue.name}
            parents.setdefault(queue.parent, queue.parent)
            states = [(state, state) for state in dict.fromkeys(["Open", "Closed", queue.spec.state])]
            self.fields["parent"] = forms.ChoiceField(choices=list(parents.items()), show_hidden_initial=True)
            self.fields["state"] = forms.ChoiceField(choices=states, show_hidden_initial=True)
            self.initial.update(parent=queue.parent, state=queue.spec.state)

    def filled_in(self, changes: Mapping[str, object]) -> dict[str, str]:
        """What a browser would send from this draft, once the changes were typed in."""
        initial = {**dict.fromkeys(changes, ""), **self.initial}
        shown = {self.add_initial_prefix(name): str(value) for name, value in initial.items()}
        return shown | {self.add_prefix(name): str(value) for name, value in {**initial, **changes}.items()}


class DraftsForm(ServiceForm):
    def __init__(self, page: Page, posted: QueryDict | None, added: Typed) -> None:
        """`added` are queues that are not in the posted form, each with the changes that it starts with."""
        data = posted.copy() if posted else QueryDict(mutable=True)
        super().__init__(data)
        self._page = page
        branches = list(queries.queue_tree(page.cluster).walk())
        tree = [(branch.queue.name, "\N{EM SPACE}" * branch.depth + branch.queue.name) for branch in branches]
        rows = {row.name: row for row in (*(b.queue for b in branches), *queries.invalid_queues(page.cluster))}
        names = [name for name in dict.fromkeys([*data.getlist("queue"), *added]) if name != data.get("dropped")]
        self.problems = [f"There is no queue {name}." for name in names if name not in rows]
        if len(names) > MOST_DRAFTS:
            self.problems.append(f"This page edits at most {MOST_DRAFTS} queues together, so the rest are left out.")
        self.drafts = []
        for queue in [rows[name] for name in names if name in rows][:MOST_DRAFTS]:
            if queue.name in added:
                data.update(Draft(None, page, queue, tree).filled_in(added[queue.name]))
            self.drafts.append(draft := Draft(data, page, queue, tree))
            unknown = added.get(queue.name, {}).keys() - draft.fields.keys()
            self.problems += [f"{queue.name} has no setting {field}." for field in sorted(unknown)]
        self.others = [] if len(names) >= MOST_DRAFTS else [choice for choice in tree if choice[0] not in names]

    def clean(self) -> None:
        for draft in self.drafts:
            for name, errors in draft.errors.items():
                self.add_error(None, f"{draft[name].label} of {draft.queue.name}: {errors[0]}")

    @property
    def edits(self) -> whatif.Edits:
        return {draft.queue.name: draft.changes for draft in self.drafts if draft.changes}

    @property
    def etags(self) -> dict[str, str]:
        return {draft.queue.name: draft.cleaned_data["etag"] for draft in self.drafts if draft.changes}

    def add_refusal(self, field: str, cause: str) -> None:
        queue = field.removeprefix("queues.").rpartition(".")[0]
        for draft in self.drafts:
            if draft.queue.name == queue:
                draft.add_refusal(field, cause)
                return
        self.add_error(None, cause)

    def after_conflict(self) -> "DraftsForm":
        changed = [draft.queue.name for draft in self.drafts if draft.cleaned_data["etag"] != draft.queue.etag]
        form = DraftsForm(self._page, None, {draft.queue.name: draft.changes for draft in self.drafts})
        form.problems.append(
            f"Someone else changed {', '.join(changed) or 'a queue'} meanwhile, so nothing was applied. "
            "Your changes are now shown on top of theirs."
        )
        return form
