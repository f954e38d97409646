"""Guests: pods with no accelerator, on nodes that have some. Where they strand those, a step may evict them."""

from collections.abc import Sequence

from scheduler_core.cache.gang import NO_NODE, Gang, Member, Step
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.reclaim import reclaim_within
from scheduler_core.cycle.evictions.targets import Target, Targets, Victim
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import NOMINATED
from scheduler_core.queues.accounts import Limit, obstacles


def is_stranded(session: Session, step: Step) -> bool:
    """Whether the accelerators that it needs are free, both on nodes and under its limits."""
    columns, needs_of = session.columns, session.cache.occupancy.profiles.accelerator_needs
    if step.pool not in columns.hosts or not columns.has_accelerator(step.ask.charge):
        return False
    for profile, count in step.runs:
        if session.capacity.ranking(needs_of(profile.needs), NOMINATED).total < count:
            return False
    return all(
        limit is Limit.HOLDING and account is session.root and column not in columns.accelerators
        for limit, account, column, _ in obstacles(step.gang.account, step.ask)
    )


class GuestPolicy(EvictionPolicy):
    cause = "reclaimed"
    scope = "guests"

    def __init__(self, session: Session, step: Step, *, cancels_only: bool) -> None:
        super().__init__(session, step)
        self._within, self._cancels_only = reclaim_within(step), cancels_only
        self.is_priced = self.gives_respite = self._within > 0
        self._columns = session.columns.of_pool(step.pool)

    def targets(self, listed: Targets) -> list[Target]:
        return listed.guests_in(self.step.pool)

    def extends_to(self, gang: Gang) -> bool:
        return gang is not self.step.gang

    def allows(self, target: Target, members: Sequence[Member], taken: Sequence[Victim]) -> bool:
        columns = self.session.columns
        if any(columns.has_accelerator(m.request) or (self._cancels_only and m.pod.node) for m in members):
            return False
        is_here = any(m.node != NO_NODE and m.charge and m.charge[0][0] in self._columns for m in members)
        return is_here and super().allows(target, members, taken)

    def deadline(self, victims: Sequence[Victim]) -> int:
        return self._within
