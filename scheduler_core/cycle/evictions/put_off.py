"""Most searches only find victims that are not worth it yet. Where nobody reads their names, such a search is put off.

That is so in a simulation, which knows when it will plan next. docs/performance.md says what this saves.
"""

from collections.abc import Callable, Hashable

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.step import Step
from scheduler_core.cycle.evictions.least_loss import LeastLoss
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.price import Offer, Price
from scheduler_core.cycle.session import Session


class PutOffSearches:
    def __init__(
        self, session: Session, price: Price, least_loss: LeastLoss, needs_deferral: Callable[[Gang], bool]
    ) -> None:
        """`needs_deferral` says whether a job would reserve room only if its reclaim were deferred."""
        self._session, self._price, self._least_loss, self._needs_deferral = session, price, least_loss, needs_deferral
        self._by_case: dict[Hashable, tuple[EvictionPolicy, Offer]] = {}

    def add(self, case: Hashable, policy: EvictionPolicy) -> bool:
        """Says whether this search is put off, because nothing could come of it before the next plan."""
        until = self._session.next_plan
        if until is None or not policy.is_priced or self._needs_deferral(policy.step.gang) or policy.is_hopeless():
            return False
        # Expected starts are remembered for the cycle, so one that a search may never ask for must leave no trace.
        with self._session.statement.attempt() as attempt:
            offer = self._price.too_dear_until(policy, until)
            if not (self._can_wait(policy.step, offer) and self._least_loss.is_at_least(offer.loss, policy, until)):
                return False
            attempt.commit()
        self._session.wake_times.add(until)
        if offer.within is not None:
            self._by_case[case] = policy, offer
        return True

    def covers(self, case: Hashable, step: Step) -> bool:
        """Whether the search of a like step was put off, and this step can wait as well."""
        found = self._by_case.get(case) if self._by_case else None
        return found is not None and not self._needs_deferral(step.gang) and self._can_wait(step, found[1])

    def take(self, case: Hashable) -> tuple[EvictionPolicy, Offer] | None:
        return self._by_case.pop(case, None) if self._by_case else None

    def clear(self) -> None:
        self._by_case.clear()

    def _can_wait(self, step: Step, offer: Offer) -> bool:
        times, until = (self._price.evict_at(step, offer), offer.start), self._session.next_plan
        return until is not None and all(time is None or time >= until for time in times)
