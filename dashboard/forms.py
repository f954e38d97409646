"""Forms pass on what was typed. The services judge it, so that a page and the API refuse the same things."""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.shortcuts import get_object_or_404

from clusters import queries, services
from clusters.models import Cluster, QueueRow
from dashboard.changes import say_setting
from dashboard.pages import Page, ServiceForm
from scheduler_core.manifests.node_pools import edit_path
from scheduler_core.manifests.values import format_duration, format_for_edit
from scheduler_core.model.amounts import CPU, MEMORY, display_order, resource_label
from scheduler_core.model.objects import AMOUNT_FIELDS, ROOT, PoolSettings, Queue
from scheduler_core.queues.edits import DURATION_FIELDS, typed_durations

_MOST_AMOUNTS = 60
AmountRows = list[tuple[str, list[forms.BoundField]]]  # For each resource, its guarantee, floor and capability.


def _number(label: str) -> forms.CharField:
    return forms.CharField(label=label, widget=forms.TextInput({"inputmode": "numeric", "autocomplete": "off"}))


def _duration(label: str, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.TextInput({"autocomplete": "off"}), **options)


def _amount_field(pool: str, kind: str, resource: str) -> str:
    return edit_path(pool, f"{kind}.{resource}")


class PoolFields(NamedTuple):
    name: str
    weight: forms.BoundField | None
    amounts: AmountRows
    is_set: bool


class Confirmation(ServiceForm):
    """Carries the version of the object that the user was looking at."""

    etag = forms.CharField(widget=forms.HiddenInput)


class CommandForm(Confirmation):
    cost = forms.CharField(widget=forms.HiddenInput, required=False)


class SettingsForm(ServiceForm):
    """A queue's settings, with a field such as `capability.cpu` for each amount."""

    weight = _number("Weight")
    priority = _number("Priority")
    reclaimable = forms.BooleanField(required=False)
    reclaim_within = _duration("Reclaim within")
    min_run_time = _duration("Minimum run time")

    def __init__(self, data: QueryDict | None, page: Page, spec: Queue, auto_id: str, more: Iterable[str] = ()) -> None:
        """`more` are resources to show besides those of the pool and the queue."""
        initial = {"weight": 0 if spec.paused else spec.weight, "priority": spec.priority}
        super().__init__(data, initial=initial | {"reclaimable": spec.reclaimable}, auto_id=auto_id)
        self.initial.update(typed_durations(spec))
        for name in DURATION_FIELDS:
            inherited = page.inheritance.say(spec.name, name) if spec.name else "as its parent"
            self.fields[name].widget.attrs["placeholder"] = inherited
        self.resources = display_order(
            [CPU, MEMORY, *page.cluster.pool, *spec.guarantee, *spec.floor, *spec.capability, *more]
        )
        self._add_amounts("", spec, self.resources)
        self._pools: dict[str, list[str]] = {}  # With the resources that each shows.
        pools = {name: own.pool for name, own in page.cluster.node_pools.items()}
        for pool in {**pools, **spec.node_pools}:
            own, name = spec.in_node_pool(pool), edit_path(pool, "weight")
            self._pools[pool] = display_order([*pools.get(pool, ()), *own.guarantee, *own.floor, *own.capability])
            self._add_amounts(pool, own, self._pools[pool])
            if spec.name != ROOT:
                widget = forms.TextInput({"inputmode": "numeric", "autocomplete": "off", "placeholder": "as above"})
                self.fields[name] = forms.CharField(label=f"Weight in {pool}", required=False, widget=widget)
                self.initial[name] = "" if own.weight is None else own.weight
        if spec.name == ROOT:
            for name in ("weight", "priority", "reclaimable"):
                del self.fields[name]

    def _add_amounts(self, pool: str, settings: Queue | PoolSettings, resources: Iterable[str]) -> None:
        for resource, kind in product(resources, AMOUNT_FIELDS):
            amount, name = getattr(settings, kind).get(resource), _amount_field(pool, kind, resource)
            attributes = {
                "aria-label": f"{resource_label(resource)} {kind}{pool and f' in {pool}'}",
                "placeholder": "no limit" if kind == "capability" else "none",
                "autocomplete": "off",
            }
            self.fields[name] = forms.CharField(required=False, widget=forms.TextInput(attributes))
            self.initial[name] = "" if amount is None else format_for_edit(resource, amount)

    @property
    def amounts(self) -> AmountRows:
        return self._rows("", self.resources)

    @property
    def node_pools(self) -> Iterator[PoolFields]:
        for pool, resources in self._pools.items():
            name, rows = edit_path(pool, "weight"), self._rows(pool, resources)
            weight = self[name] if name in self.fields else None
            fields = [field for _, own in rows for field in own] + ([weight] if weight else [])
            yield PoolFields(pool, weight, rows, any(field.value() not in (None, "") for field in fields))

    def _rows(self, pool: str, resources: Iterable[str]) -> AmountRows:
        return [(name, [self[_amount_field(pool, kind, name)] for kind in AMOUNT_FIELDS]) for name in resources]

    @property
    def heaviest(self) -> int:
        """Where the weight's slider ends."""
        weight = str(self["weight"].value())
        return max(10, 2 * int(weight)) if weight.isdecimal() and len(weight) < 6 else 10

    @property
    def changes(self) -> dict[str, object]:
        return {name: self.cleaned_data[name] for name in self.changed_data if name not in ("etag", "name")}

    def add_refusal(self, field: str, cause: str) -> None:
        """A service names `capability` where this form has a field for each resource."""
        field = field.rpartition(".")[2]  # A preview puts the queue's name before it.
        if field == "node_pools" and (named := re.match(r"(\S+), (\w+): ", cause)):
            field, cause = edit_path(named[1], named[2]), cause[named.end() :]
        resource, _, rest = cause.partition(": ")
        if f"{field}.{resource}" in self.fields:
            self.add_error(f"{field}.{resource}", rest)
        else:
            changed = (name for name in self.changed_data if name.startswith(f"{field}."))
            self.add_error(field if field in self.fields else next(changed, None), cause)


