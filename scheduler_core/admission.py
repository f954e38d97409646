"""Admits PodGroups, so that their controllers make their pods, without flooding the cluster with pods that wait."""

from scheduler_core.gangs import Gang
from scheduler_core.screening import wants_pods_placed
from scheduler_core.state import CycleState

MOST_AHEAD = 100


def is_pending_group(gang: Gang) -> bool:
    group = gang.workload.group
    return group is not None and group.phase in ("", "Pending")


def held_back(state: CycleState) -> dict[Gang, int]:
    """The Pending groups that must wait to be admitted, and how many jobs are ahead of each."""
    waiting = {}
    for gangs in state.by_leaf.values():
        if len(gangs) <= MOST_AHEAD:
            continue
        ahead = behind = 0
        for gang in sorted(gangs, key=lambda gang: gang.order):
            if gang.blocked or not wants_pods_placed(gang):
                continue
            if is_pending_group(gang) and ahead >= MOST_AHEAD:
                waiting[gang] = ahead + behind
                behind += 1
            elif is_pending_group(gang) or gang.candidates:
                ahead += 1
    return waiting
