"""What is placed at one go, and its variants in node pools."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from scheduler_core.cache.member import PendingMember
from scheduler_core.model.node_pools import NO_POOL, QuotaCharge
from scheduler_core.nodes.capacity import Profile
from scheduler_core.nodes.layout import tied
from scheduler_core.nodes.placement import runs_of
from scheduler_core.queues.accounts import Ask

if TYPE_CHECKING:
    from scheduler_core.cache.gang import Gang

_pool, _charge = attrgetter("pool"), attrgetter("charge")


class Seat(NamedTuple):
    """A pod as it would be in one node pool."""

    pool: int
    profile: Profile
    charge: QuotaCharge


Seating = Sequence[Seat]  # One for each pod of a step.


class Step:
    """The pods that a gang still needs for its minimum, or one pod or subgroup above it.

    Where there are node pools, a step with no seats is *open*, and only its variants `in_pool` can be placed.
    """

    __slots__ = (
        "_ask",
        "_asked_at",
        "_seatings",
        "gang",
        "members",
        "origin",
        "pool",
        "profiles",
        "runs",
        "seats",
    )

    def __init__(
        self,
        gang: "Gang",
        members: Sequence[PendingMember],
        seats: Seating = (),
        pool: int = 0,
        origin: "Step | None" = None,
    ) -> None:
        self.gang, self.members, self.seats, self.pool, self.origin = gang, members, seats, pool, origin
        self.profiles = profiles = [seat.profile for seat in seats] if seats else [m.profile for m in members]
        self.runs = runs_of(profiles)
        if len(self.runs) > 1:
            order = [place for profile, _ in self.runs for place, own in enumerate(profiles) if own is profile]
            self.members, self.profiles = [members[place] for place in order], [profiles[place] for place in order]
            self.seats = seats and [seats[place] for place in order]
        if gang.ties:
            self.runs = tied(self.runs, gang.ties.layout(self.members, gang.members))
        self._asked_at = -1
        self._seatings: dict[int, Seating] | None = None

    @property
    def waits_since(self) -> int:
        """Since it was submitted, or last evicted. The pods of a job that has run may be much younger than it is."""
        gang, workload = self.gang, self.gang.workload
        has_run = gang.started or gang.complete or (workload.job and workload.job.retry_count)
        made = self.members[0].pod.created if has_run else None
        return max(workload.waits_since, made or 0)

    @property
    def exceeds_deserved(self) -> bool:
        """Whether its job alone is larger than its leaf's deserved share, so that it can never be entitled."""
        claims, deserved = self.gang.claims, self.gang.account.deserved
        return any(claims[resource] + more > deserved[resource] for resource, more in self.ask.growth)

    @property
    def pools(self) -> set[int]:
        return set(map(_pool, self.seats))

    @property
    def is_guest(self) -> bool:
        """Whether it asks for no accelerator, in a node pool that has some."""
        columns = self.gang.columns
        return self.pool in columns.hosts and not columns.has_accelerator(self.ask.charge)

    @property
    def is_at_home(self) -> bool:
        """A step may start in any pool, but pods are evicted, and room is reserved, only in the walk of one."""
        return not self.gang.options or (self.origin is not None and self.origin.home == self.pool)

    @property
    def seatings(self) -> dict[int, Seating]:
        """Of an open step: for each pool that could take it."""
        if self._seatings is None:
            self._seatings = self.gang.options.seatings(self) if self.gang.options else {}
        return self._seatings

    @property
    def home(self) -> int:
        return self.gang.home if self.gang.home in self.seatings else next(iter(self.seatings), NO_POOL)

    def in_pool(self, pool: int) -> "Step | None":
        if not self.gang.options:
            return self
        return Step(self.gang, self.members, seats, pool, self) if (seats := self.seatings.get(pool)) else None

    def other_pools(self, pool: int) -> "Iterator[Step]":
        return (Step(self.gang, self.members, seats, own, self) for own, seats in self.seatings.items() if own != pool)

    @property
    def ask(self) -> Ask:
        if self._asked_at != (gang := self.gang).version:
            self._ask, self._asked_at = gang.ask(self.members, list(map(_charge, self.seats))), gang.version
        return self._ask
