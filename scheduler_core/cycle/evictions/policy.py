"""Who may be evicted for a step. The search asks only this class, and each ground for evicting is a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import Member
from scheduler_core.cache.step import Step
from scheduler_core.cycle.evictions.targets import Target, Targets, Victim
from scheduler_core.cycle.session import Session
from scheduler_core.model.objects import Pod
from scheduler_core.model.plan import Cause
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.nodes.rules import Mask
from scheduler_core.queues.accounts import Account
from scheduler_core.workloads.fallout import takes_others_with_it


class EvictionPolicy(ABC):
    cause: Cause = "preempted"
    retries = 1  # How often a search is worth repeating without the victims that `objections` gives.
    is_priced = False  # Whether the step's gain must cover its victims' loss.
    gives_respite = False  # Whether its victims are spared from such evictions for a while afterwards.
    rests_on_share = False  # Whether it is the step's deserved share that gives it the right.
    scope: Hashable  # Equal for two policies that choose among the same victims, but for respites.

    def __init__(self, session: Session, step: Step) -> None:
        self.session, self.step = session, step
        self._is_guest = step.is_guest
        self.has_met_a_respite = False  # Whether one may have kept a victim from it.
        self.ruled_out: set[Account] = set()  # Leaves of which `extends_to` has refused every job.

    @abstractmethod
    def targets(self, listed: Targets) -> list[Target]:
        """Cheapest first. It must include those of every job that `extends_to` accepts."""

    @abstractmethod
    def extends_to(self, gang: Gang) -> bool: ...

    def leaves(self) -> Iterable[Account]:
        """They include that of every job which `extends_to` accepts."""
        return self.session.by_leaf

    def usable_nodes(self) -> Mask:
        """Those on which room is worth making."""
        return np.asarray(np.logical_or.reduce([profile.needs.allowed for profile, _ in self.step.runs]))

    def is_hopeless(self) -> bool:
        """A quick test that spares the search."""
        return False

    def allows(self, target: Target, members: Sequence[Member], taken: Sequence[Victim]) -> bool:
        """Asked just before each victim is taken. What is refused here is refused on any ground."""
        gang, surplus = target.gang, target.member
        if (surplus and not gang.is_surplus(members)) or not self.session.pinned.isdisjoint(members):
            return False
        # They would take their room back from it, and so on for ever.
        if self._is_guest and any(self.session.columns.has_accelerator(member.request) for member in members):
            return False
        statement = self.session.statement
        if statement.attracted and any(statement.relies_on(member, None if surplus else gang) for member in members):
            return False
        if not (running := [member.pod for member in members if member.pod.node]):
            return True
        if surplus and (_take_others(running, gang) or gang.is_outage(members)):
            return False
        if self._is_spared(gang, len(members)):
            return False
        if self.session.columns.pools and self._guarantee_could_follow(gang, members):
            return False
        return self.session.protection.allows(running, (m.pod for victim in taken for m in victim.running))

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        """Asked once all victims are taken: those that must stay after all."""
        return []

    def deadline(self, victims: Sequence[Victim]) -> int | None:
        """For a priced policy: after how long a wait it takes these victims whatever they lose. None for never.

        With no victims, it is the shortest that any could have.
        """
        return None

    @property
    def respites_heeded(self) -> Hashable:
        """Equal for two policies that spare the same jobs. Never None."""
        return self.gives_respite

    def respite_of(self, gang: Gang) -> int:
        return gang.workload.memo.respite if self.gives_respite and gang.workload.memo else 0

    def spared_until(self, gang: Gang, *, whole: bool) -> int:
        """A respite keeps a job running, and so covers a surplus pod only if that is its last."""
        now, respite = self.session.now, self.respite_of(gang) if whole else 0
        spared_for = max(gang.account.branch.setting("min_run_time") or 0, respite)
        return now - gang.workload.age(now) + spared_for if spared_for else now

    def finish(self, victims: Sequence[Victim]) -> None:  # noqa: B027 - most policies have nothing to do.
        """Called once the step is placed."""

    def _guarantee_could_follow(self, gang: Gang, members: Sequence[Member]) -> bool:
        """A plain guarantee moves with demand. A victim's could come to a pool of the step, and take its place."""
        columns, root, own = self.session.columns, self.session.root, self.step.gang.account.path
        guarantees = [queue.branch.spec.guarantee for queue in gang.account.path if queue not in own]
        if not any(guarantees):
            return False
        held = {column for member in members for column, _ in member.charge}
        return any(
            0
            < guarantee.get(columns.resources[column % columns.width], 0)
            > root.limit[column] - root.holds(column) - more
            for column, more in self.step.ask.claim
            if column in columns.shared and not any(other // columns.width == column // columns.width for other in held)
            for guarantee in guarantees
        )

    def _is_spared(self, gang: Gang, pods: int) -> bool:
        until = self.spared_until(gang, whole=pods == gang.counts[BOUND] + gang.counts[NOMINATED])
        if is_spared := until > self.session.now:
            self.session.wake_times.add(until)
            self.has_met_a_respite |= self.respite_of(gang) > 0
        return is_spared


def _take_others(pods: Sequence[Pod], gang: Gang) -> bool:
    gone = list(gang.leaving)
    return any(takes_others_with_it(pod, gang.workload, [*gone, *pods[:place]]) for place, pod in enumerate(pods))
