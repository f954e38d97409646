"""Writes many rows at once. `bulk_create` makes a model and a piece of SQL for each, and takes ten times as long.

Each row has the values of the keys and then those of the columns, as the database takes them.
"""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

from django.db import connection
from django.db.models import Model

ROWS_IN_A_STATEMENT = 100

Values = Sequence[Sequence[Any]]


def insert(model: type[Model], columns: Sequence[str], rows: Values) -> None:
    _execute(_insertion(model, columns), ["%s"] * len(columns), "", rows)


def upsert(
    model: type[Model], keys: Sequence[str], columns: Sequence[str], rows: Values, *, fixed: Collection[str] = ()
) -> None:
    """The `fixed` columns follow from the keys. To set one again would make SQLite rewrite the indexes on it."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in _quoted([c for c in columns if c not in fixed]))
    conflict = f"ON CONFLICT ({', '.join(_quoted(keys))}) DO UPDATE SET {updates}"
    if connection.vendor == "postgresql":
        rows = list({tuple(values[: len(keys)]): values for values in rows}.values())
    _execute(_insertion(model, [*keys, *columns]), ["%s"] * (len(keys) + len(columns)), conflict, rows)


def update(model: type[Model], keys: Sequence[str], columns: Sequence[str], rows: Values) -> None:
    """Leaves the other columns, and their indexes, alone. No two rows may have the same keys."""
    table, names = _table(model), _quoted([*keys, *columns])
    if connection.vendor != "postgresql":
        settings, matches = ([f"{name} = %s" for name in part] for part in (names[len(keys) :], names[: len(keys)]))
        with connection.cursor() as cursor:
            statement = f"UPDATE {table} SET {', '.join(settings)} WHERE {' AND '.join(matches)}"
            cursor.executemany(statement, [(*values[len(keys) :], *values[: len(keys)]) for values in rows])
        return
    types = {field.column: field.db_type(connection) for field in model._meta.concrete_fields}
    settings = [f"{name} = given.{name}" for name in names[len(keys) :]]
    matches = [f"{table}.{name} = given.{name}" for name in names[: len(keys)]]
    _execute(
        f"UPDATE {table} SET {', '.join(settings)} FROM (VALUES",
        [f"%s::{types[name]}" for name in (*keys, *columns)],
        f") AS given ({', '.join(names)}) WHERE {' AND '.join(matches)}",
        rows,
    )


def _execute(head: str, placeholders: Sequence[str], tail: str, rows: Values) -> None:
    if not rows:
        return
    row = f"({', '.join(placeholders)})"
    with connection.cursor() as cursor:
        if connection.vendor != "postgresql":
            cursor.executemany(f"{head} {row} {tail}", rows)
            return
        # `executemany` would use a pipeline, and no timeout ends the transaction of a process that freezes in one.
        for start in range(0, len(rows), ROWS_IN_A_STATEMENT):
            batch = rows[start : start + ROWS_IN_A_STATEMENT]
            cursor.execute(f"{head} {', '.join([row] * len(batch))} {tail}", list(chain.from_iterable(batch)))


def _insertion(model: type[Model], columns: Sequence[str]) -> str:
    return f"INSERT INTO {_table(model)} ({', '.join(_quoted(columns))}) VALUES"


def _table(model: type[Model]) -> str:
    return connection.ops.quote_name(model._meta.db_table)


def _quoted(names: Sequence[str]) -> list[str]:
    return [connection.ops.quote_name(name) for name in names]
