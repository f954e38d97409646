"""A job in the engine's terms: where its pods stand, what it claims of its queue, and which step it takes next."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, repeat
from operator import add, attrgetter, contains, sub
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from scheduler_core.cache.member import Member, PendingMember
from scheduler_core.cache.stakes import Holding, stakes_of
from scheduler_core.cache.step import Step
from scheduler_core.cache.ties import JobTies
from scheduler_core.model.leaders import SPARK_ROLE
from scheduler_core.model.node_pools import Columns, QuotaCharge
from scheduler_core.model.objects import Pod
from scheduler_core.model.plan import Reason
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, WAITING, PodState
from scheduler_core.queues.accounts import NO_CHARGE, Account, Ask, Entry, charge_of
from scheduler_core.queues.tenancy import OPEN_TO_ALL, Tenancy
from scheduler_core.workloads.fallout import is_an_outage
from scheduler_core.workloads.minimum import GangMinimum
from scheduler_core.workloads.run_limits import RunLimit, run_limit
from scheduler_core.workloads.workload import FREE_RUN_TIME, Workload

if TYPE_CHECKING:
    from scheduler_core.cache.pool_options import PoolOptions

_SHAPES_TRIED = 8
_charge, _labels, _pod = attrgetter("charge"), attrgetter("pod.labels"), attrgetter("pod")
_cooldown, by_key, by_order = attrgetter("pod.cooldown"), attrgetter("key"), attrgetter("order")


M = TypeVar("M", bound=Member)


class Likeness:
    """One object for all that are alike. Every walk compares each waiting job's, which is quick only by identity."""


_LIKENESSES: WeakValueDictionary[Hashable, Likeness] = WeakValueDictionary()


