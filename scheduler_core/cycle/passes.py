"""The two passes: first the steps that keep their queues within deserved, then those that borrow."""

from scheduler_core.cache.gang import Gang, Step
from scheduler_core.cycle.evictions.evictor import Evictor
from scheduler_core.cycle.order import surplus_steps, walk
from scheduler_core.cycle.reservations.planner import Desk
from scheduler_core.cycle.state import CycleState
from scheduler_core.model.pod_state import BOUND, NOMINATED, WAITING
from scheduler_core.queues.accounts import first_overuse

# After an eviction or the end of a reservation the round starts again, so that room left over is offered in order.
# That costs a walk each time, so once a cycle has walked this many jobs it finishes the round first. The next round
# then cancels what was out of turn.
_JOBS_WITH_RESTARTS = 2000


class Passes:
    def __init__(self, state: CycleState, evictor: Evictor, desk: Desk) -> None:
        self._state, self._evictor, self._desk = state, evictor, desk
        self._walked = self._placed = self._displaced = 0

    def run(self) -> None:
        while self._round() or self._evictor.put_back_unneeded():
            pass
        self._state.book.keep(())

    def _round(self) -> bool:
        """Says whether another round could place more."""
        placed, displaced = self._placed, self._displaced
        self._walked += len(self._state.waiting)
        for entitled_only in (True, False):
            for step in walk(self._state):
                before = self._displaced
                if (entitled_only and not _is_entitled(step)) or not self._try(step):
                    self._desk.consider(step)
                elif not entitled_only:
                    self._place_entitled_surplus(step.gang)
                if self._displaced > before and self._walked < _JOBS_WITH_RESTARTS:
                    return True
        if self._displaced > displaced:
            return True
        # A pod with pod affinity or a spread can come to fit because another pod was placed.
        return self._placed > placed and any(
            profile.peers and profile.peers.supports()
            for gang in self._state.waiting
            for step in (gang.steps() if gang.counts[WAITING] else ())
            for profile, _ in step.runs
        )

    def _place_entitled_surplus(self, gang: Gang) -> None:
        """A gang that borrows GPUs may have further pods that are within its queue's share of CPUs."""
        if gang.counts[WAITING] and gang.counts[BOUND] + gang.counts[NOMINATED] <= gang.minimum.size:
            for step in surplus_steps(gang):
                if _is_entitled(step):
                    self._try(step)

    def _try(self, step: Step) -> bool:
        if self._state.place_on_free_room(step):
            self._evictor.note_placement(step.gang)
        elif self._evictor.make_room(step):
            self._displaced += 1
        else:
            return False
        self._placed += 1
        self._displaced += self._desk.note_placement(step)
        return True


def _is_entitled(step: Step) -> bool:
    return first_overuse(step.gang.account, step.ask) is None
