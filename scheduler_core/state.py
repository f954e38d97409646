"""The cluster as the plan so far would leave it. Every change goes through `move`, and can be rolled back."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from scheduler_core.gangs import NO_NODE, Candidate, Gang, Member, Step
from scheduler_core.jobs import Priorities
from scheduler_core.ledger import Account, still_occupied, within_limits
from scheduler_core.nodes.peers import Tally
from scheduler_core.nodes.placement import find_nodes
from scheduler_core.nodes.room import Room
from scheduler_core.shares import Share
from scheduler_core.snapshot import Policy, Snapshot
from scheduler_core.stance import BOUND, NOMINATED, WAITING, Stance
from scheduler_core.tree import Branch, Tree

Move = tuple[Member, Stance, int]


@dataclass(slots=True)
class Transaction:
    committed: bool = False

    def commit(self) -> None:
        self.committed = True


@dataclass
class CycleState:
    snapshot: Snapshot
    policy: Policy
    now: int
    resources: list[str]
    pool: list[int]
    tree: Tree
    room: Room
    priorities: Priorities
    gangs: list[Gang]  # By key.
    outsiders: list[Member]  # Pods that take room, and count in no queue.
    shares: list[dict[Branch, Share]] = field(default_factory=list)
    accounts: dict[Branch, Account] = field(default_factory=dict)
    by_leaf: dict[Account, list[Gang]] = field(default_factory=dict)

    # Placed pods whose rules read a tally: those that need its pods near, and those that need them away.
    supported: defaultdict[Tally, dict[Candidate, Gang]] = field(default_factory=lambda: defaultdict(dict))
    limited: defaultdict[Tally, dict[Candidate, Gang]] = field(default_factory=lambda: defaultdict(dict))
    placed_in: set[Account] = field(default_factory=set)  # The leaves in which this plan has placed a step.
    _undo: list[tuple[Gang, list[Move]]] = field(default_factory=list)
    _open: int = 0

    @property
    def root(self) -> Account:
        return self.accounts[self.tree.root]

    @contextmanager
    def tentative(self) -> Iterator[Transaction]:
        """Every exit short of `commit()` rolls back. An inner commit still falls with the transaction around it."""
        transaction, mark = Transaction(), len(self._undo)
        self._open += 1
        try:
            yield transaction
        finally:
            self._open -= 1
            while not transaction.committed and len(self._undo) > mark:
                self._apply(*self._undo.pop())
            if not self._open:
                self._undo.clear()

    def move(self, gang: Gang, moves: Iterable[Move]) -> None:
        moves = list(moves)
        if self._open:
            self._undo.append((gang, [(member, member.stance, member.node) for member, _, _ in moves]))
        self._apply(gang, moves)

    def place(self, step: Step, nodes: Sequence[int], stance: Stance) -> None:
        self.placed_in.add(step.gang.account)
        self.move(step.gang, ((member, stance, node) for member, node in zip(step.members, nodes, strict=True)))

    def withdraw(self, step: Step) -> None:
        self.move(step.gang, ((member, WAITING, NO_NODE) for member in step.members))

    def fits_later(self, step: Step) -> bool:
        return (
            within_limits(step.gang.account, step.ask) and find_nodes(self.room, step.profiles, NOMINATED) is not None
        )

    def may_bind(self, step: Step) -> bool:
        """Whether only the nodes could keep it from binding now."""
        gang = step.gang
        # A pod above the minimum waits for the pods that make the minimum.
        leads = (
            not gang.counts[NOMINATED] or len(gang.minimum_among(step.members, (BOUND,))) >= gang.shortfall((BOUND,))[0]
        )
        return leads and not (any(self.root.leaving) and still_occupied(gang.account, step.ask))

    def place_on_free_room(self, step: Step) -> bool:
        """Binds it, or nominates it to room that leaving pods are about to free."""
        if not within_limits(step.gang.account, step.ask):
            return False
        for stance in (BOUND, NOMINATED) if self.may_bind(step) else (NOMINATED,):
            if (nodes := find_nodes(self.room, step.profiles, stance)) is not None:
                self.place(step, nodes, stance)
                return True
        return False

    def _apply(self, gang: Gang, moves: list[Move]) -> None:
        for member, stance, node in moves:
            self._count(gang, member, -1)
            member.stance, member.node = stance, node
            self._count(gang, member, 1)
        gang.post()

    def _count(self, gang: Gang, member: Member, sign: int) -> None:
        gang.count(member, sign)
        if member.node == NO_NODE:
            return
        self.room.add(member.request, member.tallies, member.node, member.stance, sign)
        if isinstance(member, Candidate) and (peers := member.profile.peers):
            readers = [self.supported[tally] for tally in peers.supports()]
            for reader in readers + [self.limited[tally] for tally, _ in peers.limits()]:
                if sign > 0:
                    reader[member] = gang
                else:
                    reader.pop(member, None)
