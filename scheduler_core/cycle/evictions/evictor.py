"""Makes room for one step at a time: tries each eviction policy that applies, and places the step."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter, gt

from scheduler_core.cache.gang import Gang, by_key
from scheduler_core.cache.member import Member
from scheduler_core.cache.step import Step
from scheduler_core.cycle.allocation import place
from scheduler_core.cycle.evictions.by_domain import DomainSearch
from scheduler_core.cycle.evictions.cost import Costs
from scheduler_core.cycle.evictions.guests import MOST_GUESTS, GuestPolicy, is_stranded
from scheduler_core.cycle.evictions.least_loss import LeastLoss
from scheduler_core.cycle.evictions.moves import MovePolicy, may_move_for
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.preemption import EntitledLeaves, OverrunPolicy, PreemptionPolicy, overrunning
from scheduler_core.cycle.evictions.price import Offer, Price
from scheduler_core.cycle.evictions.put_off import PutOffSearches
from scheduler_core.cycle.evictions.reclaim import Borrowers, RecallPolicy, ReclaimPolicy
from scheduler_core.cycle.evictions.search import COSTLY
from scheduler_core.cycle.evictions.targets import Targets, Victim
from scheduler_core.cycle.evictions.victims import Victims
from scheduler_core.cycle.reservations import Line
from scheduler_core.cycle.session import Session
from scheduler_core.model.plan import Deferral
from scheduler_core.model.pod_state import WAITING
from scheduler_core.nodes.layout import layout_of
from scheduler_core.queues.accounts import UNLIMITED, Account, levels_within_deserved

_priority = attrgetter("priority")


class Evictor:
    def __init__(
        self, session: Session, expected_start: Callable[[Step], int | None], needs_deferral: Callable[[Gang], bool]
    ) -> None:
        costs = Costs(session)
        self._session, self._targets, self.victims = session, Targets(session, costs), Victims(session)
        self._price, self._least_loss = Price(session, costs, expected_start), LeastLoss(session, costs)
        self._put_off = PutOffSearches(session, self._price, self._least_loss, needs_deferral)
        self._entitled, self._borrowers = EntitledLeaves(session), Borrowers()
        self._guests_taken = 0
        self._lowest_priority: dict[Account, int] = {}
        # Searches that are not worth repeating until something is placed, with the reclaim that each had to defer.
        self._failed: dict[Hashable, Offer | None] = {}
        self._offers: dict[Gang, Offer] = {}  # Of the deferred jobs.
        self._later_moves: dict[Gang, Deferral] = {}
        self._moved_for: dict[Line, Gang] = {}  # Only the first gang of a line looks for moves.
        self._costly_failures: dict[Hashable, int] = {}  # For the whole cycle, with the fewest pods that failed.

    def note_placement(self, gang: Gang) -> None:
        self._targets.note_growth(gang)
        self._note_change(gang.account)
        self._failed.clear()
        self._put_off.clear()
        self._session.deferred.pop(gang, None)
        self._later_moves.pop(gang, None)

    def make_room(self, step: Step, *, cancels_only: bool = False) -> bool:
        """Call it where `allocate` has just failed, so that the step stays clear of the same reservations."""
        gang, session = step.gang, self._session
        displaced = cancels_only or self.victims.include(gang) or not session.displaced.isdisjoint(step.members)
        reservations = session.reservations.of(gang), session.statement.reserved
        case = gang.account, gang.rank, displaced, step.ask, step.runs, reservations
        if step.is_at_home:
            session.deferred.pop(gang, None)
        if not gang.may_evict or session.protected.obstacle(step):
            return False
        # If a later policy has deferred the like step, this one must be deferred with it.
        if self._put_off.covers(case, step) and not self._failed[case]:
            return False
        if put_off := self._put_off.take(case):
            self._failed[case] = self._search_after_all(*put_off) or self._failed[case]
        if case in self._failed and ((offer := self._failed[case]) is None or self._defers(step, offer)):
            return False
        self._failed[case] = None
        for policy in self._policies(step, displaced):
            # A long search that failed is not repeated for the same pods, or more of them, from a neighbouring queue.
            kind = policy.scope, frozenset(profile for profile, _ in step.runs), layout_of(step.runs)
            failed = (self._costly_failures.get((kind, heeded), UNLIMITED) for heeded in (None, policy.respites_heeded))
            if len(step.members) >= min(failed) or self._put_off.add(case, policy):
                continue
            search = DomainSearch(policy, self._targets)
            victims, offer = self._take(policy, search)
            if victims:
                self._place(policy, victims)
                self._targets.tidy(search.reached)
                return True
            if offer and offer.within is not None:
                self._failed[case] = offer
            elif not offer and search.looked_at > COSTLY:
                heeded = policy.respites_heeded if policy.has_met_a_respite else None
                self._costly_failures[kind, heeded] = len(step.members)
        return False

    def cancel(self, gang: Gang, members: Sequence[Member]) -> None:
        """Sends pods that this plan placed back to wait their turn, unless the rest of the plan rests on them."""
        session = self._session
        is_needed = self.victims.include(gang) or any(session.statement.relies_on(member, gang) for member in members)
        if members and not is_needed and session.pinned.isdisjoint(members):
            session.statement.unplace(gang, members)
            self.note_placement(gang)

    def deferrals(self) -> list[Deferral]:
        """Once the passes are over. The walk skips jobs like one that waits: if that one is deferred, so are they."""
        for gang, like in self._session.lookalikes.items():
            if like in self._session.deferred and not gang.started:
                self._session.deferred.pop(gang, None)
                self._defers(gang.steps()[0], self._offers[like])
        return sorted((self._later_moves | self._session.deferred).values())

    def put_back_unneeded(self) -> bool:
        """Says whether any victim was put back."""
        return self._put_back(list(self.victims.taken_for), may_move_step=True)

    def _policies(self, step: Step, displaced: bool) -> Iterator[EvictionPolicy]:
        """In the order in which they are tried. A step that this plan has displaced evicts no running pod."""
        session, leaf = self._session, step.gang.account
        if session.columns.hosts and self._guests_taken < MOST_GUESTS and is_stranded(session, step):
            yield GuestPolicy(session, step, cancels_only=displaced)
        if not displaced and (late := overrunning(session, step.gang)):
            yield OverrunPolicy(session, step, late)
        if (session.loans.of or not displaced) and (levels := levels_within_deserved(leaf, step.ask)):
            yield (RecallPolicy if displaced else ReclaimPolicy)(session, step, levels, self._borrowers)
        if leaf not in self._lowest_priority:
            self._lowest_priority[leaf] = min(map(_priority, session.by_leaf[leaf]))
        if step.gang.priority > self._lowest_priority[leaf]:
            yield PreemptionPolicy(session, step, self._entitled, cancels_only=displaced)
        may_move = not displaced and may_move_for(session, step)
        if may_move and self._moved_for.setdefault((leaf, step.pool), step.gang) is step.gang:
            yield MovePolicy(session, step, self._price.most_gain(step))

    def _take(self, policy: EvictionPolicy, search: DomainSearch) -> tuple[list[Victim], Offer | None]:
        """Evicts the victims that the search finds. If they are not worth it yet, it gives their price instead."""
        statement = self._session.statement
        with statement.attempt() as attempt:
            victims = search.run() or []
            offer = self._price.offer(victims, policy) if victims and policy.is_priced else None
            if not (offer and offer.loss):
                attempt.commit()
                return victims, None
        if self._defers(policy.step, offer := self._price.with_start(offer, policy.step)):
            return [], offer
        for victim in victims:
            statement.evict(victim.gang, victim.members, whole=victim.whole)
        return victims, None

    def _search_after_all(self, policy: EvictionPolicy, stand_in: Offer) -> Offer | None:
        with self._session.statement.attempt():
            victims = DomainSearch(policy, self._targets).run()
            return self._price.offer(victims, policy)._replace(start=stand_in.start) if victims else None

    def _defers(self, step: Step, offer: Offer) -> bool:
        session, at = self._session, self._price.evict_at(step, offer)
        if at == session.now:
            return False
        # Also at its expected start, since nothing else happens if the pods in its way overrun.
        session.wake_times.update(time for time in (at, offer.start) if time is not None)
        if offer.within is not None and (when := at or offer.start):
            if step.gang not in session.deferred or when < session.deferred[step.gang].at:
                session.deferred[step.gang] = Deferral(step.gang.key, when, offer.jobs if at else ())
                self._offers[step.gang] = offer
                (session.stranded.discard if offer.rests_on_share else session.stranded.add)(step.gang)
        elif at:
            self._later_moves[step.gang] = Deferral(step.gang.key, at, offer.jobs)
        return True

    def _place(self, policy: EvictionPolicy, victims: list[Victim]) -> None:
        step, neighbours = policy.step, self.victims.on_nodes_of(victims)
        self.victims.add(victims, policy)
        # Not `allocate`: the victims' leaves now hold less, which could make one more reservation bind the step. It
        # would then stay unplaced, its victims would be put back, and so on for ever.
        if not place(self._session, step):
            raise AssertionError(f"Room was made for {step.gang.key}, and it does not fit.")
        policy.finish(victims)
        if isinstance(policy, GuestPolicy):
            self._guests_taken += sum(len(victim.running) for victim in victims)
        for victim in victims:
            self._note_change(victim.gang.account)
            self._session.displaced.update(victim.members)
        if any(victim.running for victim in victims):
            self._session.pinned.update(step.members)
        self.note_placement(step.gang)
        # The new victims may have freed enough for earlier ones to stay. They get that room before the next step does.
        self._put_back(neighbours, may_move_step=False)

    def _put_back(self, victims: list[Victim], *, may_move_step: bool) -> bool:
        spared = [v for v in reversed(victims) if self.victims.put_back(v, may_move_step=may_move_step)]
        for victim in spared:
            self.note_placement(victim.gang)
        # What their leaves placed meanwhile may have been within the share only without them.
        for leaf in dict.fromkeys(victim.gang.account for victim in spared):
            if leaf in self._session.statement.placed_in and any(map(gt, leaf.inside, leaf.deserved)):
                for gang in sorted(self._session.waiting_in[leaf], key=by_key):
                    self.cancel(gang, [member for member in gang.pending if member.state is not WAITING])
        return bool(spared)

    def _note_change(self, leaf: Account) -> None:
        self._entitled.note_change(leaf)
        self._borrowers.note_change(leaf)
        self._least_loss.note_change(leaf)
