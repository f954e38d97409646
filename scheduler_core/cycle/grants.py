"""Chooses the devices of the pods that a finished plan binds."""

from collections import defaultdict
from collections.abc import Sequence

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import PendingMember
from scheduler_core.cycle.session import Session
from scheduler_core.devices.claims import Granting
from scheduler_core.devices.demand import Demand
from scheduler_core.devices.search import Picks
from scheduler_core.model.plan import Grant
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.nodes.capacity import devices_kept_by
from scheduler_core.nodes.devices import DeviceRoom

Newcomer = tuple[Gang, PendingMember, Demand]


def hand_out(session: Session) -> list[Grant]:
    """A job waits after all if a bounded search misses its devices, or the pod that pays for a claim was cancelled."""
    if not (room := session.capacity.devices):
        return []
    session.statement.reserve(())
    while True:
        gangs = session.placed_as(BOUND)
        pods = [(g, m, demand) for g in gangs for m in g.pending_in(BOUND) if (demand := m.profile.needs.devices)]
        picks = _picks(session, room, pods)
        paid = {claim.shared for *_, demand in pods if demand.shares for claim in demand.claims if claim.pays}
        failed = {
            gang: None
            for gang, member, demand in pods
            if picks[member] is None
            or (demand.shares and any(c.shared and c.shared not in paid for c in demand.claims))
        }
        if not failed:
            break
        for gang in failed:
            session.statement.unplace(gang, gang.pending_in(BOUND) + gang.pending_in(NOMINATED))
    granting, first, later = Granting(session.cache.snapshot), list[Grant](), list[Grant]()
    for _, member, demand in pods:
        uses = granting.uses_of(member.pod)
        for claim, use, own in zip(demand.claims, uses, picks[member] or (), strict=True):
            allocation = (use.claim and use.claim.allocation) or room.demands.allocation(claim, own, member.node)
            (first if claim.pays else later).append(granting.grant(member.pod, use, allocation))
    return first + later


def _picks(session: Session, room: DeviceRoom, pods: list[Newcomer]) -> dict[PendingMember, Sequence[Picks] | None]:
    by_node = defaultdict(list)
    for _, member, demand in pods:
        by_node[member.node].append((member, demand))
    reserved, found = (
        devices_kept_by(item.room for item in session.reservations.standing.values()),
        dict[PendingMember, Sequence[Picks] | None](),
    )
    for node, here in by_node.items():
        members, demands = zip(*here, strict=True)
        found.update(zip(members, room.picks_on(node, BOUND, demands, ~reserved.get(node, 0)), strict=True))
    return found
