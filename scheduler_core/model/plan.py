"""The engine's output. Jobs and pods are named `namespace/name`."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from scheduler_core.model.amounts import Amounts
from scheduler_core.model.objects import JobMemo, Queue, QueueMemo

Cause = Literal["preempted", "reclaimed", "moved", "pods_not_ready"]


class Decider(StrEnum):
    """What settled a queue's deserved share of one resource."""

    POOL = "pool"  # The root, when the queues want all that there is.
    WEIGHT = "weight"
    DEMAND = "demand"
    CAPABILITY = "capability"
    GUARANTEE = "guarantee"
    FLOOR = "floor"
    PAUSED = "paused"
    SHORTFALL = "shortfall"  # The siblings' floors exceed what the parent has, and were scaled down.


class QueueFigures(Struct, frozen=True, gc=False):
    """Amounts cover the queue's whole subtree, and leave out zeros."""

    spec: Queue  # As configured; made up for the root, `default` and implied queues where no object exists.
    parent: str | None
    leaf: bool
    weight: int  # 0 while it is paused.
    state: str  # Its own, or Closed under an ancestor that is not Open.
    paused: bool  # By its own weight or an ancestor's.
    demand: Amounts
    entitlement: Amounts
    deserved: Amounts
    guaranteed: Amounts  # The guarantee in force: children's included, and never above deserved.
    allocated: Amounts
    reserved: Amounts
    available: Amounts
    share: float | None
    decided_by: dict[str, Decider]

    @property
    def name(self) -> str:
        return self.spec.name


class InvalidQueue(NamedTuple):
    spec: Queue
    cause: str


class Binding(NamedTuple):
    pod: str
    node: str


class Eviction(NamedTuple):
    pod: str
    node: str
    job: str
    queue: str
    reason: Cause
    for_job: str | None
    run_time_lost: int  # Since its last checkpoint.
    requests: tuple[tuple[str, int], ...] = ()  # The pod's.
    age: int | None = None  # How long it was on its node. None in those that release 0.1 stored.


class Deferral(NamedTuple):
    """A reclaim that is not worth its price yet, nor due."""

    job: str
    at: int  # When it will evict, or with no victims, when it is expected to start.
    victims: tuple[str, ...]  # Keys of jobs.


class Reason(Protocol):
    @property
    def code(self) -> str: ...

    @property
    def blocked(self) -> bool: ...

    @property
    def message(self) -> str: ...


class Waiting(NamedTuple):
    job: str
    queue: str
    reason: Reason
    position: int | None  # From 1, among its queue's waiting jobs; None while it is blocked.


@dataclass(slots=True)
class Plan:
    pool: Amounts
    invalid_queues: list[InvalidQueue]
    queues: list[QueueFigures] = field(default_factory=list)  # Once the plan is done; depth first, siblings by name.
    queues_before: list[QueueFigures] = field(default_factory=list)
    admitted: list[str] = field(default_factory=list)  # Keys of the PodGroups that become Inqueue.
    bindings: list[Binding] = field(default_factory=list)
    evictions: list[Eviction] = field(default_factory=list)
    nominations: list[Binding] = field(default_factory=list)  # All that stand. Any other pod's has lapsed.
    pending: list[Waiting] = field(default_factory=list)
    memos: list[JobMemo] = field(default_factory=list)  # All that stand. They replace the snapshot's.
    deferred: list[Deferral] = field(default_factory=list)
    queue_memos: dict[str, QueueMemo | None] = field(default_factory=dict)  # Only those that change. None deletes.
    past_use: dict[str, Amounts] = field(default_factory=dict)  # By queue, for its whole subtree.
    turns: list[str] = field(default_factory=list)  # The leaves that have jobs waiting, the next to be served first.
    wake_at: int | None = None  # When time alone could next change the plan.
    warnings: list[str] = field(default_factory=list)
