"""The query parameters of lists, for pages and the API alike."""

from datetime import datetime
from typing import Any

from django import forms
from django.db.models import F, QuerySet
from django_filters import CharFilter, ChoiceFilter, FilterSet, IsoDateTimeFilter, OrderingFilter, TypedChoiceFilter

from clusters import queries
from clusters.models import AuditEntry, Cluster, EvictionRecord, JobRow, KeptSnapshot, NodeRow

Rows = QuerySet[Any]


class Ordering(OrderingFilter):  # type: ignore[misc]
    """Puts what has no value last and breaks ties, so that pages of a list never overlap."""

    def __init__(self, *names: str, **renamed: str) -> None:
        super().__init__(fields={name: name for name in names} | {column: name for name, column in renamed.items()})

    def filter(self, rows: Rows, value: list[str] | None) -> Rows:
        columns = [self.get_ordering_value(name) for name in value or () if name]
        order = [F(c[1:]).desc(nulls_last=True) if c.startswith("-") else F(c).asc(nulls_last=True) for c in columns]
        # A log is newest first, but what happened within one second must turn round with the rest.
        ties = ["id"] if columns == ["at"] else rows.model._meta.ordering
        return rows.order_by(*order, *ties) if order else rows


def _one_of(*values: str) -> ChoiceFilter:
    return ChoiceFilter(choices=[(value, value) for value in values])


def _flag(**options: Any) -> TypedChoiceFilter:
    # The library's own BooleanFilter reads a value that it does not know as no filter at all.
    choices = [("true", "true"), ("false", "false")]
    return TypedChoiceFilter(choices=choices, coerce=lambda text: text == "true", **options)


def _subtree(column: str) -> CharFilter:
    return CharFilter(column, method="in_subtree", help_text="This queue and all below it.")


def _search(column: str) -> CharFilter:
    return CharFilter(column, "icontains", help_text="Part of the name.", widget=forms.SearchInput)


class ClusterFilterSet(FilterSet):  # type: ignore[misc]
    def __init__(self, *args: Any, cluster: Cluster, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cluster = cluster

    def in_subtree(self, rows: Rows, column: str, queue: str) -> Rows:
        return rows.filter(**{f"{column}__in": queries.subtree_names(queries.queue_parents(self.cluster), queue)})


class QueueFilter(ClusterFilterSet):
    search = _search("name")
    name = CharFilter()
    parent = CharFilter()
    under = _subtree("name")
    state = _one_of("Open", "Closed", "Closing", "Unknown", "Invalid")
    leaf = _flag()
    ordering = Ordering("name", "parent", "weight", "priority", "state", "share", "running_jobs", "waiting_jobs")


class JobFilter(ClusterFilterSet):
    search = _search("key")
    queue = _subtree("queue")
    namespace = CharFilter()
    name = CharFilter()
    kind = _one_of("Job", "Spark", "PodGroup", "Pod")
    state = ChoiceFilter(choices=JobRow.State.choices)
    phase = _one_of(
        *("Pending", "Inqueue", "Running", "Suspended", "Restarting", "Completing", "Completed", "Failed"),
        *("Aborting", "Aborted", "Terminating", "Terminated"),
    )
    reason = CharFilter(lookup_expr="iexact")
    blocked = _flag()
    node_pool = CharFilter(method="in_node_pool", help_text="Those that run in this node pool, or wait and could.")
    at_risk = _flag(field_name="at_risk_at", lookup_expr="isnull", exclude=True)
    ordering = Ordering(
        *("name", "namespace", "queue", "kind", "state", "phase", "priority", "position", "reason", "min_member"),
        *("submitted", "started", "finished"),
        job="key",
    )

    def in_node_pool(self, rows: Rows, _name: str, pool: str) -> Rows:
        return rows & queries.jobs_in_node_pool(self.cluster, pool)


class NodeFilter(ClusterFilterSet):
    search = _search("name")
    name = CharFilter()
    state = ChoiceFilter(choices=NodeRow.State.choices)
    node_pool = CharFilter()
    ordering = Ordering("name", "state", "pod_count", "node_pool")


class EventFilter(ClusterFilterSet):
    job = CharFilter()
    queue = _subtree("queue")
    type = CharFilter(lookup_expr="iexact")
    ordering = Ordering("at", "job", "type")


class EvictionFilter(ClusterFilterSet):
    job = CharFilter()
    pod = CharFilter()
    queue = _subtree("queue")
    for_job = CharFilter()
    reason = _one_of(*EvictionRecord.REASONS)
    ordering = Ordering("at", "job", "run_time_lost", "cpu_hours_lost", "gpu_hours_lost")


class SnapshotFilter(ClusterFilterSet):
    cause = _one_of(*KeptSnapshot.Cause.values)
    until = IsoDateTimeFilter(method="no_later", help_text="The cycles up to this time on the cluster's clock.")

    def no_later(self, rows: Rows, _name: str, moment: datetime) -> Rows:
        return rows.filter(at__lte=int(moment.timestamp()))


class AuditFilter(ClusterFilterSet):
    source = _one_of(*AuditEntry.Source.values)
    actor = CharFilter()
    action = CharFilter()
    kind = CharFilter()
    target = CharFilter()
    ordering = Ordering("at", "actor")
