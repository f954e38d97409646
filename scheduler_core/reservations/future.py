"""The room and the accounts as they will be once some pods have ended.

Looking ahead lets thousands of pods end in a cycle, so it changes these directly, and leaves their jobs alone.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import add, itemgetter
from typing import NamedTuple

from scheduler_core.gangs import NO_NODE, Gang, Member, Step
from scheduler_core.ledger import UNLIMITED, Account
from scheduler_core.reservations.book import end_of
from scheduler_core.stance import BOUND, NOMINATED, Stance
from scheduler_core.state import CycleState

NEVER = UNLIMITED


class Exit(NamedTuple):
    at: int
    gang: Gang
    member: Member


class Future:
    def __init__(self, state: CycleState, step: Step) -> None:
        self._state, self._step = state, step
        self._gone: set[Member] = set()
        self._left: dict[Gang, tuple[list[int], int]] = {}  # What its pods still request, and how many there are.
        self._room: list[tuple[Member, int, Stance, int]] = []
        self._claimed: Counter[tuple[Account, int]] = Counter()
        self._started: Counter[Account] = Counter()

    def exits(self, pods: Iterable[tuple[Gang, Member]]) -> list[Exit]:
        """Soonest first. A pod that has overrun has no known end, and of those the oldest job's are expected first."""
        now, timed, found = self._state.now, self._state.census.with_run_time, []
        for gang, member in pods:
            if member.stance in (BOUND, NOMINATED) and member not in self._gone and gang is not self._step.gang:
                end = end_of(gang, member, now) if gang in timed else None
                at = NEVER if end is None or end <= now else end
                found.append(((at, gang.workload.created, gang.key, member.pod.name), Exit(at, gang, member)))
        return [item for _, item in sorted(found, key=itemgetter(0))]

    def vacate(self, member: Member) -> None:
        """Frees a pod's room, and not its quota."""
        self._gone.add(member)
        if member.node != NO_NODE:
            self._count(member, member.node, member.stance, -1)

    def end(self, gang: Gang, member: Member) -> None:
        if member in self._gone:
            return
        self.vacate(member)
        before, pods = self._left.get(gang) or (
            list(map(add, gang.totals[BOUND], gang.totals[NOMINATED])),
            gang.counts[BOUND] + gang.counts[NOMINATED],
        )
        after = before.copy()
        for resource, amount in member.request:
            after[resource] -= amount
        self._left[gang] = after, pods - 1
        for resource, least in enumerate(gang.min_resources):
            self._claim(gang, resource, (max(after[resource], least) if pods > 1 else 0) - max(before[resource], least))
        if pods == 1:
            self._start(gang, -1)

    def start(self, nodes: Iterable[int]) -> None:
        """Places the step."""
        step = self._step
        for member, node in zip(step.members, nodes, strict=True):
            self._count(member, node, NOMINATED, 1)
        for resource, amount in step.ask.claim:
            self._claim(step.gang, resource, amount)
        self._start(step.gang, step.ask.starts)

    def undo(self) -> None:
        for member, node, stance, pods in self._room:
            self._state.room.add(member.request, member.tallies, node, stance, -pods)
        for (leaf, resource), amount in self._claimed.items():
            leaf.claim(resource, -amount)
        for account, jobs in self._started.items():
            account.running -= jobs

    def _count(self, member: Member, node: int, stance: Stance, pods: int) -> None:
        self._state.room.add(member.request, member.tallies, node, stance, pods)
        self._room.append((member, node, stance, pods))

    def _claim(self, gang: Gang, resource: int, amount: int) -> None:
        if amount:
            gang.account.claim(resource, amount)
            self._claimed[gang.account, resource] += amount

    def _start(self, gang: Gang, jobs: int) -> None:
        for account in gang.account.path:
            account.running += jobs
            self._started[account] += jobs


@contextmanager
def looking_ahead(state: CycleState, step: Step) -> Iterator[Future]:
    future, mark = Future(state, step), state.room.mark
    try:
        yield future
    finally:
        future.undo()
        state.room.forget_changes_since(mark)
