"""The cluster as the plan so far would leave it. Every change goes through `move`, and can be rolled back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from scheduler_core.cache.cluster_cache import Census
from scheduler_core.cache.gang import NO_NODE, Candidate, Gang, Member, Step
from scheduler_core.cache.timetable import Timetable
from scheduler_core.cycle.reservations.reservation import Book
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, WAITING, Stance
from scheduler_core.nodes.capacity import FIT_BITS
from scheduler_core.nodes.placement import find_nodes, fits
from scheduler_core.nodes.pod_rules import Tally
from scheduler_core.queues.accounts import Account, obstacles, still_occupied

Move = tuple[Member, Stance, int]
_likeness = attrgetter("request", "stance", "tallies", "pod.task", "lost")
_reading = attrgetter("profile.peers", "stance")


@dataclass(slots=True)
class Transaction:
    committed: bool = False

    def commit(self) -> None:
        self.committed = True


class CycleState:
    def __init__(self, census: Census, now: int) -> None:
        self.census, self.now = census, now
        self.policy, self.resources, self.room = census.policy, census.resources, census.room
        self.root, self.pool = census.root, census.pool
        self.waiting = sorted(census.waiting, key=lambda gang: gang.key)
        self.waiting_in: dict[Account, list[Gang]] = {}  # Those that are not blocked.
        for gang in self.waiting:
            if not gang.blocked:
                self.waiting_in.setdefault(gang.account, []).append(gang)

        # Placed pods whose rules read a tally: those that need its pods near, and those that need them away.
        self.supported: defaultdict[Tally, dict[Candidate, Gang]] = defaultdict(dict)
        self.limited: defaultdict[Tally, dict[Candidate, Gang]] = defaultdict(dict)
        self.placed_in: set[Account] = set()  # The leaves in which this plan has placed a step.
        self.book = Book(self.room, now)
        self._newcomers: defaultdict[int, dict[Member, Gang]] = defaultdict(dict)
        self._undo: list[tuple[Gang, list[Move]]] = []
        self._open = 0

    @cached_property
    def timetable(self) -> Timetable:
        self.census.timetable.catch_up()
        return self.census.timetable

    @contextmanager
    def tentative(self) -> Iterator[Transaction]:
        """Every exit short of `commit()` rolls back. An inner commit still falls with the transaction around it."""
        transaction, mark, room_mark = Transaction(), len(self._undo), self.room.mark
        self._open += 1
        try:
            yield transaction
        finally:
            self._open -= 1
            if not transaction.committed:
                while len(self._undo) > mark:
                    self._apply(*self._undo.pop())
                self.room.forget_changes_since(room_mark)
            if not self._open:
                self.census.altered.update(gang for gang, _ in self._undo)
                self._undo.clear()

    def move(self, gang: Gang, moves: Sequence[Move]) -> None:
        if self._open:
            self._undo.append((gang, [(member, member.stance, member.node) for member, _, _ in moves]))
        else:
            self.census.altered.add(gang)
        self._apply(gang, moves)

    def place(self, step: Step, nodes: Sequence[int], stance: Stance) -> None:
        self.placed_in.add(step.gang.account)
        for member, node in zip(step.members, nodes, strict=True):
            self._newcomers[node][member] = step.gang
        self.move(step.gang, [(member, stance, node) for member, node in zip(step.members, nodes, strict=True)])

    def tenants(self, node: int) -> list[tuple[Gang, Member]]:
        """Our pods on a node, whatever their stance."""
        members = self.census.occupancy.tenants(node, self.census.gangs.values()) | self._newcomers.get(node, {})
        return [(gang, member) for member, gang in members.items() if member.node == node]

    def withdraw(self, step: Step) -> None:
        self.move(step.gang, [(member, WAITING, NO_NODE) for member in step.members])

    def fits_later(self, step: Step) -> bool:
        return not obstacles(step.gang.account, step.ask) and fits(self.room, step.runs, NOMINATED)

    def may_bind(self, step: Step) -> bool:
        """Whether only the nodes could keep it from binding now."""
        gang = step.gang
        # A pod above the minimum waits for the pods that make the minimum.
        if gang.counts[NOMINATED]:
            lacking = gang.minimum.missing(nominated=False)
            if len(gang.minimum_among(step.members, nominated=False)) < lacking:
                return False
        return not (any(self.root.leaving) and still_occupied(gang.account, step.ask))

    def place_on_free_room(self, step: Step) -> bool:
        """Binds it, or nominates it to room that leaving pods are about to free.

        The reservations that it must stay clear of remain in force, for any search for victims that follows.
        """
        holds = self.book.in_the_way(step)
        self.book.keep(holds)
        placed = self.place_clear_of_kept(step)
        for hold in holds:
            hold.has_refused |= not placed
        return placed

    def place_clear_of_kept(self, step: Step) -> bool:
        """As `place_on_free_room`, under the reservations that are in force."""
        if found := self._find_free_room(step):
            nodes, stance = found
            self.place(step, self._around_reservations(step, nodes, stance) if self.book.holds else nodes, stance)
        return found is not None

    def _around_reservations(self, step: Step, nodes: list[int], stance: Stance) -> list[int]:
        """A pod that can backfill does, to leave open room to longer jobs. Others avoid reserved room."""
        (profile, count), *others = step.runs
        if count == 1 and not others and (gaps := self.book.gaps_for(step)):
            costs = self.room.costs(profile, stance)
            best = min(gaps, key=lambda node: (costs[node], node))
            # Its own preferences, and sparing GPU nodes, still come first.
            if costs[best] >> FIT_BITS <= costs[nodes[0]] >> FIT_BITS:
                return [best]
        if delayed := self.book.delayed_on(step, nodes):
            self.book.keep(delayed)
            return find_nodes(self.room, step.runs, stance) or nodes
        return nodes

    def _find_free_room(self, step: Step) -> tuple[list[int], Stance] | None:
        if obstacles(step.gang.account, step.ask):
            return None
        for stance in (BOUND, NOMINATED) if self.may_bind(step) else (NOMINATED,):
            if (nodes := find_nodes(self.room, step.runs, stance)) is not None:
                return nodes, stance
        return None

    def _apply(self, gang: Gang, moves: Sequence[Move]) -> None:
        members = [member for member, _, _ in moves]
        self._count(gang, members, -1)
        for member, stance, node in moves:
            member.stance, member.node = stance, node
        self._count(gang, members, 1)
        gang.sum_up()
        gang.post()
        if self.census.occupancy.has_rules:
            self._note_readers(gang, [member for member in members if isinstance(member, Candidate)])

    def _count(self, gang: Gang, members: list[Member], sign: int) -> None:
        for alike in [members] if len(members) == 1 else [list(run) for _, run in groupby(members, _likeness)]:
            gang.count(first := alike[0], sign * len(alike))
            if first.stance is not WAITING:
                nodes = [member.node for member in alike if member.node != NO_NODE]
                self.room.add_many(first.request, nodes, first.stance, sign)
                for tally in first.tallies:
                    for node in nodes:
                        tally.add(node, first.stance, sign)
            if first.stance is LEAVING:
                # Outside the pool a node adds only what our pods hold on it, so the pool shrinks as they go.
                outside = sum(member.node == NO_NODE or not self.room.nodes.pooled[member.node] for member in alike)
                for resource, amount in first.request if outside else ():
                    self.root.limit[resource] -= sign * outside * amount

    def _note_readers(self, gang: Gang, members: list[Candidate]) -> None:
        for (peers, stance), run in groupby(members, _reading):
            if peers:
                alike = dict.fromkeys(run, gang)
                supported = [self.supported[tally] for tally in peers.supports()]
                for readers in supported + [self.limited[tally] for tally, _ in peers.limits()]:
                    if stance is WAITING:
                        for member in alike:
                            readers.pop(member, None)
                    else:
                        readers.update(alike)