# With this many attributes and no slots, Python would reach each several times as slowly.
@dataclass(slots=True, eq=False, repr=False)
class Gang:
    workload: Workload
    columns: Columns
    key: str = field(init=False)
    priority: int = field(init=False)
    minimum: GangMinimum = field(init=False)
    run_time: int | None = field(init=False)
    account: Account = field(init=False)  # Its leaf's. With a missing or invalid queue it has none, and is blocked.
    class_names: set[str] = field(init=False)  # The priority classes that it names.
    members: list[Member] = field(init=False)
    counts: list[int] = field(init=False)  # By PodState, as are the totals of their charges. Waiting pods have none.
    totals: tuple[list[int], ...] = field(init=False)
    min_resources: list[int] = field(init=False)
    claims: list[int] = field(init=False)
    demand: list[int] = field(init=False)
    posted: Entry = field(init=False)  # What its leaf's account has been told of it.
    order: tuple[float, bool, int, int, int, str] = field(init=False)  # Its place in its leaf. See `take_place`.

    version: int = 0  # Rises whenever a pod moves, which outdates its steps.
    started: bool = False
    complete: bool = False
    pending: Sequence[PendingMember] = ()  # In the order in which they should start.
    placeable: Sequence[PendingMember] = ()  # Those of them that some node could take.
    blocked: Reason | None = None
    ties: JobTies | None = None  # For a waiting job that has topology rules.
    tenancy: Tenancy = OPEN_TO_ALL
    max_run_time: int | None = None  # Only where it would really be stopped.
    run_limit: RunLimit | None = None
    turn: float = 0.0  # Under `order: users`, for a waiting job: the lower, the sooner. Each cycle sets it.
    may_evict: bool = False
    was_nominated: bool = False
    overdue: bool = False  # Its sla-waiting-time has passed, and it lacks its minimum.
    evicted_whole: bool = False  # By this plan, so it takes no further step.

    # These are for a waiting job where there are node pools.
    options: "PoolOptions | None" = None
    pools: Sequence[int] = (0,)  # Those that could take any of its pods.
    takers: Sequence[int] = ()  # Those that could take its next step.
    homes: Sequence[int] = ()  # Those of them that it may count in.
    home: int = 0
    claims_by_home: dict[int, QuotaCharge] = field(init=False)

    _zeros: list[int] = field(init=False)
    _drivers: Sequence[Member] = ()  # Spark drivers, if its group has no minResources.
    _lost: int = 0  # Its placed pods that are on lost nodes.
    # Each of these is worked out when it is first asked for, some again for each version.
    likeness: tuple[Likeness | None, float] | None = None
    _user: str | None = None
    _saves_often: bool | None = None
    _holding: Holding | None = None
    _steps: list[Step] | None = None
    _at_home: list[Step] | None = None

    def __post_init__(self) -> None:
        workload, resources = self.workload, self.columns.names
        self.key, self.priority = workload.key, workload.priority
        self.minimum, self.run_time = GangMinimum(workload), workload.run_time
        zeros = self._zeros = self.min_resources = self.claims = self.demand = [0] * len(resources)
        if least := workload.min_resources:
            self.min_resources = [least.get(name, 0) for name in resources]
        self.members, self.counts, self.posted = [], [0, 0, 0, 0], []
        self.totals = (zeros, zeros.copy(), zeros.copy(), zeros.copy())

    def join(self, account: Account, *, evictions: bool) -> None:
        self.account, tenancy = account, account.branch.tenancy
        if tenancy is not OPEN_TO_ALL:
            self.tenancy, self.priority = tenancy, tenancy.priority(self.workload.priority)
            self.max_run_time = tenancy.max_run_time if evictions else None
            self.run_limit = run_limit(self.workload, self.max_run_time) if self.max_run_time else None

    @property
    def user(self) -> str:
        if self._user is None:
            self._user = self.workload.user
        return self._user

    @property
    def rank(self) -> tuple[str, int]:
        """Its priority, and among whom that counts: its user's jobs where users take turns, and else all the leaf's."""
        return self.user if self.tenancy.order else "", self.priority

    def take_place(self) -> None:
        """Works out `order`. Call it after setting `turn` or `overdue`."""
        urgency, in_time = 2 if self.complete else 0 if self.started else 1, self.complete or not self.overdue
        self.order = self.turn, in_time, -self.priority, urgency, self.workload.created, self.key

    @property
    def lasting_order(self) -> tuple[bool, int, int, int, str]:
        """The same but for users' turns, which change as time passes."""
        return self.order[1:]

    @property
    def placed(self) -> list[Member]:
        return [member for member in self.members if member.state is BOUND or member.state is NOMINATED]

    @property
    def has_surplus(self) -> bool:
        """Whether it has more pods than its minimum, with those on lost nodes."""
        return self.minimum.filled() + self._lost > self.minimum.size

    @property
    def holding(self) -> Holding:
        if self._holding is None:
            placed, has_cooldown = self.placed, any(map(_cooldown, self.members))
            self._holding = Holding(placed, stakes_of(placed, self.workload), has_cooldown)
        return self._holding

    @property
    def holds_out_until(self) -> int | None:
        """When it will stop waiting for a domain that it only wishes for."""
        return self.ties.holdout.until if self.ties and self.ties.holdout and not self.started else None

    @property
    def saves_often(self) -> bool:
        """So often that evicting it loses nothing."""
        if self._saves_often is None:
            intervals = (self.workload.checkpoint_every(member.pod) for member in self.members)
            self._saves_often = all(every is not None and every <= FREE_RUN_TIME for every in intervals)
        return self._saves_often

    def pending_in(self, state: PodState) -> list[PendingMember]:
        return [member for member in self.pending if member.state is state]

    def add(self, alike: Sequence[Member]) -> None:
        """Takes pods with the same request, state, task and `lost`. Call `sum_up` after the last."""
        self.members += alike
        self.count(alike, 1)
        if not any(self.min_resources) and any(map(contains, map(_labels, alike), repeat(SPARK_ROLE))):
            self._drivers = [*self._drivers, *(member for member in alike if member.pod.is_spark_driver)]

    def count(self, alike: Sequence[Member], sign: int) -> None:
        """Counts pods such as `add` takes, or takes them off if `sign` is negative."""
        member, pods, minimum = alike[0], sign * len(alike), self.minimum
        self.counts[state := member.state] += pods
        if state is WAITING:
            return
        totals = self.totals[state]
        for charge, times in _tally(map(_charge, alike)) if self.columns.pools else ((member.charge, len(alike)),):
            for resource, amount in charge:
                totals[resource] += sign * times * amount
        if state is not LEAVING and member.lost:
            self._lost += pods
        elif state is not LEAVING:
            for one, times in zip(alike, repeat(sign)) if minimum.tells_pods_apart else ((member, pods),):
                minimum.add(one.pod, times, nominated=state is NOMINATED)

    def sum_up(self) -> None:
        """Derives the gang's own figures, once its pods have been counted."""
        self.version += 1
        self._holding = self._steps = self._at_home = self.likeness = None
        counts, totals = self.counts, self.totals
        self.started, self.complete = bool(counts[BOUND] or counts[NOMINATED]), not self.minimum.missing()
        placed = list(map(add, totals[BOUND], totals[NOMINATED])) if counts[NOMINATED] else totals[BOUND].copy()
        reserves = self.started and self.min_resources is not self._zeros
        self.claims = self.claims_with(placed) if reserves else placed
        self.take_place()

    def claims_with(self, placed: list[int]) -> list[int]:
        """What it claims once it has started, if its pods request this much.

        What minResources keeps for pods to come counts in a pool that could hold it, once the job uses that resource
        there. Until then nobody knows where those pods will go, so it counts only in the sum.
        """
        claims, columns = list(map(max, placed, self.min_resources)), self.columns
        for row, total in enumerate(columns.sums if columns.pools else ()):
            if spare := claims[total] - placed[total]:
                for column in [column for column in self._roomy(row) if placed[column]][:1]:
                    claims[column] += spare
        return claims

    def demand_after(self, charges: Iterable[QuotaCharge]) -> list[int]:
        """What it would claim, were pods with these charges placed. Only pools are divided, so all of it has one."""
        placed, columns = self._placed_with(charges), self.columns
        demand = self.claims_with(placed)
        for row in range(columns.width) if columns.pools and any(self.min_resources) else ():
            spare = self._in_no_pool(demand, row) - self._in_no_pool(placed, row)
            if spare and (roomy := self._roomy(row)):
                demand[min(roomy, key=lambda column: self.is_paused_in(column // columns.width))] += spare
        return demand

    def standing_demand(self) -> list[int]:
        """With none of its waiting pods."""
        return self.demand_after(()) if self.columns.pools and self.started and any(self.min_resources) else self.claims

    def _placed_with(self, charges: Iterable[QuotaCharge]) -> list[int]:
        return list(map(add, map(add, self.totals[BOUND], self.totals[NOMINATED]), self._sum(charges)))

    def _in_no_pool(self, amounts: Sequence[int], row: int) -> int:
        return amounts[self.columns.sums[row]] - sum(map(amounts.__getitem__, self.columns.of_resource(row)))

    def _roomy(self, row: int) -> list[int]:
        """A resource's columns in the pools that could hold all that minResources names of it, cheapest first."""
        columns, least = self.columns, self.min_resources[self.columns.sums[row]]
        return [
            column
            for column in columns.of_resource(row)
            if columns.sizes[column] >= least and all(queue.capability[column] >= least for queue in self.account.path)
        ]

    def ask(self, members: Sequence[Member], charges: Sequence[QuotaCharge] = ()) -> Ask:
        """What placing these of its pods would add to its leaf: at these charges, or else their own."""
        charges = charges or list(map(_charge, members))
        charge = charges[0] if len(charges) == 1 else charge_of(self._sum(charges))
        driver, claim, touches, columns = NO_CHARGE, charge, tuple(charge), self.columns
        unplaced: Sequence[int] = ()
        if self._drivers:
            driver = charge_of(self._sum(own for m, own in zip(members, charges, strict=True) if m in self._drivers))
        if self.min_resources is not self._zeros and any(self.min_resources):
            # A pod in one pool can lower what minResources keeps in another.
            after = self.claims_with(self._placed_with([charge]))
            more, rise = dict(charge), [max(amount, 0) for amount in map(sub, after, self.claims)]
            claim, touches = charge_of(rise), tuple([item for item in enumerate(rise) if item[1] or item[0] in more])
            if columns.pools:
                unplaced = [total for row, total in enumerate(columns.sums) if self._in_no_pool(rise, row) > 0]
        if columns.pools:
            leading, width = columns.leading_pools(charge), columns.width
            touches = tuple([item for item in touches if item[0] // width in leading or item[0] in unplaced])
        return Ask(charge, claim, driver, not self.started, touches)

    @property
    def accelerator_pools(self) -> frozenset[int]:
        """Those in which it has accelerators placed. Its other accelerator pods must join them."""
        if not self.started:
            return frozenset()
        bound, nominated, columns = self.totals[BOUND], self.totals[NOMINATED], self.columns
        held = (column for column in columns.accelerators if bound[column] or nominated[column])
        return frozenset([column // columns.width for column in held if column in columns.shared])

    def is_paused_in(self, pool: int) -> bool:
        """With weight 0 in a node pool, only the jobs that are there already go on there."""
        bound, nominated = self.totals[BOUND], self.totals[NOMINATED]
        return pool in self.account.paused_pools and not any(
            bound[c] or nominated[c] for c in self.columns.of_pool(pool)
        )

    def step_on(self, members: Sequence[PendingMember], nodes: Sequence[int]) -> Step:
        """For pods that have their nodes, and so their pools."""
        if not (options := self.options):
            return Step(self, members)
        seats = [options.seat(m.profile, options.pool_at(node)) for m, node in zip(members, nodes, strict=True)]
        return Step(self, members, seats, max(seat.pool for seat in seats))

    def post(self) -> Entry:
        """Gives how its leaf's account must change, to agree with where its pods stand now."""
        drivers = [member for member in self._drivers if member.state in (BOUND, NOMINATED)] if self._drivers else ()
        driven, totals, before = self.requests_of(drivers) if drivers else self._zeros, self.totals, self.posted
        self.posted = [
            *self.demand,
            *self.claims,
            *totals[BOUND],
            *totals[LEAVING],
            *driven,
            self.started,
            len(drivers),
        ]
        return list(map(sub, self.posted, before)) if before else self.posted

    def is_surplus(self, members: Sequence[Member]) -> bool:
        """Whether it keeps its minimum without these pods."""
        counted = [(member.pod, member.state is not BOUND) for member in members if not member.lost]
        spare = self.minimum.is_surplus(counted) if counted else not self.minimum.missing(nominated=False)
        return spare and self.minimum.leaders.isdisjoint(member.pod.name for member in members)

    def units(self, members: Sequence[M], *, nominated: bool = True) -> list[list[M]]:
        """These pods as they start once it has its minimum: one at a time, but a subgroup's together."""
        if self.minimum.subgroups:
            return self.minimum.units(members, _pod, nominated=nominated)
        return [[member] for member in members]

    @property
    def leaving(self) -> Iterator[Pod]:
        return (member.pod for member in self.members if member.state is LEAVING) if self.counts[LEAVING] else iter(())

    def is_outage(self, members: Collection[Member]) -> bool:
        """Whether taking these would leave a Deployment with no ready replica."""
        if not next(iter(members)).pod.ownership:
            return False
        staying = (member.pod for member in self.members if member.state is BOUND and member not in members)
        return is_an_outage([member.pod for member in members], staying)

    def minimum_among(self, members: Sequence[M], *, nominated: bool = True) -> list[M]:
        return self.minimum.choose(members, _pod, nominated=nominated)

    def steps(self) -> list[Step]:
        """Its open steps, each in its home pool."""
        if not self.options or self.evicted_whole:
            return self.open_steps()
        if self._at_home is None:
            self._at_home = [own for step in self.open_steps() if (own := step.in_pool(step.home))]
        return self._at_home

    def open_steps(self) -> list[Step]:
        """What it could try next: ways to fill its minimum, or else one surplus pod of each shape."""
        if self._steps is None:
            waiting = [member for member in self.placeable if member.state is WAITING]
            if self.complete and self.minimum.subgroups:
                units: dict[Hashable, list[PendingMember]] = {}
                for unit in self.units(waiting):
                    units.setdefault(tuple(member.profile for member in unit), unit)
                self._steps = [Step(self, unit) for unit in units.values()]
            elif self.complete:
                firsts = {member.profile: member for member in reversed(waiting)}
                self._steps = [Step(self, [member]) for member in waiting if firsts[member.profile] is member]
            else:
                self._steps = self._minimums(waiting)
        return [] if self.evicted_whole else self._steps

    def find_likeness(self) -> tuple[Likeness | None, float]:
        """What new jobs share if they differ only in age and run time, or else None; and its run time."""
        like, end = None, None
        if len(steps := self.steps()) == 1 and not (self.started or self.workload.memo):
            end, retries = self.last_end(steps[0].members, 0), self.workload.job and self.workload.job.retry_count
            if not (self.saves_often or retries or self.overdue):
                like = _LIKENESSES.setdefault((self.priority, self.may_evict, steps[0].ask, steps[0].runs), Likeness())
        self.likeness = like, math.inf if end is None else end
        return self.likeness

    def forget_steps(self) -> None:
        """Steps refer back to their gang, so without this only the garbage collector could free it."""
        self._steps = self._at_home = self.likeness = None

    def forget_home(self) -> None:
        self._at_home = self.likeness = None

    def end_of(self, member: Member, now: int) -> int | None:
        """When a pod is expected to end, which may be in the past. One with no node yet is taken to start `now`."""
        if member.lost:
            return None
        end = self._own_end(member, now)
        if self.max_run_time is None:
            return end
        stop = self.run_limit.stop_at if self.run_limit else now + self.max_run_time
        return stop if end is None else min(end, stop)

    def _own_end(self, member: Member, now: int) -> int | None:
        pod = member.pod
        if (run_time := self.run_time if pod.run_time is None else pod.run_time) is not None:
            return (now if pod.bound_at is None or not pod.node else pod.bound_at) + run_time
        # A Spark executor ends with its driver.
        owner = (
            next((other for other in self.members if other.pod.name == pod.owner_pod), None) if pod.owner_pod else None
        )
        return self.end_of(owner, now) if owner and not owner.pod.owner_pod else None

    def last_end(self, members: Sequence[Member], now: int) -> int | None:
        """None unless all their ends are known."""
        ends = [end for member in members if (end := self.end_of(member, now)) is not None]
        return max(ends, default=None) if len(ends) == len(members) else None

    def _minimums(self, members: Sequence[PendingMember]) -> list[Step]:
        """With its first pods and, where it has a choice, with the pods of each shape first."""
        best = self.minimum_among(members)
        if len(best) < self.minimum.missing():
            return []
        steps = [Step(self, best)]
        if len(members) > len(best) and len(profiles := dict.fromkeys(m.profile for m in members)) > 1:
            for profile in list(profiles)[:_SHAPES_TRIED]:
                order = sorted(members, key=lambda m: m.profile is not profile)
                other = Step(self, self.minimum_among(order))
                if all(dict(other.runs) != dict(step.runs) for step in steps):
                    steps.append(other)
        return steps

    def requests_of(self, members: Iterable[Member]) -> list[int]:
        return self._sum(map(_charge, members))

    def _sum(self, charges: Iterable[QuotaCharge]) -> list[int]:
        total = [0] * len(self.min_resources)
        for charge, pods in _tally(charges):
            for resource, amount in charge:
                total[resource] += pods * amount
        return total


def _tally(charges: Iterable[QuotaCharge]) -> list[tuple[QuotaCharge, int]]:
    """Equal charges are mostly one object, and to hash each would take longer than to add it."""
    return [(charge, len(list(same))) for charge, same in groupby(sorted(charges, key=id))]
