"""The engine's input: a cluster's objects, and how that cluster is to be scheduled."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress, filterfalse
from operator import is_not
from typing import Any, Literal, TypeVar

from msgspec import Struct

from scheduler_core.objects import DEFAULT_SCHEDULER, AnyObject, Object

Kind = TypeVar("Kind", bound=Object)
# An object before and after. None before it is made, and after it is deleted.
Difference = tuple[Object | None, Object | None]


class Snapshot:
    """Objects by kind and key. A later object replaces an earlier one of the same kind and key."""

    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self._by_kind: defaultdict[type[Object], dict[str, Any]] = defaultdict(dict)
        for item in objects:
            self.put(item)

    def __getitem__(self, kind: type[Kind]) -> Mapping[str, Kind]:
        return self._by_kind[kind]

    def __iter__(self) -> Iterator[AnyObject]:
        return iter([item for objects in self._by_kind.values() for item in objects.values()])

    def put(self, item: Object) -> None:
        self._by_kind[type(item)][item.key] = item

    def discard(self, kind: type[Object], key: str) -> None:
        self._by_kind[kind].pop(key, None)

    def copy(self) -> "Snapshot":
        twin = Snapshot()
        twin._by_kind.update({kind: dict(objects) for kind, objects in self._by_kind.items()})
        return twin

    def follow(self, other: "Snapshot") -> list[Difference]:
        """Becomes equal to another, and says what that changed. It is quick where the two share their objects."""
        differences: list[Difference] = []
        for kind in {**self._by_kind, **other._by_kind}:
            mine, theirs = self._by_kind[kind], other._by_kind.get(kind, {})
            for key in list(compress(theirs, map(is_not, theirs.values(), map(mine.get, theirs)))):
                if (old := mine.get(key)) != theirs[key]:
                    differences.append((old, theirs[key]))
                mine[key] = theirs[key]
            if len(mine) > len(theirs):
                differences += [(mine.pop(key), None) for key in list(filterfalse(theirs.__contains__, mine))]
        return differences


class Policy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    scheduler_names: tuple[str, ...] = (DEFAULT_SCHEDULER,)
    node_selector: dict[str, str] = {}  # Other nodes are treated as cordoned.
    node_choice: Literal["tightest", "emptiest"] = "tightest"
    evictions: bool = True
    nomination_timeout: int = 600
    reserve_after: int | None = 300  # How long a job waits before it reserves room. None for no reservations.
