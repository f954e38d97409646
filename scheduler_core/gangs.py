"""A job while a plan is made: where its pods stand, what it claims, and which step it takes next."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from scheduler_core.jobs import Workload
from scheduler_core.ledger import Account, Ask
from scheduler_core.nodes.peers import Tally
from scheduler_core.nodes.room import Profile, Request
from scheduler_core.objects import Pod, PodPhase
from scheduler_core.plan import Reason
from scheduler_core.stance import BOUND, LEAVING, NOMINATED, WAITING, Stance

NO_NODE = -1
_SHAPES_TRIED = 8


@dataclass(slots=True, eq=False)
class Member:
    pod: Pod
    request: Request
    stance: Stance
    node: int = NO_NODE  # Also for a pod whose node has left the cluster.
    tallies: tuple[Tally, ...] = ()
    pinned: bool = False  # Its nomination is never cancelled: pods were evicted for it.
    cancelled: bool = False  # It lost a place in this plan, and may now evict nobody.


@dataclass(slots=True, eq=False, kw_only=True)
class Candidate(Member):
    """A pod that has no node in the snapshot."""

    profile: Profile


M = TypeVar("M", bound=Member)


class Step(NamedTuple):
    """The pods that a gang still needs for its minimum, or one pod above it."""

    gang: "Gang"
    members: Sequence[Candidate]

    @property
    def profiles(self) -> list[Profile]:
        return [member.profile for member in self.members]

    @property
    def ask(self) -> Ask:
        return self.gang.ask(self.members)


class Gang:
    account: Account  # Its leaf's. A gang whose queue is missing or invalid has none, and is always blocked.

    def __init__(self, workload: Workload, min_resources: list[int], *, may_evict: bool) -> None:
        self.workload, self.min_resources, self.may_evict = workload, min_resources, may_evict
        self.key, self.priority, self.min_member = workload.key, workload.priority, workload.min_member
        by_task = workload.group.min_task_member if workload.group else {}
        # As in Volcano: a Job whose minimum is below its tasks' is content with any of its pods.
        binding = sum(by_task.values()) <= self.min_member
        self.task_minimums = {task: count for task, count in sorted(by_task.items()) if count and binding}
        self.succeeded = [pod for pod in workload.pods if pod.phase is PodPhase.SUCCEEDED]

        self.members: list[Member] = []
        self.candidates: list[Candidate] = []  # Best first.
        self.placeable: list[Candidate] = []  # Those that some node could take.
        self.blocked: Reason | None = None
        self.demand = [0] * len(min_resources)
        self.ousted = False  # Its controller is about to delete the pods that this plan leaves it.
        self.counts = [0] * len(Stance)
        self.totals = {stance: [0] * len(min_resources) for stance in (BOUND, NOMINATED, LEAVING)}
        self._task_counts: Counter[tuple[str, Stance]] = Counter((pod.task, BOUND) for pod in self.succeeded)
        self._drivers: list[Member] = []
        self._posted: tuple[list[int], list[int], list[int], list[int], int, int] | None = None

    def enrol(self, member: Member) -> None:
        self.members.append(member)
        if member.pod.is_spark_driver and not any(self.min_resources):
            self._drivers.append(member)
        self.count(member, 1)

    def count(self, member: Member, sign: int) -> None:
        self.counts[member.stance] += sign
        if member.stance is not WAITING:
            totals = self.totals[member.stance]
            for resource, amount in member.request:
                totals[resource] += sign * amount
            if self.task_minimums:
                self._task_counts[member.pod.task, member.stance] += sign

    @property
    def started(self) -> bool:
        return bool(self.counts[BOUND] or self.counts[NOMINATED])

    @property
    def claims(self) -> list[int]:
        if not self.started:
            return [0] * len(self.min_resources)
        placed = zip(self.totals[BOUND], self.totals[NOMINATED], self.min_resources, strict=True)
        return [max(bound + nominated, least) for bound, nominated, least in placed]

    def ask(self, members: Iterable[Member]) -> Ask:
        members = list(members)
        request = self._sum(members)
        bound, nominated = self.totals[BOUND], self.totals[NOMINATED]
        claim = [
            max(bound[resource] + nominated[resource] + request[resource], self.min_resources[resource]) - claimed
            for resource, claimed in enumerate(self.claims)
        ]
        drivers = [member for member in self._drivers if member in members]
        return Ask(_sparse(request), _sparse(claim), _sparse(self._sum(drivers)) if drivers else (), not self.started)

    def post(self) -> None:
        """Brings the accounts above it up to date with where its pods stand."""
        drivers = [member for member in self._drivers if member.stance in (BOUND, NOMINATED)]
        zeros = [0] * len(self.min_resources)
        old = self._posted or (zeros, zeros, zeros, zeros, 0, 0)
        new = self._posted = (
            self.claims,
            self.totals[BOUND].copy(),
            self.totals[LEAVING].copy(),
            self._sum(drivers) if drivers else zeros,
            int(self.started),
            len(drivers),
        )
        path = self.account.path
        for resource, change in _changes(old[0], new[0]):
            self.account.claim(resource, change)
        for resource, change in _changes(old[1], new[1]):
            for account in path:
                account.allocated[resource] += change
        for resource, change in _changes(old[2], new[2]):
            for account in path:
                account.leaving[resource] += change
        for resource, change in _changes(old[3], new[3]):
            for account in path:
                account.drivers[resource] += change
        for account in path:
            account.running += new[4] - old[4]
        self.account.driver_count += new[5] - old[5]

    def shortfall(self, stances: Sequence[Stance] = (BOUND, NOMINATED)) -> tuple[int, dict[str, int]]:
        """How many pods its minimum lacks in all, and in each task, counting those that stand so."""
        by_task = {
            task: lacking
            for task, least in self.task_minimums.items()
            if (lacking := least - sum(self._task_counts[task, stance] for stance in stances)) > 0
        }
        have = len(self.succeeded) + sum(self.counts[stance] for stance in stances)
        return max(self.min_member - have, sum(by_task.values())), by_task

    @property
    def complete(self) -> bool:
        return not self.shortfall()[0]

    def is_surplus(self, member: Member) -> bool:
        """Whether it keeps its minimum without this pod."""
        stances = (BOUND,) if member.stance is BOUND else (BOUND, NOMINATED)
        self.count(member, -1)
        lacking, _ = self.shortfall(stances)
        self.count(member, 1)
        return not lacking and not member.pod.is_spark_driver

    def minimum_among(self, members: Sequence[M], stances: Sequence[Stance] = (BOUND, NOMINATED)) -> list[M]:
        """The first of these that fill its minimum, as far as they can."""
        lacking, by_task = self.shortfall(stances)
        spare, chosen = lacking - sum(by_task.values()), []
        for member in members:
            if by_task.get(member.pod.task):
                by_task[member.pod.task] -= 1
                chosen.append(member)
            elif spare:
                spare -= 1
                chosen.append(member)
            elif len(chosen) == lacking:
                break
        return chosen

    def minimums(self, members: Sequence[Candidate]) -> Iterator[Step]:
        """Ways to fill its minimum: with its best pods and, where it has a choice, with those of each shape first."""
        lacking, _ = self.shortfall()
        best = self.minimum_among(members)
        if len(best) < lacking:
            return
        yield Step(self, best)
        if len(members) > lacking:
            seen = [Counter(member.profile for member in best)]
            for profile in list(dict.fromkeys(member.profile for member in members))[:_SHAPES_TRIED]:
                order = sorted(members, key=lambda m: (not m.pod.is_spark_driver, m.profile is not profile))
                other = self.minimum_among(order)
                if (shapes := Counter(member.profile for member in other)) not in seen:
                    seen.append(shapes)
                    yield Step(self, other)

    def steps(self) -> Iterator[Step]:
        """What it could try next: its minimum, or else one surplus pod of each shape."""
        waiting = [member for member in self.placeable if member.stance is WAITING]
        if self.ousted:
            return
        if not self.complete:
            yield from self.minimums(waiting)
            return
        seen = set()
        for member in waiting:
            if member.profile not in seen:
                seen.add(member.profile)
                yield Step(self, [member])

    @property
    def order(self) -> tuple[int, int, int, str]:
        """Its place in its leaf."""
        urgency = 2 if self.complete else 0 if self.started else 1
        return -self.priority, urgency, self.workload.created, self.key

    def _sum(self, members: Iterable[Member]) -> list[int]:
        total = [0] * len(self.min_resources)
        for member in members:
            for resource, amount in member.request:
                total[resource] += amount
        return total


def pod_order(pod: Pod, priority: int) -> tuple[bool, int, int, int, str]:
    """Which of a job's pods start first and go last. Its controller numbers them, and rank 0 leads the others."""
    suffix = pod.name.rpartition("-")[2]
    return not pod.is_spark_driver, -priority, pod.created or 0, int(suffix) if suffix.isdecimal() else 0, pod.name


def _sparse(amounts: Sequence[int]) -> Request:
    return tuple([(resource, amount) for resource, amount in enumerate(amounts) if amount])


def _changes(old: list[int], new: list[int]) -> list[tuple[int, int]]:
    if old == new:
        return []
    return [(resource, new[resource] - before) for resource, before in enumerate(old) if new[resource] != before]
