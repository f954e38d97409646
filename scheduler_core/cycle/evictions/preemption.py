"""Preemption: a step takes room from lower priorities of its own leaf, or from jobs that overran its reservation."""

from collections.abc import Collection, Sequence

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import NO_NODE, Member
from scheduler_core.cache.step import Step
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.targets import Target, Targets, Victim, by_cost
from scheduler_core.cycle.overruns import OVERRUN_GRACE
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import BOUND, WAITING
from scheduler_core.queues.accounts import Account, levels_within_deserved
from scheduler_core.workloads.workload import memo_of


class EntitledLeaves:
    """The leaves that wait for room which they deserve."""

    def __init__(self, session: Session) -> None:
        self._waiting_in, self._protected = session.waiting_in, session.protected
        self._leaves = dict.fromkeys(session.waiting_in)  # Each is dropped once it is found to have no such step.

    def note_change(self, leaf: Account) -> None:
        if leaf in self._waiting_in:
            self._leaves[leaf] = None

    def compete_with(self, leaf: Account, pool: int) -> bool:
        """Whether another has a step there that stays within deserved up to the ancestor that the two share."""
        for other in [other for other in self._leaves if other is not leaf]:
            steps = (step for gang in self._waiting_in[other] if gang.counts[WAITING] for step in gang.steps())
            steps = (step for step in steps if not self._protected.obstacle(step))
            found = [(levels, step.pool) for step in steps if (levels := levels_within_deserved(other, step.ask))]
            if not found:
                del self._leaves[other]
            elif any(own == pool and other.path[levels] in leaf.path for levels, own in found):
                return True
        return False


class PreemptionPolicy(EvictionPolicy):
    def __init__(self, session: Session, step: Step, entitled: EntitledLeaves, *, cancels_only: bool) -> None:
        super().__init__(session, step)
        self._leaf, self._entitled, self._cancels_only = step.gang.account, entitled, cancels_only
        self.scope, self._among = (self._leaf, step.gang.rank, cancels_only), step.gang.rank[0]

    def targets(self, listed: Targets) -> list[Target]:
        return listed.in_leaf(self._leaf)

    def extends_to(self, gang: Gang) -> bool:
        is_lower = gang.account is self._leaf and gang.priority < self.step.gang.priority
        return is_lower and gang.rank[0] == self._among and not _went_before(gang, self.step.gang)

    def is_hopeless(self) -> bool:
        """Whether the nodes would be short even if every lower priority went."""
        gangs, capacity = filter(self.extends_to, self.session.by_leaf[self._leaf]), self.session.capacity
        freed = [(member.node, member.request) for gang in gangs for member in gang.placed if member.node != NO_NODE]
        return any(capacity.slots_without(profile.needs, freed) < count for profile, count in self.step.runs)

    def allows(self, target: Target, members: Sequence[Member], taken: Sequence[Victim]) -> bool:
        return not (self._cancels_only and any(m.pod.node for m in members)) and super().allows(target, members, taken)

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        """A leaf that borrows what another deserves may not preempt, or it could hand that room on for ever."""
        leaf, step = self._leaf, self.step
        is_fair = levels_within_deserved(leaf, step.ask) or not self._entitled.compete_with(leaf, step.pool)
        return [] if is_fair else list(victims)


def _went_before(gang: Gang, other: Gang) -> bool:
    """Whether its sla-waiting-time put it ahead of the other, which must not then take the room back at once."""
    if gang.overdue or (due := gang.workload.due) is None:
        return gang.overdue
    began = min((pod.bound_at for pod in gang.workload.running if pod.bound_at is not None), default=None)
    return began is not None and began >= max(due, other.workload.created)


class OverrunPolicy(EvictionPolicy):
    def __init__(self, session: Session, step: Step, late: Collection[Gang]) -> None:
        super().__init__(session, step)
        self._late, self.scope = late, step.gang

    def targets(self, listed: Targets) -> list[Target]:
        leaves = {gang.account for gang in self._late}
        return sorted((target for leaf in leaves for target in listed.in_leaf(leaf)), key=by_cost)

    def extends_to(self, gang: Gang) -> bool:
        return gang in self._late


def overrunning(session: Session, holder: Gang) -> set[Gang]:
    """The jobs that backfilled its reservation, and cost nothing to evict or have not ended when they said."""
    reservation, late = session.reservations.of(holder), set()
    for gang in (session.cache.gangs[key] for key in (reservation.passed_by if reservation else ())):
        if gang.workload.running and not _runs_as_backfill(gang, holder):
            continue
        end = gang.last_end([member for member in gang.members if member.state is BOUND], session.now)
        if session.reservations.is_free_to_evict(gang, holder):
            late.add(gang)
        elif end is not None:
            session.wake_times.add(end + OVERRUN_GRACE)
            if end + OVERRUN_GRACE <= session.now:
                late.add(gang)
    return late


def _runs_as_backfill(gang: Gang, holder: Gang) -> bool:
    """Pods that ran before the reservation was made are not at its mercy because one more was placed, or nominated."""
    if not (booking := memo_of(holder.workload).booking) or gang.key not in booking.passed_by:
        return False
    return any(pod.bound_at is None or pod.bound_at >= booking.since for pod in gang.workload.running)
