from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import compress
from operator import itemgetter, ne
from typing import Any

import msgspec
from django.db.models import JSONField, QuerySet, TextField
from django.db.models.functions import Cast

from clusters.mirror import BATCH
from clusters.results.rows import Row, Rows
from clusters.upserts import update, upsert

_Values = tuple[Any, ...]  # A row in the order of its columns. It takes a third of the memory of a dict.


class Table(Mapping[str, Row]):
    """Some rows of one cluster in a result table, as they are stored. It remembers them, to write only what changes."""

    def __init__(self, cluster_id: int, scope: QuerySet[Any], key: str) -> None:
        self._cluster_id, self._key = cluster_id, key
        self._scope = scope.filter(cluster=cluster_id).order_by()
        fields = [field for field in scope.model._meta.concrete_fields if field.name not in ("id", "cluster", key)]
        self._defaults = {field.name: field.get_default() for field in fields}
        self._places = {name: place for place, name in enumerate(self._defaults)}
        self._values = itemgetter(*self._defaults)
        self._json = {field.name for field in fields if isinstance(field, JSONField)}
        self._wanted: dict[str, _Values | None] = {}
        self._is_cleared = False

    def __getitem__(self, key: str) -> Row:
        return self._row(self._stored[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def latest(self, key: str) -> Row | None:
        """The row as it will be after the next write."""
        values = self._latest(key)
        return self._row(values) if values else None

    def latest_of(self, key: str, column: str) -> Any:
        values = self._latest(key)
        return values and values[self._places[column]]

    def put(self, key: str, row: Row | None) -> None:
        """Stages a row; None deletes it. It stays staged until a write runs, even if prepared ones are dropped."""
        if row and len(row) < len(self._defaults):
            row = self._defaults | row
        self._wanted[key] = self._values(row) if row else None

    def clear(self) -> None:
        """Stages the deletion of every row that is not put after this."""
        self._wanted, self._is_cleared = {}, True

    def prepare(self) -> Callable[[], None]:
        """Gives a function that writes the staged rows. If its transaction fails, this object must be replaced."""
        stored, wanted = self._stored, self._wanted
        gone = list(stored.keys() - wanted.keys()) if self._is_cleared else []
        new, changed = [], defaultdict[tuple[bool, ...], list[tuple[str, _Values]]](list)
        for key, values in wanted.items():
            if values is (old := stored.get(key)) or values == old:
                continue
            if values is None:
                gone.append(key)
            elif old is None:
                new.append((key, values))
            else:
                # Write only the changed columns: one pod changes `available` in every queue's row, and no more.
                changed[tuple(map(ne, values, old))].append((key, values))
        inserts = self._encoded(new, [True] * len(self._places))
        updates = [self._encoded(rows, differs) for differs, rows in changed.items()]

        def write() -> None:
            model, keys = self._scope.model, ("cluster_id", self._key)
            for rows in self._batches(gone):
                rows.delete()
            upsert(model, keys, *inserts)
            for columns, rows_of_values in updates:
                update(model, keys, columns, rows_of_values)
            for key in gone:
                del stored[key]
            stored.update(filter(itemgetter(1), wanted.items()))  # type: ignore[arg-type]
            self._wanted, self._is_cleared = {}, False

        return write

    def store(self, rows: Rows) -> None:
        """Makes these the only rows."""
        self.clear()
        for key, row in rows.items():
            self.put(key, row)
        self.prepare()()

    def forget(self) -> None:
        vars(self).pop("_stored", None)

    def read_again(self, keys: Collection[str]) -> None:
        for key in keys:
            self._stored.pop(key, None)
        for rows in self._batches(list(keys)):
            self._stored.update(self._read(rows))

    @cached_property
    def _stored(self) -> dict[str, _Values]:
        # In this order a job's pods come together, as they lie in memory and on disk.
        return self._read(self._scope.order_by(self._key), may_be_many=True)

    def _row(self, values: _Values) -> Row:
        return dict(zip(self._places, values, strict=True))

    def _latest(self, key: str) -> _Values | None:
        return self._wanted.get(key) if self._is_cleared or key in self._wanted else self._stored.get(key)

    def _read(self, rows: QuerySet[Any], *, may_be_many: bool = False) -> dict[str, _Values]:
        """Rows share their equal JSON, and one that is staged too is kept once. Nobody may change a value in place."""
        decode, found, texts = cache(msgspec.json.decode), {}, [self._places[name] for name in self._json]
        columns = [Cast(name, TextField()) if name in self._json else name for name in self._places]
        listed = rows.values_list(self._key, *columns)
        # Piece by piece, PostgreSQL needs a cursor and three more round trips.
        for key, *values in listed.iterator() if may_be_many else listed:
            for place in texts:
                values[place] = decode(values[place])
            read, staged = tuple(values), self._wanted.get(key)
            found[key] = staged if staged and staged == read else read
        return found

    def _batches(self, keys: list[str]) -> Iterator[QuerySet[Any]]:
        for start in range(0, len(keys), BATCH):
            yield self._scope.filter(**{f"{self._key}__in": keys[start : start + BATCH]})

    def _encoded(self, rows: list[tuple[str, _Values]], chosen: Iterable[bool]) -> tuple[list[str], list[_Values]]:
        """The chosen columns, and their values as the database takes them."""
        names, columns = list(compress(self._places, chosen)), [[key for key, _ in rows]]
        for name in names:
            place = self._places[name]
            column = [values[place] for _, values in rows]
            columns.append([msgspec.json.encode(value).decode() for value in column] if name in self._json else column)
        return names, list(zip([self._cluster_id] * len(rows), *columns, strict=True))
