"""What can be taken from a leaf, in the order of least harm."""

from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter, gt
from typing import Literal

from scheduler_core.cache.gang import NO_NODE, Gang, Member, Step, pod_order
from scheduler_core.cycle.state import CycleState, Move
from scheduler_core.model.objects import Pod
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, WAITING
from scheduler_core.nodes.capacity import Request
from scheduler_core.queues.accounts import Account
from scheduler_core.workloads.protection import Protection, takes_others_with_it

Cause = Literal["preempted", "reclaimed"]
Harm = tuple[bool, int, int, int, str, int]
_SIZE_STEPS = 2**32


@dataclass(slots=True, eq=False)
class Target:
    """One pod above a job's minimum, or all that is left of the job."""

    harm: Harm
    gang: Gang
    member: Member | None
    nodes: Collection[int] = ()  # Of a whole job, as it was listed.
    stale: bool = False  # Its job has changed, and has new targets.

    @property
    def members(self) -> list[Member]:
        members = () if self.stale else [self.member] if self.member else self.gang.members
        return [member for member in members if member.stance is BOUND or member.stance is NOMINATED]

    @property
    def is_spent(self) -> bool:
        if self.stale or self.member is None:
            return self.stale or not self.gang.started
        return self.member.stance is not BOUND and self.member.stance is not NOMINATED


class Victim:
    __slots__ = ("beneficiary", "cause", "evicted", "gang", "places", "running", "target", "whole")

    def __init__(self, target: Target, members: Sequence[Member], cause: Cause, beneficiary: Step) -> None:
        self.target, self.gang, self.whole = target, target.gang, target.member is None
        self.cause, self.beneficiary = cause, beneficiary
        self.places: list[Move] = [(member, member.stance, member.node) for member in members]
        # Its other pods were only just placed, and are cancelled.
        self.running = [member for member in members if member.pod.node]
        self.evicted = [member.pod for member in self.running]

    @property
    def removal(self) -> list[Move]:
        return [
            (member, LEAVING, node) if member.pod.node else (member, WAITING, NO_NODE)
            for member, _, node in self.places
        ]


