"""In which node pools a step could start. A step has one variant for each, whose pods are confined to given pools."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache

import numpy as np

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.occupancy import NodeOccupancy
from scheduler_core.cache.step import Seat, Seating, Step
from scheduler_core.model.pod_state import BOUND, NOMINATED, TRIAL
from scheduler_core.nodes.capacity import PREFERENCE_BITS, NodeNeeds, Profile
from scheduler_core.nodes.placement import find_nodes, fits

_ANSWERS_KEPT = 10_000


class PoolOptions:
    """It judges by empty nodes and by limits, and so lasts as long as the nodes and the queues do."""

    def __init__(self, occupancy: NodeOccupancy) -> None:
        self._occupancy, self._capacity, self.columns = occupancy, occupancy.capacity, occupancy.columns
        self.seat, self._pools = cache(self._seat), cache(self._find_pools)
        self._known: dict[Hashable, dict[int, Seating]] = {}

    def pools_of(self, gang: Gang, profile: Profile) -> Sequence[int]:
        """Those that could take one such pod of this job, cheapest first."""
        pools = self._pools(profile.needs)
        if self._is_accelerated(profile) and (held := gang.accelerator_pools) and not held.isdisjoint(pools):
            pools = [pool for pool in pools if pool in held]
        return [pool for pool in pools if not gang.is_paused_in(pool)] if gang.account.paused_pools else pools

    def pool_at(self, node: int) -> int:
        return self._occupancy.pool_at[node]

    def seatings(self, step: Step) -> dict[int, Seating]:
        """For each pool that could hold it, the one that it likes best first. If none could, one across several."""
        gang, leaf = step.gang, step.gang.account
        limits = (
            (leaf, *gang.totals[BOUND], *gang.totals[NOMINATED], *gang.min_resources) if leaf.has_pool_limits else None
        )
        if (case := (step.runs, gang.accelerator_pools, gang.complete, limits)) not in self._known:
            if len(self._known) > _ANSWERS_KEPT:
                self._known.clear()
            self._known[case] = self._find_seatings(step)
        return self._known[case]

    def on_empty_nodes(self, step: Step) -> Step | None:
        """As it would be placed with no regard to pools."""
        nodes = find_nodes(self._capacity, step.runs, TRIAL)
        return None if nodes is None else step.gang.step_on(step.members, nodes)

    def split(self, step: Step, pool: int, works: Callable[[Step], bool]) -> Step | None:
        """Each pod that need not be in this pool goes to the cheapest in which it still `works`."""
        gang, leaders = step.gang, self._leaders(step)
        is_confined = self._is_accelerated(leaders[0]) and self._is_in_one_pool(step)

        def choices(profile: Profile) -> Sequence[int]:
            pools = self.pools_of(gang, profile)
            if profile not in leaders:
                return pools
            return [other for other in pools if other == pool or (other < pool and not is_confined)]

        seats = self._fill(step, choices, works)
        return Step(gang, step.members, seats, pool) if seats else None

    def can_split(self, step: Step) -> bool:
        """Whether free room in several pools could take it, where that of one would not."""
        if len(step.members) == 1:
            return False
        return not (all(self._is_accelerated(profile) for profile, _ in step.runs) and self._is_in_one_pool(step))

    def _find_seatings(self, step: Step) -> dict[int, Seating]:
        gang, leaders, found = step.gang, self._leaders(step), {}
        own = {profile: self.pools_of(gang, profile) for profile, _ in step.runs}
        for pool in (pool for pool in own[leaders[0]] if all(pool in own[profile] for profile in leaders)):
            first = {profile: sorted(pools, key=lambda other: other != pool) for profile, pools in own.items()}
            if seats := self._fill(
                step, (first | {profile: [pool] for profile in leaders}).__getitem__, self._is_possible
            ):
                found[pool] = seats
        if found or gang.complete:
            return dict(sorted(found.items(), key=lambda item: self._dislike(self.seat(leaders[0], item[0]))))
        seats = self._fill(step, own.__getitem__, self._is_possible)
        if not seats and (anyhow := self.on_empty_nodes(step)) and self._is_possible(anyhow):
            by_member = dict(zip(anyhow.members, anyhow.seats, strict=True))
            seats = [by_member[member] for member in step.members]
        return {max(seat.pool for seat in seats): seats} if seats else {}

    def _fill(
        self, step: Step, choices: Callable[[Profile], Iterable[int]], works: Callable[[Step], bool]
    ) -> Seating | None:
        """Seats as many pods as it can in the first of their pools, then in the next. Accelerator pods go first."""
        seats: dict[int, Seat] = {}  # By a pod's place in the step.

        def works_with(places: Sequence[int], seat: Seat) -> bool:
            trial = seats | dict.fromkeys(places, seat)
            return works(Step(step.gang, [step.members[place] for place in trial], list(trial.values())))

        for profile in sorted((profile for profile, _ in step.runs), key=lambda p: not self._is_accelerated(p)):
            left = [place for place, member in enumerate(step.members) if member.profile is profile]
            pools = list(choices(profile))
            for pool in pools:
                seat, count = self.seat(profile, pool), len(left)
                if left and not works_with(left, seat):
                    if pool == pools[-1]:
                        return None
                    count = bisect_left(range(1, count), True, key=lambda n: not works_with(left[:n], seat))
                seats.update(dict.fromkeys(left[:count], seat))
                del left[:count]
            if left:
                return None
        return [seats[place] for place in range(len(step.members))]

    def _is_possible(self, step: Step) -> bool:
        gang = step.gang
        if gang.account.has_pool_limits:
            if any(map(gang.is_paused_in, step.pools)):
                return False
            # Surplus pods come and go, so what the job holds of a limit says nothing about the next.
            needs = [
                (c, more + (not gang.complete) * gang.claims[c])
                for c, more in step.ask.claim
                if c in self.columns.shared
            ]
            if any(needed > account.capability[column] for account in gang.account.path for column, needed in needs):
                return False
        return fits(self._capacity, step.runs, TRIAL)

    def _is_in_one_pool(self, step: Step) -> bool:
        leaders, seatings = self._leaders(step), list(step.seatings.values())
        seated = zip(step.members, seatings[0], strict=True) if seatings else ()
        return len({seat.pool for member, seat in seated if member.profile in leaders}) <= 1

    def _leaders(self, step: Step) -> list[Profile]:
        """The pods that decide its pool: those with accelerators, or else all."""
        profiles = [profile for profile, _ in step.runs]
        return list(filter(self._is_accelerated, profiles)) or profiles

    def _is_accelerated(self, profile: Profile) -> bool:
        return self.columns.has_accelerator(profile.needs.request)

    def _dislike(self, seat: Seat) -> int:
        needs = seat.profile.needs
        return int(needs.base_cost[needs.allowed].min()) >> PREFERENCE_BITS

    def _seat(self, profile: Profile, pool: int) -> Seat:
        within = self._occupancy.profiles.within(profile, pool)
        return Seat(pool, within, self.columns.charges(profile.needs.request)[pool])

    def _find_pools(self, needs: NodeNeeds) -> list[int]:
        nodes = np.flatnonzero(self._capacity.ranking(needs, TRIAL).slots)
        return list(np.unique(self._capacity.pool_at[nodes]).tolist())
