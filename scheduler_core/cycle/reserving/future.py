"""The room and the accounts as they will be once some pods have ended.

Looking ahead ends thousands of pods in a cycle, which would be slow through their gangs. So this changes free room and
accounts directly, and gives the statement one step that undoes it all.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from operator import add, attrgetter, sub

from scheduler_core.cache.expected_ends import NEVER, Exit
from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import NO_NODE, Member
from scheduler_core.cache.step import Step
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import BOUND, NOMINATED, PodState
from scheduler_core.nodes.counters import PodCounter
from scheduler_core.queues.accounts import Account

_PRESENT = (BOUND, NOMINATED)
_request, _likeness = attrgetter("request"), attrgetter("request", "state", "counters")


class Future:
    """Make it within an attempt of the session's statement."""

    def __init__(self, session: Session, step: Step) -> None:
        self._session, self._step, self._ends = session, step, session.cache.expected_ends
        self._ends.catch_up()
        session.statement.on_undo(session.capacity.saved())
        session.statement.on_undo(self._undo)
        self._gone: set[Member] = set()
        self._exits_on: dict[int, list[Exit]] = {}
        self._left: dict[Gang, int] = {}  # How many pods it still has.
        self._requested: dict[Gang, list[int]] = {}  # By those, where it has minResources.
        self._counted: list[tuple[PodCounter, int, PodState, int]] = []
        self._claimed: defaultdict[tuple[Account, int], int] = defaultdict(int)
        self._started: defaultdict[Account, int] = defaultdict(int)
        memo, gangs = step.gang.workload.memo, session.cache.gangs
        for gang in filter(None, map(gangs.get, memo.booking.passed_by)) if memo and memo.booking else ():
            if session.reservations.is_as_good_as_gone(gang, step.gang):
                self.end((gang, member) for member in gang.placed)

    def exits(self, pods: Iterable[tuple[Gang, Member]]) -> list[Exit]:
        """Soonest first. A pod that has overrun has no known end, and of those the oldest job's are expected first."""
        now, timed, found = self._session.now, self._ends, []
        for gang, member in self._staying(pods):
            end = gang.end_of(member, now) if gang in timed else None
            at = NEVER if end is None or end <= now else end
            found.append((at, gang.workload.created, gang.key, member.pod.name, gang, member))
        return sorted(found)

    def exits_on(self, node: int) -> list[Exit]:
        """It may include pods that have been ended since it was first asked for."""
        if node not in self._exits_on:
            self._exits_on[node] = self.exits(self._session.statement.pods_on(node))
        return self._exits_on[node]

    def known_exits_below(self, top: Account, until: int = NEVER) -> Iterator[Exit]:
        """Of the pods in a subtree whose end is known, soonest first."""
        now, gone, own = self._session.now, self._gone, self._step.gang
        rows: Iterable[Exit]
        if top is self._session.root:
            rows = takewhile(lambda row: row[0] <= until, self._ends.of_all(now))
        else:
            rows = self._ends.of_queues({account.name for account in top.subtree()}, now, until)
        return (row for row in rows if row[-1].state in _PRESENT and row[-1] not in gone and row[-2] is not own)

    def exits_below(self, top: Account) -> Iterator[Exit]:
        """Of all pods in a subtree. The caller must end each as it comes, or it would come twice."""
        yield from self.known_exits_below(top)
        yield from self.exits((gang, member) for gang in self._gangs_below(top) for member in gang.members)

    def _gangs_below(self, top: Account) -> list[Gang]:
        return [gang for account in top.subtree() for gang in self._session.by_leaf.get(account, ())]

    def vacate(self, member: Member) -> bool:
        """Frees a pod's room, and not its quota. Says False if it had gone already."""
        if member in self._gone:
            return False
        self._gone.add(member)
        if member.node != NO_NODE:
            self._count(member, member.node, member.state, -1)
        return True

    def vacate_node(self, node: int) -> None:
        members = sorted((member for _, member in self._staying(self._session.statement.pods_on(node))), key=_request)
        self._gone.update(members)
        for _, run in groupby(members, _likeness):
            alike = list(run)
            self._count(alike[0], node, alike[0].state, -len(alike))

    def end(self, pods: Iterable[tuple[Gang, Member]]) -> None:
        self.release([pod for pod in pods if self.vacate(pod[1])])

    def release(self, pods: Iterable[tuple[Gang, Member]]) -> None:
        """Frees these pods' quota, and not their room."""
        freed: defaultdict[Account, list[int]] = defaultdict(lambda: [0] * len(self._session.resources))
        ended: defaultdict[Account, int] = defaultdict(int)  # Jobs.
        for gang, member in pods:
            self._gone.add(member)
            amounts = freed[gang.account]
            left = self._left[gang] = self._left.get(gang, gang.counts[BOUND] + gang.counts[NOMINATED]) - 1
            for resource, amount in self._claimed_for(gang, member, left) if any(gang.min_resources) else member.charge:
                amounts[resource] += amount
            ended[gang.account] += not left
        for leaf, amounts in freed.items():
            account = self._counted_in(leaf)
            for resource, amount in enumerate(amounts):
                if amount:
                    self._claim(account, resource, -amount)
            if jobs := ended[leaf]:
                self._start(leaf, -jobs)

    def _claimed_for(self, gang: Gang, member: Member, left: int) -> Iterable[tuple[int, int]]:
        """By how much the claims of a job with minResources fall, as this pod goes and so many are left."""
        before = self._requested.get(gang) or list(map(add, gang.totals[BOUND], gang.totals[NOMINATED]))
        after = self._requested[gang] = before.copy()
        for resource, amount in member.charge:
            after[resource] -= amount
        was = gang.claims_with(before)
        return enumerate(map(sub, was, gang.claims_with(after)) if left else was)

    def start(self, nodes: Iterable[int]) -> None:
        """Places the step."""
        step = self._step
        for member, node in zip(step.members, nodes, strict=True):
            self._count(member, node, NOMINATED, 1)
        for resource, amount in step.ask.claim:
            self._claim(step.gang.account, resource, amount)
        self._start(step.gang.account, step.ask.starts)

    def _undo(self) -> None:
        for counter, node, state, pods in self._counted:
            counter.add(node, state, -pods)
        for (account, resource), amount in self._claimed.items():
            account.claim(resource, -amount)
        for account, jobs in self._started.items():
            account.running -= jobs

    def _staying(self, pods: Iterable[tuple[Gang, Member]]) -> list[tuple[Gang, Member]]:
        gone, own = self._gone, self._step.gang
        return [(gang, m) for gang, m in pods if m.state in _PRESENT and m not in gone and gang is not own]

    def _count(self, member: Member, node: int, state: PodState, pods: int) -> None:
        self._session.capacity.add(member.request, member.counters, node, state, pods)
        for counter in member.counters:
            self._counted.append((counter, node, state, pods))

    def _counted_in(self, leaf: Account) -> Account:
        """The lowest queue where a leaf's change matters: one on the step's path, or with a guarantee to absorb it."""
        own = self._step.gang.account.path
        for account in leaf.path:
            if account in own or any(account.guarantee):
                break
        return account

    def _claim(self, account: Account, resource: int, amount: int) -> None:
        account.claim(resource, amount)
        self._claimed[account, resource] += amount

    def _start(self, leaf: Account, jobs: int) -> None:
        for account in leaf.path:
            account.running += jobs
            self._started[account] += jobs
