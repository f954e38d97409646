"""Whether evicting is worth it: the wait that a step is spared, against the work that its victims lose."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scheduler_core.cache.step import Step
from scheduler_core.cycle.evictions.cost import Costs
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.targets import Victim
from scheduler_core.cycle.session import Session
from scheduler_core.workloads.workload import FREE_RUN_TIME


class Offer(NamedTuple):
    """The cheapest victims for a step. Losses are sizes times seconds."""

    jobs: tuple[str, ...]
    loss: int
    growth: int  # Of the loss, each second.
    most: float  # What checkpoints hold the loss to.
    within: int | None  # How long an entitled step waits at most. None for no deadline.
    rests_on_share: bool  # If so, the deadline's clock runs only while its leaf waits within its share.
    start: int | None = None  # When the step is expected to start with no eviction.


class Price:
    def __init__(self, session: Session, costs: Costs, expected_start: Callable[[Step], int | None]) -> None:
        self._session, self._costs, self._expected_start = session, costs, expected_start

    def offer(self, victims: Sequence[Victim], policy: EvictionPolicy) -> Offer:
        loss, growth, most = 0, 0, 0.0
        for victim in victims:
            workload = victim.gang.workload
            redone = self._costs.redone(victim.gang, victim.running) if victim.whole else 0
            loss, most = loss + redone, most + redone
            for member in victim.running:
                size, every = self._costs.size(member.charge), workload.checkpoint_every(member.pod)
                seconds = workload.at_stake(member.pod, self._session.now)
                loss += size * seconds * (seconds > FREE_RUN_TIME)
                growth += size * (seconds != every)
                most += math.inf if every is None else size * every
        jobs = tuple(sorted({victim.gang.key for victim in victims if victim.running}))
        return Offer(jobs, loss, growth, most, policy.deadline(victims), policy.rests_on_share)

    def with_start(self, offer: Offer, step: Step) -> Offer:
        """Call it while the victims are in their places."""
        return offer._replace(start=self._expected_start(step))

    def most_gain(self, step: Step) -> float:
        """With no deadline, victims that lose more will never be worth it."""
        start = self._expected_start(step)
        return math.inf if start is None else self._gain(step, start)

    def too_dear_until(self, policy: EvictionPolicy, until: int) -> Offer:
        """Stands for any victims that lose too much to be worth it before then. It names none."""
        step, start = policy.step, self._expected_start(policy.step)
        gain = (
            self._costs.size(step.ask.charge) * (until - step.waits_since) if start is None else self._gain(step, start)
        )
        return Offer((), gain + 1, 0, math.inf, policy.deadline(()), policy.rests_on_share, start)

    def evict_at(self, step: Step, offer: Offer) -> int | None:
        """When the step will take these victims, which may be now. None if it starts first, or never will."""
        now, size, times = self._session.now, self._costs.size(step.ask.charge), []
        if offer.within is not None:
            entitled_since = self._session.past_use.entitled_since(step.gang.account) if offer.rests_on_share else 0
            due = max(step.waits_since, entitled_since) + offer.within
            if offer.start is None or offer.start > max(due, now) + offer.within:
                times.append(due)
        if offer.start is not None:
            times += [now] if self._gain(step, offer.start) >= offer.loss else []
        elif (short := offer.loss - size * (now - step.waits_since)) <= 0:
            times.append(now)
        elif size:
            # With no end in sight, the time that it has waited stands in for its gain, which so grows with the loss.
            times += [now + math.ceil(short / (size - offer.growth))] if size > offer.growth else []
            times += [step.waits_since + math.ceil(offer.most / size)] if offer.most < math.inf else []
        return max(min(times), now) if times else None

    def _gain(self, step: Step, start: int) -> int:
        """Of starting now, for a step that would otherwise start then."""
        return self._costs.size(step.ask.charge) * (start - self._session.now)
