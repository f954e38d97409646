"""Admits PodGroups, so that their controllers make their pods, without flooding the cluster with pods that wait."""

from collections.abc import Collection

from scheduler_core.cache.gang import Gang, by_order
from scheduler_core.cycle.session import Session

MOST_AHEAD = 100


def held_back(session: Session) -> dict[Gang, int]:
    """The Pending groups that must wait to be admitted, and how many jobs are ahead of each."""
    waiting, unadmitted = {}, session.cache.unadmitted
    for gangs in session.waiting_in.values():
        ahead = behind = 0
        for gang in sorted(gangs, key=by_order) if len(gangs) > MOST_AHEAD else ():
            if gang in unadmitted and ahead >= MOST_AHEAD and not gang.overdue:
                waiting[gang] = ahead + behind
                behind += 1
            elif gang in unadmitted or gang.pending:
                ahead += 1
    return waiting


def admitted(session: Session, held: Collection[Gang]) -> list[str]:
    """The limit is there to spare the cluster pods, so a group whose pods exist, and have been placed, passes it."""
    waiting, unadmitted = session.cache.waiting, session.cache.unadmitted
    gangs = (gang for gang in unadmitted if gang.started or (gang in waiting and not gang.blocked and gang not in held))
    return sorted(gang.workload.group.key for gang in gangs if gang.workload.group)
