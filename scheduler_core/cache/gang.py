"""A job while a plan is made: where its pods stand, what it claims, and which step it takes next."""

from collections.abc import Iterable, Sequence
from itertools import groupby, repeat
from operator import add, attrgetter, contains, sub
from typing import TypeVar

from msgspec import Struct

from scheduler_core.model.objects import SPARK_ROLE, Pod
from scheduler_core.model.plan import Reason
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, WAITING, Stance
from scheduler_core.nodes.capacity import Profile, Request
from scheduler_core.nodes.placement import runs_of
from scheduler_core.nodes.pod_rules import Tally
from scheduler_core.queues.accounts import Account, Ask, Entry
from scheduler_core.workloads.minimum import GangMinimum
from scheduler_core.workloads.workload import Workload

NO_NODE = -1
_SHAPES_TRIED = 8
_request, _labels, _task = attrgetter("request"), attrgetter("pod.labels"), attrgetter("pod.task")


class Member(Struct, eq=False, gc=False):
    pod: Pod
    request: Request
    stance: Stance
    node: int = NO_NODE  # Also for a pod whose node has left the cluster.
    tallies: tuple[Tally, ...] = ()
    lost: bool = False  # Its node is gone or not ready, so it is no part of its gang's minimum.
    pinned: bool = False  # Its nomination is never cancelled: pods were evicted for it.
    cancelled: bool = False  # It lost a place in this plan, and may now evict nobody.


class Candidate(Member, kw_only=True):
    """A pod that has no node in the snapshot."""

    profile: Profile


M = TypeVar("M", bound=Member)


class Step:
    """The pods that a gang still needs for its minimum, or one pod above it."""

    __slots__ = ("_ask", "_asked_at", "gang", "members", "runs")

    def __init__(self, gang: "Gang", members: Sequence[Candidate]) -> None:
        self.gang, self.members, self.runs = gang, members, runs_of([member.profile for member in members])
        if len(self.runs) > 1:
            self.members = [member for profile, _ in self.runs for member in members if member.profile is profile]
        self._asked_at = -1

    @property
    def ask(self) -> Ask:
        if self._asked_at != self.gang.version:
            self._ask, self._asked_at = self.gang.ask(self.members), self.gang.version
        return self._ask


