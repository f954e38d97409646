"""The engine's input: a cluster's objects."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress, filterfalse, repeat
from operator import is_not
from typing import Any, TypeVar

from scheduler_core.model.objects import AnyObject, Object

Kind = TypeVar("Kind", bound=Object)
# An object before and after. None before it is made, and after it is deleted.
Difference = tuple[Object | None, Object | None]
Pairs = list[tuple[Kind | None, Kind | None]]  # Differences of one kind.
Ref = tuple[type[Object], str]

_LONGEST_LOG = 8192


class Snapshot:
    """Objects by kind and key. A later object replaces an earlier one of the same kind and key."""

    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self._by_kind: defaultdict[type[Object], dict[str, Any]] = defaultdict(dict)
        # The latest writes. Two snapshots whose logs share an entry, by identity, were equal when it was written, so
        # only the later entries need comparing.
        self._log: list[Ref] = []
        self._forgotten = 0  # How many entries came before those.
        for item in objects:
            self._by_kind[type(item)][item.key] = item

    def __getitem__(self, kind: type[Kind]) -> Mapping[str, Kind]:
        return self._by_kind[kind]

    def __iter__(self) -> Iterator[AnyObject]:
        return iter([item for objects in self._by_kind.values() for item in objects.values()])

    def put(self, item: Object) -> None:
        self.write((type(item), item.key), item)

    def discard(self, kind: type[Object], key: str) -> None:
        self.write((kind, key), None)

    def write(self, ref: Ref, item: Object | None) -> None:
        kind, key = ref
        if item:
            self._by_kind[kind][key] = item
        else:
            self._by_kind[kind].pop(key, None)
        if len(self._log) >= _LONGEST_LOG:
            self._forgotten += _LONGEST_LOG // 2
            del self._log[: _LONGEST_LOG // 2]
        # A new tuple, since it is the entry's identity that marks this write.
        self._log.append((kind, key))

    def copy(self) -> "Snapshot":
        twin = Snapshot()
        twin._by_kind.update({kind: dict(objects) for kind, objects in self._by_kind.items()})
        twin.note_equal(self)
        return twin

    def follow(self, other: "Snapshot") -> list[Difference]:
        """Becomes equal to another, and says what that changed.

        It is quick where the two share their objects, and quicker still where they were equal a few writes ago.
        """
        differences: list[Difference] = []
        if not any(self._by_kind.values()):  # There is nothing to compare.
            for kind, theirs in other._by_kind.items():
                self._by_kind[kind].update(theirs)
                differences += zip(repeat(None), theirs.values())
            self.note_equal(other)
        for kind, key in self._in_doubt(other):
            mine = self._by_kind[kind]
            old, new = mine.get(key), other._by_kind[kind].get(key)
            if old != new:
                differences.append((old, new))
            if new:
                mine[key] = new
            elif old:
                del mine[key]
        self.note_equal(other)
        return differences

    def differences(self, other: "Snapshot") -> list[Difference]:
        """What `follow` would change."""
        pairs = ((self._by_kind[kind].get(key), other._by_kind[kind].get(key)) for kind, key in self._in_doubt(other))
        return [(old, new) for old, new in pairs if old != new]

    def note_equal(self, other: "Snapshot") -> None:
        """Call it only if the two are equal. It shares the log, which makes their next comparison quick."""
        if not other._log:
            other._log.append((Object, str(id(other))))
        kept = self._entries_shared(other) if self._forgotten == other._forgotten else 0
        self._log[kept:], self._forgotten = other._log[kept:], other._forgotten

    def _in_doubt(self, other: "Snapshot") -> Iterable[Ref]:
        if shared := self._entries_shared(other):
            return dict.fromkeys(other._log[shared + self._forgotten - other._forgotten :] + self._log[shared:])
        return list(self._unshared(other))

    def _entries_shared(self, other: "Snapshot") -> int:
        """The place in its log that follows the last entry that both have, or 0."""
        mine, theirs, lead = self._log, other._log, self._forgotten - other._forgotten
        start, end = max(-lead, 0), min(len(mine), len(theirs) - lead)
        if start >= end or mine[start] is not theirs[start + lead]:
            return 0
        if mine[end - 1] is theirs[end - 1 + lead]:
            return end
        return bisect_left(range(end), True, start, key=lambda at: mine[at] is not theirs[at + lead])

    def _unshared(self, other: "Snapshot") -> Iterator[Ref]:
        for kind in {**self._by_kind, **other._by_kind}:
            mine, theirs = self._by_kind[kind], other._by_kind[kind]
            keys = list(compress(theirs, map(is_not, theirs.values(), map(mine.get, theirs))))
            if len(mine) + sum(key not in mine for key in keys) > len(theirs):
                keys += filterfalse(theirs.__contains__, mine)
            yield from zip(repeat(kind), keys)
