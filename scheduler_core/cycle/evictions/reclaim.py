"""Reclaim: a step within its queue's deserved share takes room back from other leaves that borrow."""

from collections.abc import Hashable, Iterator, Sequence, Set
from itertools import repeat, takewhile

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import NO_NODE, Member
from scheduler_core.cache.step import Step
from scheduler_core.cycle.allocation import fits_later
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.targets import Target, Targets, Victim
from scheduler_core.cycle.session import Session
from scheduler_core.model.node_pools import QuotaCharge
from scheduler_core.nodes.capacity import EMPTY, LATER
from scheduler_core.queues.accounts import Account, Limit, floor_covering, levels_within_deserved, obstacles
from scheduler_core.workloads.fallout import takes_others_with_it, would_fail_it

RECLAIM_WITHIN = 4 * 3600
RECLAIM_FLOOR_WITHIN = 10 * 60


def reclaim_within(step: Step) -> int:
    within = step.gang.account.branch.setting("reclaim_within")
    return RECLAIM_WITHIN if within is None else within


class Borrowers:
    """Remembers which children of a queue could be reclaimed from. Hundreds of steps in a row may ask the same."""

    def __init__(self) -> None:
        self._known: dict[Account, dict[frozenset[int], list[Account]]] = {}

    def note_change(self, leaf: Account) -> None:
        for account in leaf.path:
            self._known.pop(account, None)

    def below(self, parent: Account, resources: frozenset[int]) -> list[Account]:
        known = self._known.setdefault(parent, {})
        if resources not in known:
            known[resources] = [child for child in parent.children if _is_reclaimable(child, resources)]
        return known[resources]


