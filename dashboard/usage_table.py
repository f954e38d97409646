"""Usage of one resource, in the unit that the page shows."""

from typing import NamedTuple

from clusters.metering.usage import FIGURES, Line, in_hours
from scheduler_core.model.amounts import is_bytes, resource_label


class Row(NamedTuple):
    name: str
    used: float
    deserved: float | None
    borrowed: float | None
    lent: float | None
    lost: float

    @classmethod
    def of(cls, line: Line, resource: str) -> "Row":
        figures = (line.amounts(figure) for figure in FIGURES)
        hours = (None if of is None else in_hours(resource, of.get(resource, 0), 2**30) for of in figures)
        return cls._make([line.name, *hours])

    @property
    def of_deserved(self) -> int | None:
        return round(100 * self.used / self.deserved) if self.deserved else None


def unit_of(resource: str) -> str:
    return "GiB-hours" if is_bytes(resource) else f"{resource_label(resource)}-hours"


def ordered(rows: list[Row], ordering: str) -> list[Row]:
    """An ordering that it does not know gives the default: the most used first."""
    column = ordering.removeprefix("-")
    if column not in Row._fields:
        return ordered(rows, "-used")
    return sorted(rows, key=lambda row: getattr(row, column) or 0, reverse=ordering.startswith("-"))
