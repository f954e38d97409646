"""Admits PodGroups, so that their controllers make their pods, without flooding the cluster with pods that wait."""

from collections.abc import Collection

from scheduler_core.cache.cluster_cache import Census
from scheduler_core.cache.gang import Gang
from scheduler_core.cycle.state import CycleState

MOST_AHEAD = 100


def held_back(state: CycleState) -> dict[Gang, int]:
    """The Pending groups that must wait to be admitted, and how many jobs are ahead of each."""
    waiting, pending = {}, state.census.unadmitted
    for gangs in state.waiting_in.values():
        if len(gangs) <= MOST_AHEAD:
            continue
        ahead = behind = 0
        for gang in sorted(gangs, key=lambda gang: gang.order):
            if gang in pending and ahead >= MOST_AHEAD:
                waiting[gang] = ahead + behind
                behind += 1
            elif gang in pending or gang.candidates:
                ahead += 1
    return waiting


def foregone(census: Census) -> list[str]:
    """The groups that `admitted` will give, if one is a Volcano Job's and no placement can alter that. Else none."""
    gangs = [gang for gang in census.unadmitted if _may_be_admitted(gang, census)]
    groups = [gang.workload.group for gang in gangs if gang.workload.group]
    is_plain = len(census.waiting) <= MOST_AHEAD or all(
        gang.started or len(census.by_leaf[gang.account]) <= MOST_AHEAD for gang in gangs
    )
    return sorted(group.key for group in groups) if is_plain and any(group.owner_job for group in groups) else []


def admitted(state: CycleState, held: Collection[Gang]) -> list[str]:
    """The limit is there to spare the cluster pods, so a group whose pods exist, and have been placed, passes it."""
    return sorted(
        gang.workload.group.key
        for gang in state.census.unadmitted
        if gang.workload.group and _may_be_admitted(gang, state.census, held)
    )


def _may_be_admitted(gang: Gang, census: Census, held: Collection[Gang] = ()) -> bool:
    return gang.started or (gang in census.waiting and not gang.blocked and gang not in held)
