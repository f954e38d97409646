"""The one way in which a plan changes the cache, and the one way to undo that. Volcano and KAI use the same word."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from operator import add, attrgetter

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import NO_NODE, Member, PendingMember
from scheduler_core.cache.step import Step
from scheduler_core.cycle.reservations import Reservation
from scheduler_core.model.objects import Move
from scheduler_core.model.pod_state import LEAVING, NOMINATED, WAITING, PodState
from scheduler_core.model.shapes import Shape
from scheduler_core.nodes.counters import PodCounter
from scheduler_core.queues.accounts import Account, Entry

Place = tuple[Member, PodState, int]  # A pod, with a state and a node for it.
_Point = tuple[int, frozenset[Reservation], int]  # The length of the undo log, what is reserved, and the nodes' mark.
_likeness = attrgetter("request", "state", "counters", "pod.task", "lost")
_node, _rules_and_state = attrgetter("node"), attrgetter("profile.pod_rules", "state")


class Attempt:
    __slots__ = ("_before", "_roll_back", "committed")

    def __init__(self, roll_back: Callable[[_Point], None], before: _Point) -> None:
        self._roll_back, self._before, self.committed = roll_back, before, False

    def __enter__(self) -> "Attempt":
        return self

    def __exit__(self, *_: object) -> None:
        if not self.committed:
            self._roll_back(self._before)

    def commit(self) -> None:
        self.committed = True


class Statement:
    def __init__(self, cache: ClusterCache, on_move: Callable[[Gang], None]) -> None:
        """`on_move` hears of each job whose pods have been placed or evicted, or put back."""
        self._on_move = on_move
        self._cache, self._capacity = cache, cache.occupancy.capacity
        self._pooled = cache.occupancy.nodes.pooled.data
        self._undo: list[Callable[[], object]] = []
        self._unposted: dict[Gang, None] = {}
        self._first_mark = self._capacity.mark
        self._newcomers: defaultdict[int, dict[Member, Gang]] = defaultdict(dict)
        self.reserved: frozenset[Reservation] = frozenset()
        self.placed_in: set[Account] = set()  # The leaves in which it has placed a step, if only for an attempt.
        # Placed pods whose rules read a counter: those that need its pods near, and those that need them away.
        self.attracted: defaultdict[PodCounter, dict[PendingMember, Gang]] = defaultdict(dict)
        self.repelled: defaultdict[PodCounter, dict[PendingMember, Gang]] = defaultdict(dict)

    def attempt(self) -> Attempt:
        """Every exit short of `commit()` undoes what was done within. An inner commit falls with an outer attempt."""
        return Attempt(self._roll_back, (len(self._undo), self.reserved, self._capacity.mark))

    def discard(self) -> None:
        """Leaves the cache as it was found."""
        self._roll_back((0, frozenset(), self._first_mark))

    def on_undo(self, undo: Callable[[], object]) -> None:
        """For a change that the caller makes itself."""
        self._undo.append(undo)

    def place(self, step: Step, nodes: Sequence[int], state: PodState) -> None:
        """Binds or nominates."""
        self.placed_in.add(step.gang.account)
        for member, node in zip(step.members, nodes, strict=True):
            self._newcomers[node][member] = step.gang
        self._move(step.gang, [(member, state, node) for member, node in zip(step.members, nodes, strict=True)])

    def unplace(self, gang: Gang, members: Iterable[Member]) -> None:
        self._move(gang, [(member, WAITING, NO_NODE) for member in members])

    def evict(self, gang: Gang, members: Sequence[Member], *, whole: bool) -> None:
        """A pod that this plan has only just placed goes back to waiting."""
        places = [(m, LEAVING, m.node) if m.pod.node else (m, WAITING, NO_NODE) for m in members]
        self._move(gang, places, evicted_whole=whole and any(member.pod.node for member in members))

    def unevict(self, gang: Gang, places: Sequence[Place]) -> None:
        self._move(gang, places)

    def keep_places(self, gang: Gang, move: Move) -> None:
        """Keeps room and quota for pods that do not exist yet."""
        self._count_places(gang, move, 1)
        self._undo.append(partial(self._count_places, gang, move, -1))

    def reserve(self, reservations: Iterable[Reservation]) -> None:
        """From now on, nodes and limits look as if these, and no others, had taken what they keep."""
        if (wanted := frozenset(reservations)) != self.reserved:
            for reservation in wanted ^ self.reserved:
                reservation.lower_limits(1 if reservation in wanted else -1)
            self._capacity.withhold(frozenset(reservation.room for reservation in wanted))
            self.reserved = wanted

    def pods_on(self, node: int) -> list[tuple[Gang, Member]]:
        """Our pods on a node, in any state."""
        members = self._cache.occupancy.pods_on(node, self._cache.gangs.values()) | self._newcomers.get(node, {})
        return [(gang, member) for member, gang in members.items() if member.node == node]

    def is_leaned_on(self, members: Iterable[Member]) -> bool:
        """Whether a pod that it has placed has an affinity or a spread that counts any of these."""
        return any(self.attracted.get(counter) for member in members for counter in member.counters)

    def relies_on(self, member: Member, except_by: Gang | None) -> bool:
        """Whether a pod that it places may have passed its affinity or spread only because this one is there."""
        return any(
            other.profile.pod_rules and other.profile.pod_rules.relies_on(member.counters, member.node, other.node)
            for counter in member.counters
            for other, gang in self.attracted.get(counter, {}).items()
            if other is not member and gang is not except_by
        )

    def _roll_back(self, point: _Point) -> None:
        length, reserved, mark = point
        while len(self._undo) > length:
            self._undo.pop()()
        self._post()
        self.reserve(reserved)
        self._capacity.forget_changes_since(mark)

    def _move(self, gang: Gang, places: Sequence[Place], *, evicted_whole: bool = False) -> None:
        before = [(member, member.state, member.node) for member, _, _ in places]
        self._undo.append(partial(self._apply, gang, before, gang.evicted_whole))
        self._apply(gang, places, evicted_whole)
        self._post()

    def _post(self) -> None:
        """Tells the accounts of the jobs whose pods have moved: once for each leaf, however many have."""
        entries: dict[Account, Entry] = {}
        while self._unposted:
            gang, _ = self._unposted.popitem()
            gang.sum_up()
            entry, earlier = gang.post(), entries.get(gang.account)
            entries[gang.account] = list(map(add, earlier, entry)) if earlier else entry
            self._on_move(gang)
        for account, entry in entries.items():
            account.post(entry)

    def _apply(self, gang: Gang, places: Sequence[Place], evicted_whole: bool) -> None:
        members = [member for member, _, _ in places]
        self._count(gang, members, -1)
        for member, state, node in places:
            member.state, member.node = state, node
        if self._cache.columns.pools:
            for member in members:
                if member.state is not WAITING and not member.pod.node:
                    member.charge = self._cache.occupancy.charge_on(member.node, member.request)
        self._count(gang, members, 1)
        gang.evicted_whole, self._unposted[gang] = evicted_whole, None
        if self._cache.occupancy.pod_rules.in_use:
            self._note_rules(gang, [member for member in members if isinstance(member, PendingMember)])

    def _count(self, gang: Gang, members: list[Member], sign: int) -> None:
        for alike in [members] if len(members) == 1 else [list(run) for _, run in groupby(members, _likeness)]:
            gang.count(alike, sign)
            if (first := alike[0]).state is WAITING:
                continue
            if NO_NODE in (nodes := list(map(_node, alike))):
                nodes = [node for node in nodes if node != NO_NODE]
            self._capacity.add_many(first.request, nodes, first.state, sign)
            for counter in first.counters:
                for node in nodes:
                    counter.add(node, first.state, sign)
            # A node outside the pool adds only what our pods hold on it, so the pool shrinks as they are evicted.
            if first.state is LEAVING and sum(map(self._pooled.__getitem__, nodes)) < len(alike):
                for member in (m for m in alike if m.node == NO_NODE or not self._pooled[m.node]):
                    for resource, amount in member.charge:
                        self._cache.queues.root.limit[resource] -= sign * amount

    def _count_places(self, gang: Gang, move: Move, sign: int) -> None:
        claimed = [pod.shape for pod in gang.workload.pods if pod.shape.devices] if self._capacity.devices else []
        for node, requests in move.places:
            # With claims, a place must have devices that they select.
            shape = next((own for own in claimed if own.requests == requests), None) or Shape(requests=requests)
            request, charge = self._cache.occupancy.amounts(shape, self._capacity.nodes.index[node])
            self._capacity.add(request, (), self._capacity.nodes.index[node], NOMINATED, sign)
            for resource, amount in charge:
                gang.account.claim(resource, sign * amount)
        for account in gang.account.path:
            account.running += sign

    def _note_rules(self, gang: Gang, members: list[PendingMember]) -> None:
        for (rules, state), run in groupby(members, _rules_and_state):
            if rules:
                alike = dict.fromkeys(run, gang)
                attracted = [self.attracted[counter] for counter in rules.supports()]
                for readers in attracted + [self.repelled[counter] for counter, _ in rules.conflicts]:
                    if state is WAITING:
                        for member in alike:
                            readers.pop(member, None)
                    else:
                        readers.update(alike)
