"""The two passes, in each node pool: first the steps that keep their queues within deserved, then those that borrow.

The rounds end because each makes progress that no later one undoes. A step that pods are evicted for is placed at
once and pinned. A step that has been cancelled may only cancel lower priorities of its own leaf, and each loan once.
All loans are taken back only if a pod has since been evicted or cancelled for the first time, and once more
for steps that passed up their turn in one node pool for another.
"""

from itertools import chain, product
from operator import gt
from typing import Literal

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.step import Step
from scheduler_core.cycle.allocation import allocate
from scheduler_core.cycle.evictions.evictor import Evictor
from scheduler_core.cycle.loans import Loans
from scheduler_core.cycle.order import surplus_steps, walk
from scheduler_core.cycle.pool_steps import has_room_elsewhere, has_surplus_for_other_pools, prefers_another_pool
from scheduler_core.cycle.reserving.planner import ReservationPlanner
from scheduler_core.cycle.session import Session
from scheduler_core.model.pod_state import BOUND, NOMINATED, WAITING
from scheduler_core.queues.accounts import first_overuse

# An eviction, or the end of a reservation, can leave room over. The round then starts again, so that this room is
# offered in order. That costs a walk each time, so once a cycle has walked this many jobs it finishes the round first.
# The next round then cancels what was placed out of turn.
_JOBS_WITH_RESTARTS = 2000


class Passes:
    def __init__(self, session: Session, evictor: Evictor, planner: ReservationPlanner) -> None:
        self._session, self._evictor, self._planner = session, evictor, planner
        self._walked = self._placed = self._freed = 0
        self._displaced_at_first_loan = 0
        self._is_unfinished = False  # A step was left for another pool, whose walk may be over or may not take it.
        self._passed_up: set[Gang] = set()  # Those with such a step that was entitled here, and could have had room.
        self._came_back: set[Gang] = set()  # Those of them that were left waiting. They pass up no more turns.

    def run(self) -> None:
        while self._round() or self._evictor.put_back_unneeded() or self._take_back_loans():
            pass
        self._session.statement.reserve(())

    def _round(self) -> bool:
        """Says whether another round could place more."""
        placed, freed = self._placed, self._freed
        self._walked += len(self._session.waiting)
        self._is_unfinished = False
        for pool, entitled_only in product(self._session.pools, (True, False)):
            for step in walk(self._session, pool):
                before = self._freed
                self._offer(step, entitled_only=entitled_only)
                if self._freed > before and self._walked < _JOBS_WITH_RESTARTS:
                    return True
        return self._freed > freed or (
            self._placed > placed and (self._is_unfinished or self._any_waits_for_other_pods())
        )

    def _offer(self, step: Step, *, entitled_only: bool) -> None:
        """Places the step, or else lets it reserve."""
        if entitled_only and not _is_entitled(step):
            placed: bool | None = False
        elif step.gang.options:
            placed = self._try_among_pools(step, entitled_only=entitled_only)
        else:
            placed = self._try(step, is_loan=not (entitled_only or _is_entitled(step)))
        if placed is None:
            self._is_unfinished = True
        elif not placed and step.is_at_home:
            self._planner.consider(step)
        elif placed and step.gang.counts[WAITING]:
            self._is_unfinished |= has_surplus_for_other_pools(step)
            if not entitled_only:
                self._place_entitled_surplus(step.gang, step.pool)

    def _try_among_pools(self, step: Step, *, entitled_only: bool) -> bool | None:
        """None if it is left for another pool. Running pods are evicted only in the walk of its home, for any pool."""
        session = self._session
        if not (entitled_only and step.gang in self._came_back) and prefers_another_pool(session, step):
            if entitled_only:
                self._passed_up.add(step.gang)
            return None
        if self._try(step, is_loan=not _is_entitled(step), takes="nothing"):
            return True
        if not (step.is_at_home or step.pool in session.pools_with_new_guests):
            return False
        if has_room_elsewhere(session, step):
            return None
        if not step.is_at_home:
            return self._try(step, is_loan=not _is_entitled(step), takes="placements")
        others = step.origin.other_pools(step.pool) if step.origin and not entitled_only else ()
        return any(self._try(own, is_loan=not _is_entitled(own)) for own in chain([step], others))

    def _try(self, step: Step, *, is_loan: bool, takes: Literal["nothing", "placements", "pods"] = "pods") -> bool:
        session, claims = self._session, step.gang.claims
        # Asked first: once placed, the step would count twice, and seem to borrow.
        binding = session.reservations.binding(step)
        if allocate(session, step, binding):
            self._evictor.note_placement(step.gang)
        elif takes != "nothing" and self._evictor.make_room(step, cancels_only=takes == "placements"):
            self._freed += 1
        else:
            return False
        self._placed += 1
        self._freed += self._planner.note_placement(step, binding)
        if is_loan and step.members[0] not in session.pinned:
            if not session.loans.of:
                self._displaced_at_first_loan = len(session.displaced)
            session.loans.add(step, claims)
        if step.is_guest:
            session.pools_with_new_guests.add(step.pool)
        return True

    def _take_back_loans(self) -> bool:
        """An eviction can leave its leaf entitled to room that was lent before it. So can a pool that has filled up."""
        session = self._session
        came_back = set() if self._came_back else {gang for gang in self._passed_up if gang.counts[WAITING]}
        if not session.loans.of or (len(session.displaced) == self._displaced_at_first_loan and not came_back):
            return False
        self._came_back |= came_back
        loans, session.loans = session.loans, Loans()
        # A job that starts on its turn keeps its place, so those ahead of it in its leaf must keep theirs.
        on_their_turn = {gang.account for gang in session.respites}
        for gang, loan in reversed(loans.of.items()):
            # A loan in one node pool can free what minResources kept in another, and a reclaim may rest on that.
            has_freed = session.columns.pools and any(map(gt, loan.claims, gang.claims))
            if gang.account not in on_their_turn and not has_freed:
                self._evictor.cancel(gang, loan.placed)
        return True

    def _place_entitled_surplus(self, gang: Gang, pool: int) -> None:
        """A gang that has just borrowed GPUs may have further pods that are within its queue's share of CPUs."""
        if gang.counts[BOUND] + gang.counts[NOMINATED] <= gang.minimum.size:
            for step in filter(_is_entitled, surplus_steps(gang, pool)):
                self._offer(step, entitled_only=True)

    def _any_waits_for_other_pods(self) -> bool:
        """A pod with pod affinity or a spread, or that shares a claim, can come to fit because another was placed."""
        steps = (step for gang in self._session.waiting if gang.counts[WAITING] for step in gang.steps())
        profiles = (profile for step in steps for profile, _ in step.runs)
        return any(
            (p.pod_rules and p.pod_rules.supports()) or (p.needs.devices and p.needs.devices.shares) for p in profiles
        )


def _is_entitled(step: Step) -> bool:
    return first_overuse(step.gang.account, step.ask) is None