class QueueForm(SettingsForm, Confirmation):
    def __init__(self, data: QueryDict | None, page: Page, queue: QueueRow, prefix: str | None = None) -> None:
        self.prefix = prefix
        # What was typed for a resource counts even if the queue and the pool no longer have it.
        starts = [self.add_prefix(f"{field}.") for field in AMOUNT_FIELDS]
        named = [key.removeprefix(start) for key in data or () for start in starts if key.startswith(start)]
        super().__init__(data, page, queue.spec, "edit-%s", named[:_MOST_AMOUNTS])
        self._page, self._name = page, queue.name
        self.initial["etag"] = queue.etag
        # A change is then what differs from the form as it was shown, even if the queue has changed since.
        for name, field in self.fields.items():
            field.show_hidden_initial = name != "etag"

    def after_conflict(self) -> "QueueForm":
        """This form's changes on top of the queue as it is now, with a word on what someone else did."""
        page, queue = self._page, get_object_or_404(self._page.cluster.queues, name=self._name)
        current = QueueForm(page.posted, page, queue).initial
        data = QueryDict(mutable=True)
        for name, value in current.items():
            data[name] = str(self.changes.get(name, value))
            data[f"initial-{name}"] = str(value)
        theirs = [
            f"{say_setting(name)} is now {str(value) or 'not set'}"
            for name, value in current.items()
            if name != "etag" and str(value) != self.data.get(f"initial-{name}", "")
        ]
        form = QueueForm(data, page, queue)
        form.full_clean()
        form.add_error(
            None,
            f"Someone else changed this queue meanwhile{': ' if theirs else ''}{', '.join(theirs)}. "
            "Nothing was saved. Your changes are still below: save again to apply them.",
        )
        return form


