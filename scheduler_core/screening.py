"""Finds the jobs that no amount of free room would start, and what every job demands."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from scheduler_core import reasons
from scheduler_core.gangs import Candidate, Gang
from scheduler_core.nodes.placement import find_nodes, refusals
from scheduler_core.nodes.room import Profile
from scheduler_core.plan import Reason
from scheduler_core.stance import BOUND, TRIAL
from scheduler_core.state import CycleState
from scheduler_core.tree import Branch

_ENDED = ("Completing", "Completed", "Terminating", "Terminated", "Failed")
_ABORTED = ("Aborting", "Aborted")


class Screen:
    def __init__(self, state: CycleState) -> None:
        self._state = state
        self._allocatable = [sum(row.tolist()) for row in state.room.allocatable]
        self._misfit = cache(self._try_on_empty_nodes)

    def examine(self, gang: Gang) -> None:
        """Sets what blocks it, which of its pods are placeable, and its demand."""
        gang.demand = gang.claims
        if not wants_pods_placed(gang):
            return
        gang.blocked = self._queue_fault(gang) or self._hold(gang)
        if gang.blocked:
            return
        placeable = [member for member in gang.candidates if not self.fault_of([member])]
        gang.blocked = self._unreachable_minimum(gang, placeable)
        if not gang.blocked:
            gang.placeable = placeable
            claim = dict(gang.ask(placeable).claim)
            gang.demand = [claimed + claim.get(resource, 0) for resource, claimed in enumerate(gang.claims)]

    def fault_of(self, members: Sequence[Candidate]) -> Reason | None:
        """Why these pods could not start together even on empty nodes."""
        if len(members) == 1 and not members[0].pod.shape.gates:
            return self._misfit(((members[0].profile, 1),))
        return _gated(members) or self._misfit(tuple(Counter(member.profile for member in members).items()))

    def _queue_fault(self, gang: Gang) -> Reason | None:
        workload, tree = gang.workload, self._state.tree
        if workload.job and not workload.group:
            return reasons.Suspended() if workload.job.phase in _ABORTED else reasons.PodGroupNotFound("")
        if workload.missing_group:
            return reasons.PodGroupNotFound(workload.missing_group)
        if workload.queue in tree.invalid:
            return reasons.QueueInvalid(workload.queue, tree.invalid[workload.queue].cause)
        if (branch := tree.named.get(workload.queue)) is None:
            return reasons.QueueNotFound(workload.queue)
        if not tree.is_leaf(branch):
            return reasons.QueueNotLeaf(branch.name, tuple(child.name for child in branch.children if not child.hidden))
        return None if gang.started else _shut(branch)

    def _hold(self, gang: Gang) -> Reason | None:
        group, memo = gang.workload.group, gang.workload.memo
        if gang.workload.suspended:
            return reasons.Suspended(memo.requeues if memo and memo.suspended else None)
        if memo and memo.retry_at is not None and memo.retry_at > self._state.now:
            return reasons.Backoff(memo.requeues, memo.retry_at)
        ungated = [member for member in gang.candidates if not member.pod.shape.gates]
        if len(ungated) < len(gang.candidates) and len(gang.minimum_among(ungated)) < gang.shortfall()[0]:
            return _gated(gang.candidates)
        rules = {rule for member in gang.candidates for rule in member.pod.shape.unsupported}
        rules.update(group.unsupported if group else ())
        return reasons.Unsupported(tuple(sorted(rules))) if rules else None

    def _unreachable_minimum(self, gang: Gang, placeable: list[Candidate]) -> Reason | None:
        if gang.complete:
            return None if placeable else self.fault_of(gang.candidates[:1]) or self._excess(gang, [])
        faults = []
        for step in gang.minimums(placeable):
            faults.append(self._excess(gang, step.members) or self.fault_of(step.members))
            if not faults[-1]:
                return None
        if faults:
            return faults[0]
        # It has too few pods, or too few that could go anywhere. Those that it has may still settle the matter.
        usable = set(placeable)
        ungated = (member for member in gang.candidates if not member.pod.shape.gates)
        members = gang.minimum_among(sorted(ungated, key=lambda member: member not in usable))
        return self._excess(gang, members) or (self.fault_of(members) if members else None)

    def _excess(self, gang: Gang, members: Sequence[Candidate]) -> Reason | None:
        claims = gang.claims
        needs = [(resource, claims[resource] + more) for resource, more in gang.ask(members).claim]
        names = self._state.resources
        for branch in self._state.tree.named[gang.workload.queue].path:
            for resource, needed in needs:
                if needed > (capability := branch.spec.capability.get(names[resource], needed)):
                    return reasons.ExceedsCapability(branch.name, names[resource], needed, capability)
        for resource, needed in needs:
            if needed > self._allocatable[resource]:
                return reasons.ExceedsCluster(names[resource], needed, self._allocatable[resource])
        return None

    def _try_on_empty_nodes(self, runs: tuple[tuple[Profile, int], ...]) -> Reason | None:
        pods = [profile for profile, count in runs for _ in range(count)]
        if not pods or find_nodes(self._state.room, pods, TRIAL) is not None:
            return None
        fitting, refused = refusals(self._state.room, pods, TRIAL)
        return reasons.NoNodeMatches(fitting, len(pods), refused)


def wants_pods_placed(gang: Gang) -> bool:
    """Whether it has an unbound pod, or is yet to get its pods."""
    workload = gang.workload
    if workload.job and workload.job.phase in _ENDED:
        return False
    if workload.job and workload.job.phase in _ABORTED:
        return not gang.counts[BOUND]
    # A resumed Job keeps its finished pods, and gets the others only once its new group is admitted.
    if workload.job and workload.finished and workload.group and workload.group.phase in ("", "Pending"):
        return True
    return bool(gang.candidates) or not (workload.pods or (workload.group and workload.group.phase == "Completed"))


def _gated(members: Sequence[Candidate]) -> Reason | None:
    gated = [member.pod.shape.gates for member in members if member.pod.shape.gates]
    return reasons.Gated(len(gated), tuple(sorted({gate for gates in gated for gate in gates}))) if gated else None


def _shut(leaf: Branch) -> Reason | None:
    if closed := leaf.closed_by:
        return reasons.QueueClosed(closed.name, closed.spec.state)
    paused = leaf.paused_by
    return reasons.QueuePaused(paused.name) if paused else None
