"""Writes many rows at once. `bulk_create` makes a model and a piece of SQL for each, and takes ten times as long."""

from collections.abc import Sequence

from django.db import connection
from django.db.models import Model


def upsert(model: type[Model], keys: Sequence[str], columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Each row has the values of the keys and then those of the columns, as the database takes them."""
    if not rows:
        return
    quote = connection.ops.quote_name
    names = [*map(quote, keys), *map(quote, columns)]
    updates = ", ".join(f"{name} = excluded.{name}" for name in names[len(keys) :])
    with connection.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO {quote(model._meta.db_table)} ({', '.join(names)}) VALUES ({', '.join(['%s'] * len(names))}) "
            f"ON CONFLICT ({', '.join(names[: len(keys)])}) DO UPDATE SET {updates}",
            rows,  # type: ignore[arg-type]
        )