class NewQueueForm(SettingsForm):
    name = forms.CharField(widget=forms.TextInput({"autocomplete": "off"}))

    def __init__(self, data: QueryDict | None, page: Page) -> None:
        super().__init__(data, page, Queue(name=""), "new-%s")
        self.fields["parent"] = _parent_field(page, page.request.GET.get("parent", ROOT))

    @property
    def changes(self) -> dict[str, object]:
        return super().changes | {"parent": self.cleaned_data["parent"]}


class MoveForm(Confirmation):
    def __init__(self, data: QueryDict | None, page: Page, queue: QueueRow) -> None:
        super().__init__(data, initial={"etag": queue.etag})
        below = queries.subtree_names(queries.queue_parents(page.cluster), queue.name)
        self.fields["parent"] = _parent_field(page, queue.parent, below)


def _parent_field(page: Page, initial: str, excluded: list[str] | None = None) -> forms.ChoiceField:
    choices = [
        (branch.queue.name, "\N{EM SPACE}" * branch.depth + branch.queue.name)
        for branch in queries.queue_tree(page.cluster).walk()
        if page.access.operates(branch.queue.name) and branch.queue.name not in (excluded or ())
    ]
    return forms.ChoiceField(label="Parent", choices=choices, initial=initial)


class ManifestForm(ServiceForm):
    manifest = forms.CharField(
        label="YAML or JSON", required=False, strip=False, widget=forms.Textarea({"spellcheck": "false"})
    )
    file = forms.FileField(label="Or a file", required=False)

    def clean(self) -> dict[str, Any]:
        text, file = self.cleaned_data.get("manifest", ""), self.cleaned_data.get("file")
        if self.errors:
            return {}
        if file and text.strip():
            raise ValidationError({"file": "Paste a manifest or choose a file, not both."})
        if not file and not text.strip():
            raise ValidationError({"manifest": "Paste a manifest, or choose a file."})
        return {"content": file.read() if file else text}

    def add_refusal(self, field: str, cause: str) -> None:
        if file := self.files.get("file"):
            field, cause = "file", f"{file.name}: {cause}"
        super().add_refusal(field, cause)


class ClockForm(ServiceForm):
    paused = forms.NullBooleanField(required=False)
    speed = forms.IntegerField(required=False, min_value=1, max_value=services.MAX_SPEED)


class PolicyForm(ServiceForm):
    half_life = _duration(
        "Half-life of past use",
        help_text="Among queues that wait, the one that has used least for its weight goes first. Use that is this old "
        "counts half. Type it as 12h or 7d; 0s ignores the past.",
    )
    moves = forms.BooleanField(
        label="Move pods to make room",
        required=False,
        help_text="When free room is scattered over the nodes, small pods may be evicted and started again on other "
        "nodes, if a waiting job gains more than they lose. It needs evictions to be on.",
    )

    pool_order = forms.CharField(
        label="Order of node pools",
        required=False,
        widget=forms.TextInput({"autocomplete": "off"}),
        help_text="Jobs take the first of these that has room. Pools that you leave out follow: those without "
        "accelerators, and then by GPU memory.",
    )

    def __init__(self, data: QueryDict | None, cluster: Cluster) -> None:
        policy = cluster.policy
        super().__init__(data, initial={"half_life": format_duration(policy.half_life), "moves": policy.moves})
        self.initial["pool_order"] = ", ".join(policy.pool_order)
        self.fields["pool_order"].widget.attrs["placeholder"] = ", ".join(cluster.node_pools)
        if not (cluster.node_pools or policy.pool_order):
            del self.fields["pool_order"]
        # Only what was changed in this form is saved, so another admin's change of the rest stands.
        for field in self.fields.values():
            field.show_hidden_initial = True

    @property
    def changes(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in self.changed_data}


class SwitchForm(ServiceForm):
    on = forms.BooleanField(required=False, widget=forms.HiddenInput)
