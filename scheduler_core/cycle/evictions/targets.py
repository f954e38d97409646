"""What could be taken from each leaf, cheapest first. Whether it may be taken is for an EvictionPolicy to say."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import compress
from operator import attrgetter, gt

from msgspec import Struct
from msgspec.structs import replace

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import Member
from scheduler_core.cycle.evictions.cost import Cost, Costs
from scheduler_core.cycle.session import Session
from scheduler_core.model.node_pools import Columns
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.queues.accounts import Account

by_cost, _leaf = attrgetter("cost"), attrgetter("leaf")
_charge, _node = attrgetter("charge"), attrgetter("node")


class Target(Struct, eq=False, gc=False):
    """One surplus pod or subgroup or, with no `member`, all that is left of a job."""

    cost: Cost
    gang: Gang
    leaf: Account  # Its job's.
    member: Member | None
    nodes: Set[int]  # When it was listed.
    columns: int  # A bit for each in which its job claimed anything then.
    unit: Sequence[Member] = ()  # The `member`, with the rest of its subgroup.
    stale: bool = False  # Its job has gained pods, and has been listed again.

    @property
    def members(self) -> list[Member]:
        members = () if self.stale else self.unit or self.gang.members
        return [member for member in members if member.state is BOUND or member.state is NOMINATED]


class Victim:
    """A target that has been taken."""

    __slots__ = ("gang", "members", "places", "running", "target", "whole")

    def __init__(self, target: Target, members: list[Member]) -> None:
        self.target, self.gang, self.whole, self.members = target, target.gang, target.member is None, members
        self.places = [(member, member.state, member.node) for member in members]  # Where they were.
        self.running = [member for member in members if member.pod.node]  # The others are only cancelled.


class Targets:
    """Sorted lists of targets. Each is made when first asked for, and then kept up to date."""

    def __init__(self, session: Session, costs: Costs) -> None:
        self._session, self._costs = session, costs
        # For each leaf with several priorities: the most work of any target, by kind and priority.
        self._most_work: dict[Account, dict[tuple[int, int], int]] = {}
        self._by_gang: dict[Gang, list[Target]] = {}
        self._by_node: defaultdict[int, list[Target]] = defaultdict(list)
        self._by_leaf: dict[Account, list[Target]] = {}
        self._borrowed: dict[Account, list[Target]] = {}
        self._borrowers: dict[Account, set[Account]] = {}  # The leaves that each list in `_borrowed` covers.
        self._guests: dict[int, list[Target]] = {}  # By node pool.
        self._grown: dict[Gang, None] = {}
        self._bits = [1 << column for column in range(len(session.resources))]

    def note_growth(self, gang: Gang) -> None:
        if self._by_leaf or self._borrowed or self._guests:
            self._grown[gang] = None

    def in_leaf(self, leaf: Account) -> list[Target]:
        self._catch_up()
        if leaf not in self._by_leaf:
            gangs = self._session.by_leaf[leaf]
            targets = [target for gang in gangs if gang.started for target in self._list(gang)]
            if len({gang.priority for gang in gangs}) > 1:
                costs = sorted((target.cost for target in targets if target.cost.runs), key=attrgetter("work"))
                self._most_work[leaf] = {(cost.whole, cost.priority): cost.work for cost in costs}
            self._by_leaf[leaf] = sorted(self._in_line(leaf, targets), key=by_cost)
        return self._by_leaf[leaf]

    def borrowed_below(self, top: Account) -> list[Target]:
        """Those of the leaves that are above deserved in any resource, and perhaps of some that no longer are."""
        self._catch_up()
        if top not in self._borrowed:
            leaves = {leaf for leaf in self._session.by_leaf if top in leaf.path and _is_borrower(leaf)}
            self._borrowers[top] = leaves
            self._borrowed[top] = sorted((target for leaf in leaves for target in self.in_leaf(leaf)), key=by_cost)
        return self._borrowed[top]

    def guests_in(self, pool: int) -> list[Target]:
        """Those that are, or have, a guest in this node pool, and hold no accelerator."""
        self._catch_up()
        if pool not in self._guests:
            own = self._session.columns.of_pool(pool)
            leaves = (leaf for leaf in self._session.by_leaf if self._may_have_guests(leaf, own))
            listed = (target for leaf in leaves for target in self.in_leaf(leaf))
            self._guests[pool] = sorted(self._guests_among(listed, pool), key=by_cost)
        return self._guests[pool]

    def _may_have_guests(self, leaf: Account, own: range) -> bool:
        """It spares a listing of every job in a pool where all have accelerators."""
        gangs = self._session.by_leaf[leaf] if any(leaf.claims[own.start : own.stop]) else ()
        there = (gang for gang in gangs if any(gang.claims[own.start : own.stop]))
        charges = {charge for gang in there for charge in map(_charge, gang.members)}
        return not all(map(self._session.columns.has_accelerator, charges))

    def _guests_among(self, targets: Iterable[Target], pool: int) -> list[Target]:
        columns = self._session.columns
        own = columns.of_pool(pool)
        there = (target for target in targets if any(target.gang.claims[own.start : own.stop]))
        return [target for target in there if is_guest_in(columns, pool, target.members)]

    def on_node(self, node: int) -> list[Target]:
        """Among the lists that have been asked for."""
        return sorted(self._by_node[node], key=by_cost)

    def columns_of(self, gang: Gang) -> int:
        """A bit for each in which it claims anything."""
        return sum(compress(self._bits, gang.claims))

    def tidy(self, count: int) -> None:
        """Drops taken targets from the start of the long lists, so that the next search does not pass them again."""
        for top, targets in self._borrowed.items():
            leaves = self._borrowers[top]
            leaves -= {leaf for leaf in set(map(_leaf, targets[:count])) if not _is_borrower(leaf)}
            targets[:count] = [item for item in targets[:count] if item.leaf in leaves and item.members]

    def _catch_up(self) -> None:
        grown, self._grown = self._grown, {}
        for gang in grown:
            leaf, fresh = gang.account, []
            if leaf in self._by_leaf:
                for target in self._by_gang.get(gang, ()):
                    target.stale = True
                fresh = self._in_line(leaf, self._list(gang))
                for target in fresh:
                    insort(self._by_leaf[leaf], target, key=by_cost)
            if self._guests and leaf not in self._by_leaf:
                fresh = self.in_leaf(leaf).copy()
            for pool, guests in self._guests.items():
                for target in self._guests_among(fresh, pool):
                    insort(guests, target, key=by_cost)
            for top in self._borrowed.keys() & leaf.path:
                joins = leaf not in self._borrowers[top] and _is_borrower(leaf)
                if joins:
                    self._borrowers[top].add(leaf)
                if leaf in self._borrowers[top]:
                    for target in self.in_leaf(leaf) if joins else fresh:
                        insort(self._borrowed[top], target, key=by_cost)

    def _in_line(self, leaf: Account, targets: list[Target]) -> list[Target]:
        """Priority orders a leaf's own targets only. Against other leaves', work alone counts."""
        most = self._most_work.get(leaf, {})
        for target in targets if most else ():
            cost = target.cost
            lower = (
                work for (whole, priority), work in most.items() if whole == cost.whole and priority < cost.priority
            )
            if cost.runs and (work := max(lower, default=0)) > cost.work:
                target.cost = replace(cost, work_in_line=work)
        return targets

    def _list(self, gang: Gang) -> list[Target]:
        if not (holding := gang.holding).members:
            return []
        columns, nodes = self.columns_of(gang), set(map(_node, holding.members))
        targets = self._by_gang[gang] = [Target(self._costs.of_whole(gang), gang, gang.account, None, nodes, columns)]
        if gang.has_surplus:
            order, units = self._session.cache.workloads.priorities.order_in_job, defaultdict(list)
            for member in sorted(holding.members, key=lambda member: order(member.pod), reverse=True):
                units[gang.minimum.subgroups.get(member.pod.name, member)].append(member)
            for rank, unit in enumerate(units.values()):
                cost = self._costs.of_surplus(gang, unit, rank)
                targets.append(Target(cost, gang, gang.account, unit[0], set(map(_node, unit)), columns, unit))
        for target in targets:
            for node in target.nodes:
                self._by_node[node].append(target)
        return targets


def is_guest_in(columns: Columns, pool: int, members: Iterable[Member]) -> bool:
    """Whether some of these pods are in this node pool, and none has an accelerator."""
    charges, own = set(map(_charge, members)), columns.of_pool(pool)
    return any(charge and charge[0][0] in own for charge in charges) and not any(map(columns.has_accelerator, charges))


def _is_borrower(leaf: Account) -> bool:
    return any(map(gt, leaf.inside, leaf.deserved))
