"""What services and the cycle need from a cluster, be it simulated or real."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from clusters.metering.recorder import Moment
from clusters.mirror import Change
from clusters.models import Cluster
from scheduler_core.model.objects import Object
from scheduler_core.model.plan import Eviction, Plan
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.sandbox import Action, Event
from scheduler_core.workloads.workload import Workload


class Editor(Protocol):
    """Makes one edit. Once a method returns, the mirror and the result rows show it; a refusal is a ValidationError."""

    @property
    def snapshot(self) -> Snapshot:
        """The objects to check the edit against, as they were before it."""

    def apply(self, objects: Sequence[Object]) -> None: ...

    def delete_queue(self, name: str) -> None: ...

    def workload(self, job: str) -> Workload | None:
        """The job as `command` would find it."""

    def command(self, job: str, action: Action) -> None: ...


@dataclass(slots=True)
class Step:
    """What one cycle did, for the caller to store in one transaction."""

    plan: Plan
    clock: float
    wake_at: int | None
    changes: list[Change] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    evictions: list[tuple[int, Eviction]] = field(default_factory=list)
    moments: list[Moment] = field(default_factory=list)
    binds: int = 0
    # Only on a real cluster, whose mirror does not show a step at once:
    snapshot: Snapshot | None = None  # The objects as the step left them; None if it found nothing new.
    foreseen: list[Eviction] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)


class Driver(Protocol):
    """Runs cycles on one snapshot."""

    def follow(self, cluster: Cluster, snapshot: Snapshot) -> None:
        """Goes on from here instead, once anything but its own steps has changed the mirror."""

    def step(self, until: float) -> Step: ...


class Backend(Protocol):
    def editing(self, cluster: Cluster, namespaces: Collection[str] = ()) -> AbstractContextManager[Editor]:
        """The editor sees the objects of these namespaces, and those that have none."""
