from collections.abc import Callable
from functools import cached_property
from typing import Any

from django.db.models import QuerySet

from clusters.mirror import BATCH
from clusters.results.rows import Rows


class Table:
    """Some rows of one cluster in a result table. It remembers them, so as to write only what changes."""

    def __init__(self, cluster_id: int, scope: QuerySet[Any], key: str) -> None:
        self._cluster_id, self._key = cluster_id, key
        self._scope = scope.filter(cluster=cluster_id).order_by()
        self._columns = [
            field.name for field in scope.model._meta.concrete_fields if field.name not in ("id", "cluster", key)
        ]

    @cached_property
    def stored(self) -> Rows:
        return {row.pop(self._key): row for row in self._scope.values(self._key, *self._columns)}

    def prepare(self, rows: Rows) -> Callable[[], None]:
        """Gives the write that makes these the only rows. If its transaction fails, the table must be forgotten."""
        model = self._scope.model
        gone = list(self.stored.keys() - rows.keys())
        changed = [
            model(cluster_id=self._cluster_id, **{self._key: key}, **row)
            for key, row in rows.items()
            if row != self.stored.get(key)
        ]

        def write() -> None:
            for start in range(0, len(gone), BATCH):
                self._scope.filter(**{f"{self._key}__in": gone[start : start + BATCH]}).delete()
            model.objects.bulk_create(
                changed, BATCH, update_conflicts=True, unique_fields=["cluster", self._key], update_fields=self._columns
            )
            self.stored = rows

        return write

    def store(self, rows: Rows) -> None:
        self.prepare(rows)()

    def forget(self) -> None:
        vars(self).pop("stored", None)
