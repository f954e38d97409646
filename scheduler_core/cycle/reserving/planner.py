"""Who gets a reservation, and for how long."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from scheduler_core.cache.gang import Gang, by_order
from scheduler_core.cache.step import Step
from scheduler_core.cycle.allocation import is_at_a_limit
from scheduler_core.cycle.order import leaves_in_turn
from scheduler_core.cycle.reservations import Line, Reservation, line_of
from scheduler_core.cycle.reserving.lookahead import reservation_on, soonest_nodes
from scheduler_core.cycle.reserving.turns import expected_run_time, has_turn, turn_at
from scheduler_core.cycle.session import Session
from scheduler_core.model.objects import Booking, JobMemo
from scheduler_core.model.pod_state import NOMINATED
from scheduler_core.nodes.placement import fits
from scheduler_core.queues.accounts import obstacles
from scheduler_core.workloads.workload import memo_of

MOST_RESERVATIONS = 16
_MOST_ATTEMPTS = 24
# A reservation lapses this long after it should have been met. The term doubles each time, so that slow jobs are
# outlasted in the end, and a rest follows each, so that room is kept in vain for a quarter of the time at most.
FIRST_TERM = 30 * 60
LONGEST_TERM = 24 * 3600
RESTS_PER_TERM = 3
# A reservation with a known time is backfilled meanwhile, so it costs much less and may stand for longer.
TERMS_WITH_A_TIME = 8


class ReservationPlanner:
    def __init__(self, session: Session) -> None:
        self._session, self._reservations, self._standing = session, session.reservations, session.reservations.standing
        self._considered: dict[Line, Gang] = {}  # The first job of each line that has had its turn to reserve.
        self._attempts = 0
        self._starts: dict[Hashable, int | None] = {}

    def renew(self) -> None:
        """Hands out the reservations of the cycle before anew, and to the leaves whose turn now comes before theirs.

        A job whose turn has come goes first. Otherwise each job that it holds up would reserve its room, and take it.
        """
        session = self._session
        booked = {
            line_of(gang) for gang in session.waiting if gang.workload.memo and _booking(gang) and not gang.blocked
        }
        on_their_turn, others = list[Step](), list[Step]()
        lines = [(leaf, pool) for pool in sorted({own for _, own in booked}) for leaf in leaves_in_turn(session, pool)]
        for leaf, pool in lines:
            gangs = sorted(session.waiting_in[leaf], key=by_order)
            if first := next((g for g in gangs if g.home == pool and self._may_reserve(g) and g.steps()), None):
                if has_turn(session, step := first.steps()[0]):
                    on_their_turn.append(step)
                elif any(pool == other for _, other in booked):
                    others.append(step)
            booked.discard((leaf, pool))
        for step in on_their_turn + others:
            self.consider(step)

    def consider(self, step: Step) -> None:
        """Reserves for a step that waits, if it is the first gang of its leaf that may, in its node pool."""
        gang = step.gang
        if not (self._is_first_in_line(gang) and self._may_reserve(gang)) or self._session.protected.obstacle(step):
            return
        self._considered[line := line_of(gang)] = gang
        self._session.statement.reserve(())
        self._standing.pop(line, None)
        memo = self._current_memo(gang)
        may_reserve = memo.rests_until is None and len(self._standing) < MOST_RESERVATIONS
        if may_reserve and (reservation := self._find(step, memo.booking)):
            reservation.passed_by.update(filter(self._runs, memo.booking.passed_by if memo.booking else ()))
            reservation.turn_at = turn_at(self._session, step)
            self._standing[line] = reservation

    def expected_start(self, step: Step) -> int | None:
        """When it would fit, as the pods in its way end or it stops holding out. None where that is unknown."""
        start, until = self._start_by_ends(step), step.gang.holds_out_until
        if until is None or is_at_a_limit(self._session, step):
            return start
        return min(start or until, until) if fits(self._session.capacity, tuple(step.runs), NOMINATED) else start

    def _start_by_ends(self, step: Step) -> int | None:
        own, now, in_the_way = self._reservations.of(step.gang), self._session.now, self._session.statement.reserved
        start = own.at if own and own.step.pool == step.pool else self._soonest_start(step, frozenset())
        if start is None or start > now:
            return start
        # There is room, but it is reserved. So it waits until other room comes free, or until a holder has started.
        elsewhere = self._soonest_start(step, frozenset(node for other in in_the_way for node in other.nodes))
        times = (elsewhere, *(other.at for other in in_the_way))
        return min((time for time in times if time is not None and time > now), default=None)

    def _soonest_start(self, step: Step, taken: frozenset[int]) -> int | None:
        limited = {obstacle.account for obstacle in obstacles(step.gang.account, step.ask)} - {self._session.root}
        if (case := (step.runs, frozenset(limited), taken)) not in self._starts and len(self._starts) < _MOST_ATTEMPTS:
            with self._session.statement.attempt():
                self._session.statement.reserve(())
                nodes = soonest_nodes(self._session, step, taken)
                found = reservation_on(self._session, step, nodes) if nodes else None
            self._starts[case] = found.at if found else None
            self._session.statement.on_undo(partial(self._starts.pop, case))
        return self._starts.get(case)

    def note_placement(self, step: Step, binding: Sequence[Reservation]) -> bool:
        """Notes which of the reservations that bound it the step has backfilled. Says whether it has ended its own."""
        nodes, leaf = {member.node for member in step.members}, step.gang.account
        for reservation in binding:
            if reservation.gang.account is leaf or not nodes.isdisjoint(reservation.nodes):
                reservation.passed_by.add(step.gang.key)
        if own := self._reservations.of(step.gang):
            if own.turn_at == self._session.now:
                self._session.pinned.update(step.members)
                self._session.respites[step.gang] = expected_run_time(step)
            self._session.statement.reserve(())
            del self._standing[line_of(step.gang)], self._considered[line_of(step.gang)]
            return True
        return False

    def memo_after(self, gang: Gang) -> JobMemo:
        if gang.complete or not gang.placeable:
            return replace(memo_of(gang.workload), booking=None, lapses=0, rests_until=None)
        memo, reservation = self._current_memo(gang), self._reservations.of(gang)
        if reservation is None:
            return replace(memo, booking=None)
        old, names = memo.booking or Booking(since=self._session.now), self._session.capacity.nodes.nodes
        booking = Booking(
            since=old.since,
            promised=reservation.at if old.promised is None else old.promised,
            at=reservation.at,
            nodes=tuple(names[node].name for node in reservation.nodes),
            passed_by=tuple(sorted(reservation.passed_by)),
        )
        return replace(memo, booking=booking)

    def wake_times(self) -> Iterator[int]:
        """When each reservation that holds up another job lapses. The start of one frees nothing, so needs no cycle."""
        for reservation in self._standing.values():
            if reservation.has_refused:
                yield lapses_at(self.memo_after(reservation.gang))

    def needs_deferral(self, gang: Gang) -> bool:
        """Whether it would reserve now only if its reclaim were deferred."""
        return self._is_open_to(gang) and self._is_first_in_line(gang) and not self._has_waited(gang)

    def _is_first_in_line(self, gang: Gang) -> bool:
        earlier = self._considered.get(line_of(gang))
        return not earlier or earlier.complete or earlier.order > gang.order

    def _may_reserve(self, gang: Gang) -> bool:
        return self._is_open_to(gang) and (gang in self._session.deferred or self._has_waited(gang))

    def _is_open_to(self, gang: Gang) -> bool:
        return self._session.settings.reserve_after is not None and not gang.complete

    def _has_waited(self, gang: Gang) -> bool:
        """Long enough to reserve. One that is overdue has."""
        session, workload = self._session, gang.workload
        if workload.created <= session.now - (session.settings.reserve_after or 0):
            # A file need not say when a job came, and then its wait is unknown.
            return (workload.group or workload.pods[0]).created is not None
        return gang.overdue or _booking(gang) is not None

    def _current_memo(self, gang: Gang) -> JobMemo:
        memo, now = memo_of(gang.workload), self._session.now
        if memo.booking and lapses_at(memo) <= now:
            rests_until = lapses_at(memo) + RESTS_PER_TERM * _term(memo)
            memo = replace(memo, booking=None, lapses=memo.lapses + 1, rests_until=rests_until)
        return replace(memo, rests_until=None) if memo.rests_until is not None and memo.rests_until <= now else memo

    def _find(self, step: Step, booking: Booking | None) -> Reservation | None:
        """It stays with nodes that are draining for it, unless they have come to take longer than others would."""
        session, kept = self._session, None
        taken = {node for reservation in self._standing.values() for node in reservation.nodes}
        if booking:
            index = session.capacity.nodes.index
            nodes = [index[name] for name in booking.nodes if name in index]
            if len(nodes) == len(step.members) and taken.isdisjoint(nodes):
                kept = reservation_on(session, step, nodes)
            is_on_time = kept and (booking.at is None or (kept.at is not None and kept.at <= booking.at))
            if is_on_time and not self._has_windfall(step, [*taken, *nodes]):
                return kept
        self._attempts += 1
        soonest = soonest_nodes(session, step, taken) if self._attempts <= _MOST_ATTEMPTS else None
        fresh = reservation_on(session, step, soonest) if soonest else None
        if kept and (fresh is None or fresh.at is None or (kept.at is not None and kept.at <= fresh.at)):
            return kept
        return fresh

    def _has_windfall(self, step: Step, reserved: list[int]) -> bool:
        """Jobs that overrun end unannounced. Their room would else go to the next such job, and never be reserved."""
        if not self._reservations.overruns.found:
            return False
        rankings = (self._session.capacity.ranking(profile.needs, NOMINATED) for profile, _ in step.runs)
        return any(ranking.total > ranking.slots[list(set(reserved))].sum() for ranking in rankings)

    def _runs(self, job: str) -> bool:
        gang = self._session.cache.gangs.get(job)
        return gang is not None and gang.started


def _booking(gang: Gang) -> Booking | None:
    return gang.workload.memo.booking if gang.workload.memo else None


def lapses_at(memo: JobMemo) -> int:
    booking = memo.booking or Booking(since=0)
    terms = 1 if booking.at is None else TERMS_WITH_A_TIME
    return (booking.since if booking.promised is None else booking.promised) + terms * _term(memo)


def _term(memo: JobMemo) -> int:
    return min(FIRST_TERM << min(memo.lapses, 16), LONGEST_TERM)
