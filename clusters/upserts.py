"""Writes many rows at once. `bulk_create` makes a model and a piece of SQL for each, and takes ten times as long."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from django.db import connection
from django.db.models import Model

ROWS_IN_A_STATEMENT = 100


def upsert(model: type[Model], keys: Sequence[str], columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Each row has the values of the keys and then those of the columns, as the database takes them."""
    if not rows:
        return
    quote = connection.ops.quote_name
    names = [*map(quote, keys), *map(quote, columns)]
    updates = ", ".join(f"{name} = excluded.{name}" for name in names[len(keys) :])
    insert = f"INSERT INTO {quote(model._meta.db_table)} ({', '.join(names)})"
    row = f"({', '.join(['%s'] * len(names))})"
    conflict = f"ON CONFLICT ({', '.join(names[: len(keys)])}) DO UPDATE SET {updates}"
    with connection.cursor() as cursor:
        if connection.vendor != "postgresql":
            cursor.executemany(f"{insert} VALUES {row} {conflict}", rows)  # type: ignore[arg-type]
            return
        # `executemany` would use a pipeline, and no timeout ends the transaction of a process that freezes in one.
        latest = list({tuple(values[: len(keys)]): values for values in rows}.values())
        for start in range(0, len(latest), ROWS_IN_A_STATEMENT):
            batch = latest[start : start + ROWS_IN_A_STATEMENT]
            values: list[Any] = list(chain.from_iterable(batch))
            cursor.execute(f"{insert} VALUES {', '.join([row] * len(batch))} {conflict}", values)