class Gang:
    account: Account  # Its leaf's. A gang whose queue is missing or invalid has none, and is always blocked.

    # Most gangs only run, and never differ from these.
    candidates: Sequence[Candidate] = ()  # Best first.
    placeable: Sequence[Candidate] = ()  # Those that some node could take.
    class_names: set[str]  # The priority classes that it names.
    blocked: Reason | None = None
    may_evict = was_nominated = False
    ousted = False  # This plan evicts it whole, so it takes no further step.
    _drivers: Sequence[Member] = ()
    _steps_at = -1

    def __init__(self, workload: Workload, resources: Sequence[str]) -> None:
        self.workload, self.key, self.priority = workload, workload.key, workload.priority
        self.minimum, self.run_time = GangMinimum(workload), workload.run_time
        zeros = self.min_resources = self.claims = self.demand = [0] * len(resources)
        if least := workload.min_resources:
            self.min_resources = [least.get(name, 0) for name in resources]

        self.members: list[Member] = []
        self.counts = [0, 0, 0, 0]  # By stance, as are the totals of their requests.
        self.totals = (zeros.copy(), zeros.copy(), zeros.copy(), zeros.copy())
        self.started = self.complete = False
        self.version = 0
        self._zeros = zeros
        self.posted: Entry = []  # What its leaf counts of it.

    def enrol(self, alike: Sequence[Member]) -> None:
        """Takes pods with the same request, stance, task and `lost`. Call `sum_up` after the last."""
        self.members += alike
        self.count(alike[0], len(alike))
        if not any(self.min_resources) and any(map(contains, map(_labels, alike), repeat(SPARK_ROLE))):
            self._drivers = [*self._drivers, *(member for member in alike if member.pod.is_spark_driver)]

    def count(self, member: Member, pods: int) -> None:
        """Counts that many pods like this one, or takes them off if it is negative."""
        stance = member.stance
        self.counts[stance] += pods
        totals = self.totals[stance]
        for resource, amount in member.request:
            totals[resource] += pods * amount
        if (stance is BOUND or stance is NOMINATED) and not member.lost:
            self.minimum.add(member.pod.task, pods, nominated=stance is NOMINATED)

    def sum_up(self) -> None:
        """Call it once its pods have been counted anew."""
        self.version += 1
        counts, totals = self.counts, self.totals
        self.started = bool(counts[BOUND] or counts[NOMINATED])
        self.complete = not self.minimum.missing()
        placed = list(map(add, totals[BOUND], totals[NOMINATED])) if counts[NOMINATED] else totals[BOUND].copy()
        reserves = self.started and self.min_resources is not self._zeros
        self.claims = list(map(max, placed, self.min_resources)) if reserves else placed

    def ask(self, members: Sequence[Member]) -> Ask:
        request = members[0].request if len(members) == 1 else _sparse(self._sum(members))
        driver = _sparse(self._sum(member for member in self._drivers if member in members)) if self._drivers else ()
        if not any(self.min_resources):
            return Ask(request, request, driver, not self.started, request)
        more, placed = dict(request), map(add, self.totals[BOUND], self.totals[NOMINATED])
        claim = [
            max(amount + more.get(resource, 0), self.min_resources[resource]) - self.claims[resource]
            for resource, amount in enumerate(placed)
        ]
        touches = tuple([(resource, amount) for resource, amount in enumerate(claim) if amount or resource in more])
        return Ask(request, _sparse(claim), driver, not self.started, touches)

    def entry(self) -> Entry:
        """As its pods stand now."""
        drivers = [member for member in self._drivers if member.stance in (BOUND, NOMINATED)] if self._drivers else ()
        driven, totals = self._sum(drivers) if drivers else self._zeros, self.totals
        return [*self.demand, *self.claims, *totals[BOUND], *totals[LEAVING], *driven, self.started, len(drivers)]

    def post(self) -> None:
        """Brings the accounts above it up to date with where its pods stand."""
        before, self.posted = self.posted, self.entry()
        self.account.post(list(map(sub, self.posted, before)))

    def is_surplus(self, member: Member) -> bool:
        """Whether it keeps its minimum without this pod."""
        if member.lost:
            spare = not self.minimum.missing(nominated=False)
        else:
            spare = self.minimum.is_surplus(member.pod.task, nominated=member.stance is not BOUND)
        return spare and not member.pod.is_spark_driver

    def minimum_among(self, members: Sequence[M], *, nominated: bool = True) -> list[M]:
        return self.minimum.choose(members, _task, nominated=nominated)

    def steps(self) -> list[Step]:
        """What it could try next: ways to fill its minimum, or else one surplus pod of each shape."""
        if self._steps_at != self.version:
            waiting = [member for member in self.placeable if member.stance is WAITING]
            if self.complete:
                firsts = {member.profile: member for member in reversed(waiting)}
                self._steps = [Step(self, [member]) for member in waiting if firsts[member.profile] is member]
            else:
                self._steps = self._minimums(waiting)
            self._steps_at = self.version
        return [] if self.ousted else self._steps

    def forget_steps(self) -> None:
        """They refer back to it, which would leave it to the garbage collector."""
        self._steps, self._steps_at = [], -1

    def _minimums(self, members: Sequence[Candidate]) -> list[Step]:
        """With its best pods and, where it has a choice, with those of each shape first."""
        best = self.minimum_among(members)
        if len(best) < self.minimum.missing():
            return []
        steps = [Step(self, best)]
        if len(members) > len(best) and len(profiles := dict.fromkeys(m.profile for m in members)) > 1:
            for profile in list(profiles)[:_SHAPES_TRIED]:
                order = sorted(members, key=lambda m: (not m.pod.is_spark_driver, m.profile is not profile))
                other = Step(self, self.minimum_among(order))
                if all(dict(other.runs) != dict(step.runs) for step in steps):
                    steps.append(other)
        return steps

    @property
    def order(self) -> tuple[int, int, int, str]:
        """Its place in its leaf."""
        urgency = 2 if self.complete else 0 if self.started else 1
        return -self.priority, urgency, self.workload.created, self.key

    def _sum(self, members: Iterable[Member]) -> list[int]:
        total = [0] * len(self.min_resources)
        for request, alike in groupby(map(_request, members)):
            pods = len(list(alike))
            for resource, amount in request:
                total[resource] += pods * amount
        return total


def pod_order(pod: Pod, priority: int) -> tuple[bool, int, int, int, str]:
    """Which of a job's pods start first and go last. Its controller numbers them, and rank 0 leads the others."""
    suffix = pod.name.rpartition("-")[2]
    return not pod.is_spark_driver, -priority, pod.created or 0, int(suffix) if suffix.isdecimal() else 0, pod.name


def _sparse(amounts: Sequence[int]) -> Request:
    return tuple([(resource, amount) for resource, amount in enumerate(amounts) if amount])
