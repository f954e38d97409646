"""Finds the object on which a cycle fails or never ends, and hides it from the engine, so that other tenants go on."""

import math
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from django.conf import settings
from msgspec.structs import replace

from clusters.watchdog import Overrun, Watchdog
from scheduler_core.model.objects import Node, Object, Pod, PodPhase
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import Shape
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox.store import Family, family_of

MOST_SET_ASIDE = 20  # Beyond this, the fault is hardly the objects'.
OVERRUN_REMEMBERED_FOR = 15 * 60
_STAND_IN = "apportion/set-aside"  # The schedulerName of a stand-in. No real scheduler can have it.
# A trial that never ends costs its whole limit, so that is a small part of a cycle's, and grows with the objects.
_LEAST_TRIAL_SHARE, _OBJECTS_FOR_A_WHOLE_LIMIT = 1 / 30, 500_000


class Unit(NamedTuple):
    """What is set aside together: all the objects of a job, or one object of another kind."""

    kind: str
    key: str
    family: Family | None = None


@dataclass
class _Case:
    objects: dict[tuple[type[Object], str], Object]  # As they were when it was found.
    until: float  # Infinite for one that raises an error: that is tried again when it changes.
    has_stand_ins: bool = True

    def holds(self, objects: list[Object]) -> bool:
        """Whether these, the unit's objects now, stay set aside."""
        if self.until == math.inf:
            return self.objects == _by_reference(objects)
        # A running job changes all the time, and each new try could stop scheduling for a whole limit.
        uids = {item.uid for item in self.objects.values()}
        return time.time() < self.until and any(item.uid in uids for item in objects)


class Quarantine:
    """One worker's, for one cluster. A worker that starts again finds the culprits again."""

    def __init__(self) -> None:
        self._cases: dict[Unit, _Case] = {}
        self._overruns: list[float] = []

    @property
    def warnings(self) -> list[str]:
        warnings = [_say_case(unit, case) for unit, case in self._cases.items()]
        return warnings + ["Evictions and reservations are off meanwhile."] * self._is_restricted

    @property
    def has_recent_overrun(self) -> bool:
        return bool(self._recent_overruns)

    @property
    def version(self) -> object:
        """Changes whenever `without_culprits` or `restrict` may give something else for the same arguments."""
        cases = [(unit, case.has_stand_ins, time.time() < case.until) for unit, case in self._cases.items()]
        return cases, self._is_restricted

    def note_overrun(self) -> None:
        self._overruns = [*self._recent_overruns, time.time()]

    def restrict(self, policy: SchedulerSettings) -> SchedulerSettings:
        return replace(policy, evictions=False, reserve_after=None) if self._is_restricted else policy

    def without_culprits(self, snapshot: Snapshot) -> Snapshot:
        """A copy if anything is set aside, in which a stand-in holds the room of each bound pod that is hidden."""
        if not self._cases:
            return snapshot
        namespaces = {unit.key.rpartition("/")[0] for unit in self._cases}
        units = _by_unit(item for item in snapshot if item.namespace in namespaces)
        self._cases = {unit: case for unit, case in self._cases.items() if case.holds(units[unit])}
        sound = snapshot.copy() if self._cases else snapshot
        for unit, case in self._cases.items():
            for item in units[unit]:
                sound.discard(type(item), item.key)
                if not (isinstance(item, Pod) and item.node and not item.finished):
                    continue
                if case.has_stand_ins:
                    sound.put(_stand_in(item))
                elif node := sound[Node].get(item.node):
                    sound.put(replace(node, cordoned=True))
        return sound

    def find_culprit(self, snapshot: Snapshot, attempt: Callable[[Snapshot], object], *, endless: bool = False) -> bool:
        """Sets aside the first unit that makes `attempt` fail when it is added to those before it, if there is one.

        `endless` says that the failure is an overrun.
        """
        sound = self.without_culprits(snapshot)
        suspects = list(_by_unit(sorted(sound, key=lambda item: (bool(item.namespace), item.created or 0))).items())

        def fails(count: int) -> bool:
            objects = [item for _, unit in suspects[:count] for item in unit]
            share = min(1, _LEAST_TRIAL_SHARE + len(objects) / _OBJECTS_FOR_A_WHOLE_LIMIT) if endless else 1
            try:
                Watchdog(settings.CYCLE_LIMIT * share).run(lambda: attempt(Snapshot(objects)))
            except (Exception, Overrun):
                return True
            return False

        if len(self._cases) >= MOST_SET_ASIDE:
            return False
        count = bisect_left(range(len(suspects) + 1), True, key=fails)
        if not 0 < count <= len(suspects):
            return False
        unit, objects = suspects[count - 1]
        originals = [snapshot[type(item)][item.key] for item in objects]
        if is_stand_in(objects[0]):
            # The fault is in the room that it holds, so only a cordon can keep its node from being overfilled.
            self._cases[_unit_of(originals[0])].has_stand_ins = False
        else:
            until = time.time() + OVERRUN_REMEMBERED_FOR if endless else math.inf
            self._cases[unit] = _Case(_by_reference(originals), until)
        return True

    @property
    def _recent_overruns(self) -> list[float]:
        return [at for at in self._overruns if time.time() < at + OVERRUN_REMEMBERED_FOR]

    @property
    def _is_restricted(self) -> bool:
        """A second overrun shows that no one job is the cause. A hidden budget, queue or class may protect pods."""
        return len(self._recent_overruns) > 1 or any(unit.family is None for unit in self._cases)


def is_stand_in(item: Object) -> bool:
    return isinstance(item, Pod) and item.scheduler_name == _STAND_IN


def _unit_of(item: Object) -> Unit:
    family = family_of(item)
    return Unit("Job", family.key, family) if family else Unit(type(item).__name__, item.key)


def _by_unit(objects: Iterable[Object]) -> defaultdict[Unit, list[Object]]:
    units = defaultdict(list)
    for item in objects:
        units[_unit_of(item)].append(item)
    return units


def _by_reference(objects: Iterable[Object]) -> dict[tuple[type[Object], str], Object]:
    return {(type(item), item.key): item for item in objects}


def _stand_in(pod: Pod) -> Pod:
    """Another scheduler's running pod, which the engine never evicts."""
    return Pod(
        name=pod.name,
        namespace=pod.namespace,
        uid=pod.uid or _STAND_IN,
        labels=pod.labels,
        shape=Shape(requests=pod.shape.requests, host_ports=pod.shape.host_ports),
        scheduler_name=_STAND_IN,
        node=pod.node,
        phase=PodPhase.RUNNING,
        ready=True,
        bound_at=pod.bound_at,
    )


def _say_case(unit: Unit, case: _Case) -> str:
    if case.until == math.inf:
        return f"{unit.kind} {unit.key} is set aside, because a cycle fails on it. The worker's log says how."
    until = time.strftime("%H:%M", time.gmtime(case.until))
    return f"{unit.kind} {unit.key} is set aside until {until} UTC, because a cycle does not end with it."
