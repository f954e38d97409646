"""Who gets a reservation, and for how long."""

from collections.abc import Iterator

from msgspec.structs import replace

from scheduler_core.cache.gang import Gang, Step
from scheduler_core.cycle.reservations.lookahead import hold_on, soonest_nodes
from scheduler_core.cycle.reservations.reservation import Hold
from scheduler_core.cycle.state import CycleState
from scheduler_core.model.objects import Booking, JobMemo
from scheduler_core.queues.accounts import Account
from scheduler_core.workloads.workload import memo_of

MOST_RESERVATIONS = 16
_MOST_ATTEMPTS = 24
# A reservation lapses this long after it should have been met. The term doubles each time, so that slow jobs are
# outlasted in the end, and a rest follows each, so that room is kept in vain for a quarter of the time at most.
FIRST_TERM = 30 * 60
LONGEST_TERM = 24 * 3600
RESTS_PER_TERM = 3
# One whose time is known, and only slips, is backfilled meanwhile and so costs much less.
TERMS_WITH_A_TIME = 8


class Desk:
    def __init__(self, state: CycleState) -> None:
        self._state, self._book = state, state.book
        self._considered: dict[Account, Gang] = {}  # The first job of each leaf that has had its turn to reserve.
        self._attempts = 0

    def renew(self) -> None:
        """Takes up the reservations of the cycle before, in their order of seniority."""
        booked = [
            (gang.workload.memo.booking.since, gang.key, gang)
            for gang in self._state.waiting
            if gang.workload.memo and gang.workload.memo.booking
        ]
        for _, _, gang in sorted(booked):
            if steps := gang.steps():
                self.consider(steps[0])

    def consider(self, step: Step) -> None:
        """Call it for a step that waits."""
        state, gang, patience = self._state, step.gang, self._state.policy.reserve_after
        if patience is None or gang.complete or gang.workload.created > state.now - patience:
            return
        # A file need not say when a job came, and then its wait is unknown.
        if (gang.workload.group or gang.workload.pods[0]).created is None:
            return
        earlier = self._considered.get(gang.account)
        if earlier and not earlier.complete and earlier.order <= gang.order:
            return
        self._considered[gang.account] = gang
        self._book.keep(())
        self._book.holds.pop(gang.account, None)
        memo = self._current_memo(gang)
        if (
            memo.rests_until is None
            and len(self._book.holds) < MOST_RESERVATIONS
            and (hold := self._find(step, memo.booking))
        ):
            hold.passed_by.update(key for key in (memo.booking.passed_by if memo.booking else ()) if self._runs(key))
            self._book.holds[gang.account] = hold

    def note_placement(self, step: Step) -> bool:
        """Says whether that ends a reservation."""
        if self._book.hold_of(step.gang):
            self._book.keep(())
            del self._book.holds[step.gang.account]
            return True
        nodes, leaf = {member.node for member in step.members}, step.gang.account
        near = [hold for other, hold in self._book.holds.items() if other is leaf or not nodes.isdisjoint(hold.nodes)]
        for hold in self._book.binding(step) if near else ():
            if hold in near:
                hold.passed_by.add(step.gang.key)
        return False

    def memo_after(self, gang: Gang) -> JobMemo:
        if gang.complete or not gang.placeable:
            return replace(memo_of(gang.workload), booking=None, lapses=0, rests_until=None)
        memo, hold = self._current_memo(gang), self._book.hold_of(gang)
        if hold is None:
            return replace(memo, booking=None)
        old, names = memo.booking or Booking(since=self._state.now), self._state.room.nodes.nodes
        booking = Booking(
            since=old.since,
            promised=hold.at if old.promised is None else old.promised,
            at=hold.at,
            nodes=tuple(names[node].name for node in hold.nodes),
            passed_by=tuple(sorted(hold.passed_by)),
        )
        return replace(memo, booking=booking)

    def wake_times(self) -> Iterator[int]:
        """When a reservation that holds someone up lapses. One that starts lets no job start, so it can wait."""
        for hold in self._book.holds.values():
            if hold.has_refused:
                yield lapses_at(self.memo_after(hold.gang))

    def _current_memo(self, gang: Gang) -> JobMemo:
        memo, now = memo_of(gang.workload), self._state.now
        if memo.booking and lapses_at(memo) <= now:
            rests_until = lapses_at(memo) + RESTS_PER_TERM * _term(memo)
            memo = replace(memo, booking=None, lapses=memo.lapses + 1, rests_until=rests_until)
        return replace(memo, rests_until=None) if memo.rests_until is not None and memo.rests_until <= now else memo

    def _find(self, step: Step, booking: Booking | None) -> Hold | None:
        """It stays with nodes that are draining for it, unless they have come to take longer than others would."""
        state, kept = self._state, None
        taken = {node for hold in self._book.holds.values() for node in hold.nodes}
        if booking:
            nodes = [state.room.nodes.index[name] for name in booking.nodes if name in state.room.nodes.index]
            if len(nodes) == len(step.members) and taken.isdisjoint(nodes):
                kept = hold_on(state, step, nodes)
            if kept and (booking.at is None or (kept.at is not None and kept.at <= booking.at)):
                return kept
        self._attempts += 1
        soonest = soonest_nodes(state, step, taken) if self._attempts <= _MOST_ATTEMPTS else None
        fresh = hold_on(state, step, soonest) if soonest else None
        if kept and (fresh is None or fresh.at is None or (kept.at is not None and kept.at <= fresh.at)):
            return kept
        return fresh

    def _runs(self, job: str) -> bool:
        gang = self._state.census.gangs.get(job)
        return gang is not None and gang.started


def lapses_at(memo: JobMemo) -> int:
    booking = memo.booking or Booking(since=0)
    terms = 1 if booking.at is None else TERMS_WITH_A_TIME
    return (booking.since if booking.promised is None else booking.promised) + terms * _term(memo)


def _term(memo: JobMemo) -> int:
    return min(FIRST_TERM << min(memo.lapses, 16), LONGEST_TERM)