class ReclaimPolicy(EvictionPolicy):
    cause = "reclaimed"
    retries = 4
    rests_on_share = True

    def __init__(self, session: Session, step: Step, levels: int, borrowers: Borrowers) -> None:
        """`levels` queues, from the step's leaf up, stay within deserved. Victims come from below the next one."""
        super().__init__(session, step)
        self._own, self._borrowers = step.gang.account.path[: levels + 1], borrowers
        self._obstacles = obstacles(step.gang.account, step.ask)
        self._limited = {item.resource for item in self._obstacles if item.limit is not Limit.JOBS}
        self._resources = frozenset([resource for resource, _ in step.ask.touches])
        # Under a limit on the sum over node pools, a victim helps wherever it runs.
        if session.columns.pools and (sums := self._limited.intersection(session.columns.sums)):
            width = session.columns.width
            self._limited.update(own for own in self._resources if session.columns.sums[own % width] in sums)
            self._resources |= sums
        # For each leaf met: its queues below the ancestor that it shares with the step.
        self._paths: dict[Account, tuple[Account, ...]] = {}
        self._held: dict[QuotaCharge, frozenset[int]] = {}
        self._lacking: dict[int, set[int]] = {}
        self._within = reclaim_within(step)
        self.is_priced = self.gives_respite = self._within > 0
        self._floor = floor_covering(step.gang.account, step.ask, session.pool)
        self.scope = self._own[-1], frozenset(obstacle.account for obstacle in self._obstacles) - {session.root}

    def targets(self, listed: Targets) -> list[Target]:
        return listed.borrowed_below(self._own[-1])

    def extends_to(self, gang: Gang) -> bool:
        leaf = gang.account
        if leaf not in self._paths:
            path = tuple(takewhile(lambda account: account not in self._own, leaf.path))
            is_open = self._own[-1] in leaf.path and all(map(_is_reclaimable, path, repeat(self._resources)))
            self._paths[leaf] = path
            if not (is_open and path):
                self.ruled_out.add(leaf)
        return leaf not in self.ruled_out

    def is_hopeless(self) -> bool:
        limited = {item.account for item in self._obstacles} or {self.session.root}
        return not all(any(self._leaves_below(account)) for account in limited)

    def leaves(self) -> Iterator[Account]:
        return self._leaves_below(self.session.root)

    def _leaves_below(self, account: Account) -> Iterator[Account]:
        own, top = self._own, account if self._own[-1] in account.path else self._own[-1]
        stack = [top] if top in own or _is_reclaimable(top, self._resources) else []
        while stack:
            account = stack.pop()
            if not account.children and account is not own[0]:
                yield account
            stack += self._borrowers.below(account, self._resources)
            if account in own[1:] and (child := own[own.index(account) - 1]) not in stack:
                stack.append(child)

    def allows(self, target: Target, members: Sequence[Member], taken: Sequence[Victim]) -> bool:
        """A victim that holds what the step lacks must borrow that: borrowed CPUs cost no queue its share of GPUs."""
        gang, held, lacking = target.gang, set[int](), set[int]()
        for member in members:
            held |= self._held_with(member.charge)
            lacking |= self._lacking_on(member.node)
        if target.member is None and any(gang.min_resources):
            held.update(resource for resource in self._resources if gang.claims[resource])
        contested = held & lacking or held
        # A pod that runs does not pay for a loan of this same plan, which may yet be taken back.
        is_lent = self.session.loans.of and any(member.pod.node for member in members)
        borrows = self.session.loans.borrows_without if is_lent else _borrows
        for account in self._paths[gang.account]:
            if not borrows(account, contested):
                return False
        return super().allows(target, members, taken)

    def objections(self, victims: Sequence[Victim]) -> list[Victim]:
        """A victim that could come back entitled would take its room back, and so on for ever."""
        gone = {victim.gang for victim in victims if victim.whole}
        return [v for v in victims if (v.whole or v.gang not in gone) and self._returns_entitled(v, victims)]

    def deadline(self, victims: Sequence[Victim]) -> int:
        is_urgent = self._floor and all(self._is_for_floor(victim.gang) for victim in victims)
        return min(self._within, RECLAIM_FLOOR_WITHIN) if is_urgent else self._within

    @property
    def respites_heeded(self) -> Hashable:
        return self.gives_respite, self._floor

    def respite_of(self, gang: Gang) -> int:
        return 0 if self._is_for_floor(gang) else super().respite_of(gang)

    def _is_for_floor(self, victim: Gang) -> bool:
        """A floor is a claim on the queues outside it, and none on those that share it."""
        return self._floor is not None and self._floor not in victim.account.path

    def _held_with(self, charge: QuotaCharge) -> frozenset[int]:
        """Those of the step's resources."""
        if (held := self._held.get(charge)) is None:
            held = self._held[charge] = self._resources.intersection(dict(charge))
        return held

    def _lacking_on(self, node: int) -> set[int]:
        """What a limit lacks, or the node for all the step's pods that it could hold, before any victim leaves it."""
        if node not in self._lacking:
            capacity = self.session.capacity
            lacking = self._lacking[node] = self._limited.copy()
            first = self.session.cache.occupancy.pool_at[node] * self.session.columns.width
            for profile, count in self.step.runs if node != NO_NODE else ():
                if profile.needs.allowed[node]:
                    free, whole, request = (
                        capacity.free_on(node, LATER),
                        capacity.free_on(node, EMPTY),
                        profile.needs.request,
                    )
                    pods = min([count, *(whole[resource] // amount for resource, amount in request)])
                    lacking.update(first + resource for resource, amount in request if free[resource] < pods * amount)
        return self._lacking[node]

    def _returns_entitled(self, victim: Victim, victims: Sequence[Victim]) -> bool:
        gang, members = victim.gang, victim.members
        if victim.whole:
            order = self.session.cache.workloads.priorities.order_in_job
            everyone = sorted(
                (m for other in victims if other.gang is gang for m in other.members), key=lambda m: order(m.pod)
            )
            members = gang.minimum_among(everyone) or everyone[:1]
            if len(everyone) > len(members) and self._goes_for_its_surplus(victim, members, everyone):
                members = everyone
        return levels_within_deserved(gang.account, gang.ask(members)) >= len(self._paths[gang.account])

    def _goes_for_its_surplus(self, victim: Victim, minimum: Sequence[Member], everyone: Sequence[Member]) -> bool:
        """Whether it goes whole only as its surplus cannot go alone. Its minimum then comes back to room that is free.

        Two such jobs could take turns at borrowing that room for ever, so one gives way only to jobs of other sorts.
        """
        if would_fail_it([member.pod for member in everyone], victim.gang.workload):
            return True  # It does not come back at all.
        if not _has_inseparable_surplus(victim.gang) or _has_inseparable_surplus(self.step.gang):
            return False
        with self.session.statement.attempt():
            self.session.statement.unevict(victim.gang, [place for place in victim.places if place[0] in minimum])
            return fits_later(self.session, self.step)


class RecallPolicy(ReclaimPolicy):
    """For a step that this plan has displaced: it takes only the plan's own loans, and each of those only once."""

    def __init__(self, session: Session, step: Step, levels: int, borrowers: Borrowers) -> None:
        super().__init__(session, step, levels, borrowers)
        self.scope = self.scope, "loans"

    def extends_to(self, gang: Gang) -> bool:
        return gang in self.session.loans.of and super().extends_to(gang)

    def allows(self, target: Target, members: Sequence[Member], taken: Sequence[Victim]) -> bool:
        is_new = self.session.loans.recalled.isdisjoint(members) and not any(member.pod.node for member in members)
        return is_new and super().allows(target, members, taken)

    def finish(self, victims: Sequence[Victim]) -> None:
        self.session.loans.recalled.update(member for victim in victims for member in victim.members)


def _has_inseparable_surplus(gang: Gang) -> bool:
    workload, members = gang.workload, gang.members
    followers = (member.pod for member in members if member.pod.name not in gang.minimum.leaders)
    return len(members) > gang.minimum.size and any(takes_others_with_it(pod, workload) for pod in followers)


def _is_reclaimable(account: Account, resources: Set[int]) -> bool:
    return account.branch.spec.reclaimable and _borrows(account, resources)


def _borrows(account: Account, resources: Set[int]) -> bool:
    inside, deserved = account.inside, account.deserved
    for resource in resources:  # noqa: SIM110 - with `any` it takes three times as long.
        if inside[resource] > deserved[resource]:
            return True
    return False
