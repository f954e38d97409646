"""Guests: pods with no accelerator, on nodes that have some. Where they strand those, a step may evict them."""

from collections.abc import Sequence

import numpy as np

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import Member
from scheduler_core.cache.step import Step
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.reclaim import reclaim_within
from scheduler_core.cycle.evictions.targets import Target, Targets, Victim, is_guest_in
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import NOMINATED
from scheduler_core.nodes.rules import Mask
from scheduler_core.queues.accounts import Limit, obstacles

# Once a cycle has evicted this many, the rest wait for the next. Thousands at once would take it many seconds.
MOST_GUESTS = 200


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

    def __init__(self, session: Session, step: Step, *, cancels_only: bool) -> None:
        super().__init__(session, step)
        self._within, self._cancels_only = reclaim_within(step), cancels_only
        self.is_priced = self.gives_respite = self._within > 0
        self.scope = "guests", cancels_only

    def targets(self, listed: Targets) -> list[Target]:
        return listed.guests_in(self.step.pool)

    def extends_to(self, gang: Gang) -> bool:
        return gang is not self.step.gang

    def usable_nodes(self) -> Mask:
        """Those with accelerators free for one of its pods."""
        needs_of, ranking = self.session.cache.occupancy.profiles.accelerator_needs, self.session.capacity.ranking
        slots = [ranking(needs_of(profile.needs), NOMINATED).slots for profile, _ in self.step.runs]
        return np.asarray(np.logical_or.reduce(slots))

    def allows(self, target: Target, members: Sequence[Member], taken: Sequence[Victim]) -> bool:
        if self._cancels_only and any(member.pod.node for member in members):
            return False
        return is_guest_in(self.session.columns, self.step.pool, members) and super().allows(target, members, taken)

    def deadline(self, victims: Sequence[Victim]) -> int:
        return self._within