class Targets:
    """Sorted lists of targets. Each is made when first asked for, and then kept up to date."""

    def __init__(self, state: CycleState, protection: Protection) -> None:
        self._state, self._protection = state, protection
        self._sizes: dict[Request, int] = {}
        self._by_gang: dict[Gang, list[Target]] = {}
        self._by_node: defaultdict[int, list[Target]] = defaultdict(list)
        self._by_leaf: dict[Account, list[Target]] = {}
        self._borrowed: dict[Account, list[Target]] = {}
        self._borrowers: dict[Account, set[Account]] = {}  # The leaves that each of those lists covers.
        self._changed: dict[Gang, None] = {}

    def note_change(self, gang: Gang) -> None:
        """Call it once a job has gained pods."""
        if self._by_leaf or self._borrowed:
            self._changed[gang] = None

    def in_leaf(self, leaf: Account) -> list[Target]:
        self._catch_up()
        if leaf not in self._by_leaf:
            gangs = self._state.census.by_leaf[leaf]
            self._by_leaf[leaf] = sorted((target for gang in gangs for target in self._list(gang)), key=_by_harm)
        return self._by_leaf[leaf]

    def borrowed_below(self, top: Account) -> list[Target]:
        """Those of the leaves that are above deserved in any resource, and perhaps of some that no longer are."""
        self._catch_up()
        if top not in self._borrowed:
            leaves = {leaf for leaf in self._state.census.by_leaf if top in leaf.path and _is_borrower(leaf)}
            self._borrowers[top] = leaves
            self._borrowed[top] = sorted((target for leaf in leaves for target in self.in_leaf(leaf)), key=_by_harm)
        return self._borrowed[top]

    def on_node(self, node: int) -> list[Target]:
        """Among the lists that have been asked for."""
        return sorted(self._by_node[node], key=_by_harm)

    def tidy(self, count: int) -> None:
        """Drops what is spent from the start of the long lists, so that the next search does not pass it again."""
        for top, targets in self._borrowed.items():
            leaves = self._borrowers[top]
            for leaf in {target.gang.account for target in targets[:count]} & leaves:
                if not _is_borrower(leaf):
                    leaves.remove(leaf)
            targets[:count] = [item for item in targets[:count] if item.gang.account in leaves and not item.is_spent]

    def _catch_up(self) -> None:
        changed, self._changed = self._changed, {}
        for gang in changed:
            leaf, fresh = gang.account, []
            if leaf in self._by_leaf:
                for target in self._by_gang.get(gang, ()):
                    target.stale = True
                fresh = self._list(gang)
                for target in fresh:
                    insort(self._by_leaf[leaf], target, key=_by_harm)
            for top in self._borrowed.keys() & leaf.path:
                joins = leaf not in self._borrowers[top] and _is_borrower(leaf)
                if joins:
                    self._borrowers[top].add(leaf)
                if leaf in self._borrowers[top]:
                    for target in self.in_leaf(leaf) if joins else fresh:
                        insort(self._borrowed[top], target, key=_by_harm)

    def may_take(self, target: Target, members: Sequence[Member], taken: Sequence[Victim]) -> bool:
        gang = target.gang
        if target.member and not gang.is_surplus(target.member):
            return False
        if any(member.pinned or self._is_relied_on(member, gang if not target.member else None) for member in members):
            return False
        running = [member.pod for member in members if member.pod.node]
        if not running:
            return True
        if target.member and takes_others_with_it(running[0], gang.workload):
            return False
        also = (pod for victim in taken for pod in victim.evicted)
        return self._protection.allows(running, also)

    def _is_relied_on(self, member: Member, except_by: Gang | None) -> bool:
        """Whether a pod that this plan places may have passed a rule only because this one is there."""
        return any(
            reader.profile.peers and reader.profile.peers.relies_on(member.tallies, member.node, reader.node)
            for tally in member.tallies
            for reader, gang in self._state.supported.get(tally, {}).items()
            if reader is not member and gang is not except_by
        )

    def _list(self, gang: Gang) -> list[Target]:
        state = self._state
        members = [member for member in gang.members if member.stance is BOUND or member.stance is NOMINATED]
        if not members:
            return []
        elastic = gang.minimum.filled() + sum(member.lost for member in members) > gang.minimum.size
        if elastic:
            priority = state.census.priorities.of_pod
            members.sort(key=lambda member: pod_order(member.pod, priority(member.pod)), reverse=True)
        # Work lost is size times run time. A pod that has just started counts as a second, so that size still matters.
        lost = [self._size(member.request) * (run_time(member.pod, state.now) + 1) for member in members]
        nodes = {member.node for member in members}
        targets = [Target(_harm(gang, members, sum(lost), place=None), gang, None, nodes - {NO_NODE})]
        self._by_gang[gang] = targets
        for node in nodes:
            self._by_node[node].append(targets[0])
        for place, member in enumerate(members if elastic else ()):
            targets.append(Target(_harm(gang, [member], lost[place], place), gang, member))
            self._by_node[member.node].append(targets[-1])
        return targets

    def _size(self, request: Request) -> int:
        """As a share of the pool."""
        if (size := self._sizes.get(request)) is None:
            shares = (amount * _SIZE_STEPS // max(self._state.pool[resource], 1) for resource, amount in request)
            size = self._sizes[request] = max(shares, default=0)
        return size


_by_harm = attrgetter("harm")


def _is_borrower(leaf: Account) -> bool:
    return any(map(gt, leaf.inside, leaf.deserved))


def _harm(gang: Gang, members: Sequence[Member], work_lost: int, place: int | None) -> Harm:
    whole = place is None
    if any(member.pod.node for member in members):
        return True, whole, gang.priority, work_lost, gang.key, place or 0
    # Cancelling costs nobody any work, so it undoes placements in the reverse of the order in which they are made.
    return False, gang.priority, whole, -gang.workload.created, gang.key, place or 0


def run_time(pod: Pod, now: int) -> int:
    return 0 if pod.bound_at is None else max(now - pod.bound_at, 0)
