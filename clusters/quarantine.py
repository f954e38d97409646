"""Finds the object that makes a cycle fail, so that every other tenant can go on without it."""

from bisect import bisect_left
from collections.abc import Callable

from scheduler_core.model.objects import Object
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox.store import family_of

MOST_SET_ASIDE = 20  # Beyond this, the fault is hardly the objects'.


class Quarantine:
    """An object stays set aside until it changes, or the worker starts again."""

    def __init__(self) -> None:
        self._cases: list[tuple[list[Object], str]] = []

    @property
    def warnings(self) -> list[str]:
        return [warning for _, warning in self._cases]

    def without_culprits(self, snapshot: Snapshot) -> Snapshot:
        """A copy only if anything is set aside."""
        self._cases = [
            (objects, warning)
            for objects, warning in self._cases
            if all(snapshot[type(item)].get(item.key) == item for item in objects)
        ]
        sound = snapshot.copy() if self._cases else snapshot
        for objects, _ in self._cases:
            for item in objects:
                sound.discard(type(item), item.key)
        return sound

    def find_culprit(self, snapshot: Snapshot, attempt: Callable[[Snapshot], object]) -> bool:
        """Sets aside the first job, or other object, that makes `attempt` fail when added to those before it."""
        units: dict[object, list[Object]] = {}
        for item in sorted(self.without_culprits(snapshot), key=lambda item: (bool(item.namespace), item.created or 0)):
            units.setdefault(family_of(item) or (type(item), item.key), []).append(item)
        suspects = list(units.values())

        def fails(count: int) -> bool:
            try:
                attempt(Snapshot(item for unit in suspects[:count] for item in unit))
            except Exception:
                return True
            return False

        count = bisect_left(range(len(suspects) + 1), True, key=fails)
        if not 0 < count <= len(suspects) or len(self._cases) >= MOST_SET_ASIDE:
            return False
        culprit = suspects[count - 1]
        family = family_of(culprit[0])
        name = f"Job {family.key}" if family else f"{type(culprit[0]).__name__} {culprit[0].key}"
        self._cases.append((culprit, f"{name} is set aside, because a cycle fails on it. The worker's log says how."))
        return True
