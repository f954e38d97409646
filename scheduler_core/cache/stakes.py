"""What a job's placed pods have at stake, as far as that stays the same from one cycle to the next."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from scheduler_core.cache.member import Member
from scheduler_core.model.node_pools import QuotaCharge
from scheduler_core.workloads.workload import Workload, run_time_at_stake

_likeness = attrgetter("request", "charge", "__class__", "pod.bound_at", "pod.checkpoint_every")


class Stake(Struct, gc=False):
    """Pods that hold the same, and would lose the same."""

    members: Sequence[Member]
    request: dict[int, int]
    charge: QuotaCharge
    runs: bool  # If not, this plan has only just placed them.
    checkpoint_every: int | None

    def seconds(self, now: int) -> int:
        """The run time that evicting each would lose, at most."""
        return run_time_at_stake(self.members[0].pod.age_on_node(now), self.checkpoint_every)


def stakes_of(members: Sequence[Member], workload: Workload) -> list[Stake]:
    found = []
    for alike in [members] if len(members) == 1 else [list(run) for _, run in groupby(members, _likeness)]:
        first, pod = alike[0], alike[0].pod
        every = workload.checkpoint_every(pod)
        found.append(Stake(alike, dict(first.request), first.charge, bool(pod.node), every))
    return found


class Holding(Struct, gc=False):
    """All of a job's placed pods."""

    members: Sequence[Member]
    stakes: list[Stake]
    has_cooldown: bool
    is_fatal: bool | None = None  # Whether evicting them would end the job for good. `Costs` works it out.
