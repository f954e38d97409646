"""What can be taken from a leaf, in the order of least harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scheduler_core.evictions.protection import Protection, takes_others_with_it
from scheduler_core.gangs import NO_NODE, Gang, Member, Step, pod_order
from scheduler_core.ledger import Account
from scheduler_core.objects import Pod
from scheduler_core.stance import BOUND, LEAVING, NOMINATED, WAITING
from scheduler_core.state import CycleState, Move

Cause = Literal["preempted", "reclaimed"]
Harm = tuple[bool, int, int, int, str, int]
_SIZE_STEPS = 2**32


class Target(NamedTuple):
    """One pod above a job's minimum, or all that is left of the job."""

    harm: Harm
    gang: Gang
    member: Member | None

    @property
    def members(self) -> list[Member]:
        members = [self.member] if self.member else self.gang.members
        return [member for member in members if member.stance in (BOUND, NOMINATED)]


@dataclass(eq=False)
class Victim:
    target: Target
    places: list[Move]  # Where its pods were.
    cause: Cause
    beneficiary: Step

    @property
    def gang(self) -> Gang:
        return self.target.gang

    @property
    def whole(self) -> bool:
        return self.target.member is None

    @property
    def evicted(self) -> list[Pod]:
        """Its other pods were only just placed, and are cancelled."""
        return [member.pod for member, _, _ in self.places if member.pod.node]

    @property
    def removal(self) -> list[Move]:
        return [
            (member, LEAVING, node) if member.pod.node else (member, WAITING, NO_NODE)
            for member, _, node in self.places
        ]


class Targets:
    def __init__(self, state: CycleState, protection: Protection) -> None:
        self._state, self._protection = state, protection
        self._by_leaf: dict[Account, list[Target]] = {}
        self._by_gang: dict[Gang, list[Target]] = {}

    def of(self, leaf: Account) -> list[Target]:
        if leaf not in self._by_leaf:
            gangs = [gang for gang in self._state.by_leaf.get(leaf, ()) if gang.started or gang.counts[LEAVING]]
            for gang in gangs:
                if gang not in self._by_gang:
                    self._by_gang[gang] = self._list(gang)
            targets = (target for gang in gangs for target in self._by_gang[gang])
            self._by_leaf[leaf] = sorted(targets, key=lambda target: target.harm)
        return self._by_leaf[leaf]

    def forget(self, gang: Gang) -> None:
        """Call it once a job has gained pods."""
        self._by_gang.pop(gang, None)
        self._by_leaf.pop(gang.account, None)

    def may_take(self, target: Target, members: Sequence[Member], taken: Sequence[Victim]) -> bool:
        gang = target.gang
        if target.member and not gang.is_surplus(target.member):
            return False
        if any(member.pinned or self._is_relied_on(member, gang if not target.member else None) for member in members):
            return False
        running = [member.pod for member in members if member.pod.node]
        if not running:
            return True
        if target.member and takes_others_with_it(running[0], gang.workload.job):
            return False
        also = (pod for victim in taken for pod in victim.evicted)
        return self._state.policy.evictions and self._protection.allows(running, also)

    def _is_relied_on(self, member: Member, except_by: Gang | None) -> bool:
        """Whether a pod that this plan places may have passed a rule only because this one is there."""
        return any(
            reader is not member and gang is not except_by
            for tally in member.tallies
            for reader, gang in self._state.supported.get(tally, {}).items()
        )

    def _list(self, gang: Gang) -> list[Target]:
        state = self._state
        members = [member for member in gang.members if member.stance is not WAITING and member.pod.live]
        members.sort(key=lambda member: pod_order(member.pod, state.priorities.of_pod(member.pod)), reverse=True)
        lost = [self._work_lost(member) for member in members]
        targets = [Target(_harm(gang, members, sum(lost), place=None), gang, None)]
        if len(members) + len(gang.succeeded) > gang.min_member:
            targets += [
                Target(_harm(gang, [member], work, place), gang, member)
                for place, (member, work) in enumerate(zip(members, lost, strict=True))
            ]
        return targets

    def _work_lost(self, member: Member) -> int:
        """Its largest share of the pool, times how long it has run. One that has just started counts as a second."""
        pool = self._state.pool
        size = max((amount * _SIZE_STEPS // max(pool[resource], 1) for resource, amount in member.request), default=0)
        return size * (run_time(member.pod, self._state.now) + 1)


def _harm(gang: Gang, members: Sequence[Member], work_lost: int, place: int | None) -> Harm:
    whole = place is None
    if any(member.pod.node for member in members):
        return True, whole, gang.priority, work_lost, gang.key, place or 0
    # Cancelling costs nobody any work, so it undoes placements in the reverse of the order in which they are made.
    return False, gang.priority, whole, -gang.workload.created, gang.key, place or 0


def run_time(pod: Pod, now: int) -> int:
    return 0 if pod.bound_at is None else max(now - pod.bound_at, 0)
