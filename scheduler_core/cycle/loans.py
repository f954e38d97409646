"""The placements of a plan that borrow. They have the least right, so they are made again if evictions follow them."""

from collections.abc import Collection
from typing import NamedTuple

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import Member, PendingMember
from scheduler_core.cache.step import Step
from scheduler_core.model.pod_state import WAITING
from scheduler_core.queues.accounts import Account


class Loan(NamedTuple):
    """A job as it was before it borrowed."""

    claims: list[int]
    waiting: list[PendingMember]

    @property
    def placed(self) -> list[PendingMember]:
        return [member for member in self.waiting if member.state is not WAITING]


class Loans:
    def __init__(self) -> None:
        self.of: dict[Gang, Loan] = {}
        self.recalled: set[Member] = set()
        self._below: dict[Account, list[Gang]] = {}

    def add(self, step: Step, claims_before: list[int]) -> None:
        """Call it once the step is placed."""
        gang = step.gang
        if gang not in self.of:
            self.of[gang] = Loan(claims_before, [*step.members, *gang.pending_in(WAITING)])
            for account in gang.account.path:
                self._below.setdefault(account, []).append(gang)

    def borrows_without(self, account: Account, resources: Collection[int]) -> bool:
        """Whether a queue would be above its deserved share even if its loans were taken back."""
        gangs = self._below.get(account, ())
        return any(
            account.inside[resource] - account.deserved[resource]
            > sum(max(gang.claims[resource] - self.of[gang].claims[resource], 0) for gang in gangs)
            for resource in resources
        )
