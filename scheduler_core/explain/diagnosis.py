"""Gives every job that still waits after the plan its one reason."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property

from scheduler_core.cache.gang import Gang, Member, Step
from scheduler_core.cycle.reservations.reservation import Hold, last_end
from scheduler_core.cycle.state import CycleState
from scheduler_core.model import reasons
from scheduler_core.model.objects import Pod, PodPhase
from scheduler_core.model.plan import QueueFigures, Reason, Waiting
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, WAITING
from scheduler_core.nodes.capacity import NOW
from scheduler_core.nodes.placement import Runs, find_nodes, refusals
from scheduler_core.queues.accounts import Account, Limit, Obstacle, first_overuse, obstacles


def waiting_jobs(state: CycleState, held_back: Mapping[Gang, int], queues: Sequence[QueueFigures]) -> list[Waiting]:
    """By queue, and within one in the order in which they are tried."""
    gangs = [gang for gang in state.waiting if not gang.candidates or gang.counts[WAITING] or gang.counts[NOMINATED]]
    gangs.sort(key=lambda gang: (gang.workload.queue, not gang.counts[NOMINATED], gang.order))
    found = _Diagnosis(state, held_back).explain(gangs)
    for hold in state.book.holds.values():
        found[hold.gang] = _with_reservation(state, found[hold.gang], hold, queues)
    places: Counter[str] = Counter()
    waiting = []
    for gang in gangs:
        queue, reason = gang.workload.queue, found[gang]
        places[queue] += not reason.blocked
        waiting.append(Waiting(gang.key, queue, reason, None if reason.blocked else places[queue]))
    return waiting


def _with_reservation(state: CycleState, reason: Reason, hold: Hold, queues: Sequence[QueueFigures]) -> Reason:
    leaf = hold.gang.account.name
    entitlement = next(queue.entitlement for queue in queues if queue.name == leaf)
    too_wide = any(amount > entitlement.get(state.resources[r], 0) for r, amount in hold.step.ask.claim)
    return reasons.Reserving(reason, len(set(hold.nodes)), hold.at, leaf if too_wide else None)


class _Diagnosis:
    def __init__(self, state: CycleState, held_back: Mapping[Gang, int]) -> None:
        self._state, self._held_back = state, held_back
        self._nominated = [gang for gang in state.waiting if gang.counts[NOMINATED]]
        self._refusals = cache(self._count_refusals)
        self._leaving_below = cache(self._pods_leaving_below)
        self._keepers = cache(self._jobs_that_reserve)
        self._idle_guarantees = cache(self._queues_below_guarantee)

    def explain(self, gangs: Sequence[Gang]) -> dict[Gang, Reason]:
        found, steps = {}, []
        for gang in gangs:
            step = next(iter(gang.steps()), None)
            if reason := gang.blocked or self._not_ready(gang, step):
                found[gang] = reason
            elif step:
                steps.append(step)
        free_nodes = self._nodes_but_for_nominations({step.runs for step in steps})
        for step in steps:
            found[step.gang] = self._lack_of_room(step, free_nodes[step.runs])
        return found

    def _not_ready(self, gang: Gang, step: Step | None) -> Reason | None:
        if gang in self._held_back and not gang.started:
            return reasons.Queued(gang.workload.queue, self._held_back[gang])
        if gang.counts[NOMINATED]:
            return reasons.AwaitingEvictions(self._awaited(gang))
        if step:
            return None
        if gang.ousted:
            return reasons.Restarting()
        waiting = [member for member in gang.candidates if member.stance is WAITING]
        if gang.complete and waiting:
            return self._state.census.screen.fault_of(waiting[:1])
        lacking, by_task = gang.minimum.missing(), gang.minimum.missing_by_task()
        lost = sum(member.lost and member.stance is BOUND for member in gang.members)
        made = Counter(member.pod.task for member in waiting)
        failed = Counter(pod.task for pod in gang.workload.pods if pod.phase is PodPhase.FAILED)
        for task, count in by_task.items():
            if len(waiting) >= lacking and made[task] < count:
                least = gang.minimum.tasks[task]
                return reasons.TooFewPods(least - count + made[task], least, task, failed[task], lost)
        return reasons.TooFewPods(gang.minimum.filled() + len(waiting), gang.minimum.size, "", failed.total(), lost)

    def _lack_of_room(self, step: Step, nodes: list[int] | None) -> Reason:
        found = obstacles(step.gang.account, step.ask)
        for obstacle in found:
            if reason := self._full_queue(obstacle):
                return reason
        if nodes is None:
            return self._no_room(step)
        root, names = self._state.root, self._state.resources
        pool = [(resource, amount) for _, account, resource, amount in found if account is root]
        for resource, amount in pool:
            if (free := self._state.pool[resource] - root.allocated[resource]) < amount:
                return reasons.PoolFull(names[resource], amount, max(free, 0), self._state.pool[resource])
        for _, account, resource, amount in found:
            if account.claims[resource] + amount <= account.limit[resource]:
                own = {queue.name for queue in step.gang.account.path}
                queues = tuple(name for name in self._idle_guarantees(account, resource) if name not in own)
                kept = min(account.holds(resource), account.limit[resource]) - account.claims[resource]
                return reasons.GuaranteedToOthers(names[resource], amount, kept, queues)
        for resource, amount in pool:
            kept = min(root.claims[resource], self._state.pool[resource]) - root.allocated[resource]
            return reasons.Reserved(names[resource], amount, kept, self._keepers(resource))
        if (holds := self._state.book.in_the_way(step)) and self._state.fits_later(step):
            # The one whose nodes it would take, else one whose quota.
            hold = min(holds, key=lambda hold: set(nodes).isdisjoint(hold.nodes))
            return reasons.BehindReservation(hold.gang.key, hold.at, last_end(step.gang, step.members, 0) is not None)
        holders = sorted({key for node in set(nodes) for key in self._nominees_on[node]})
        return reasons.NodesReserved(tuple(holders or (gang.key for gang in self._nominated)))

    def _full_queue(self, obstacle: Obstacle) -> Reason | None:
        limit, account, resource, amount = obstacle
        if limit is Limit.JOBS:
            return reasons.AtJobLimit(account.name, account.running, account.job_limit)
        name, capability = self._state.resources[resource], account.capability[resource]
        if limit is Limit.DRIVERS:
            queue = account.name if capability == account.limit[resource] else None
            return reasons.AtDriverLimit(queue, name, account.drivers[resource], account.limit[resource] // 2)
        if account.claims[resource] + amount > capability:
            return reasons.AtCapability(account.name, name, amount, account.claims[resource], capability)
        return None

    def _no_room(self, step: Step) -> Reason:
        fitting, refused = self._refusals(self._simplest(step.runs))
        overuse = None
        if found := first_overuse(step.gang.account, step.ask):
            account, resource = found
            name = self._state.resources[resource]
            # A queue that deserves everything is short of room, not of share.
            if account.deserved[resource] < self._state.pool[resource]:
                held, more = account.holds(resource), dict(step.ask.touches)[resource]
                overuse = reasons.Overuse(account.name, name, held, account.deserved[resource], more)
        return reasons.NoRoom(fitting, len(step.members), refused, overuse)

    def _nodes_but_for_nominations(self, wanted: set[Runs]) -> dict[Runs, list[int] | None]:
        room = self._state.room
        found = {runs: find_nodes(room, runs, NOMINATED) for runs in wanted}
        if self._nominated and None in found.values():
            with self._state.tentative():
                for gang in self._nominated:
                    self._state.withdraw(Step(gang, [m for m in gang.candidates if m.stance is NOMINATED]))
                found = {runs: nodes or find_nodes(room, runs, BOUND) for runs, nodes in found.items()}
        return found

    def _simplest(self, runs: Runs) -> Runs:
        """Equal pods that do not fit meet the same refusals, however many there are."""
        (profile, _), *others = runs
        if others or profile.peers:
            return runs
        return ((profile, self._state.room.ranking(profile.need, NOMINATED).total + 1),)

    def _count_refusals(self, runs: Runs) -> tuple[int, tuple[reasons.Refusal, ...]]:
        return refusals(self._state.room, runs, NOMINATED)

    def _awaited(self, gang: Gang) -> tuple[str, ...]:
        nominated = [member for member in gang.candidates if member.stance is NOMINATED]
        on_nodes = {pod.key for node in {member.node for member in nominated} for pod in self._leaving_on[node]}
        crowded = any(not self._state.room.has_room(member.request, member.node, NOW) for member in nominated)
        if on_nodes and crowded:
            return tuple(sorted(on_nodes))
        capped = [
            account
            for account in gang.account.path
            if any(
                leaving and claimed + leaving > capability
                for leaving, claimed, capability in zip(
                    account.leaving, account.claims, account.capability, strict=True
                )
            )
        ]
        return self._leaving_below(capped[0]) if capped else tuple(sorted(on_nodes))

    def _pods_leaving_below(self, top: Account) -> tuple[str, ...]:
        return tuple(sorted(member.pod.key for gang, member in self._leaving if top in gang.account.path))

    @cached_property
    def _nominees_on(self) -> defaultdict[int, set[str]]:
        by_node = defaultdict(set)
        for gang in self._nominated:
            for member in gang.candidates:
                if member.stance is NOMINATED:
                    by_node[member.node].add(gang.key)
        return by_node

    @cached_property
    def _leaving(self) -> list[tuple[Gang, Member]]:
        gangs = (gang for gang in self._state.census.gangs.values() if gang.counts[LEAVING])
        return [(gang, member) for gang in gangs for member in gang.members if member.stance is LEAVING]

    @cached_property
    def _leaving_on(self) -> defaultdict[int, list[Pod]]:
        by_node = defaultdict(list)
        for member in (*(member for _, member in self._leaving), *self._state.census.occupancy.outsiders.values()):
            if member.stance is LEAVING:
                by_node[member.node].append(member.pod)
        return by_node

    def _jobs_that_reserve(self, resource: int) -> tuple[str, ...]:
        gangs = self._state.census.gangs.values()
        return tuple(sorted(gang.key for gang in gangs if gang.claims[resource] > gang.totals[BOUND][resource]))

    def _queues_below_guarantee(self, top: Account, resource: int) -> tuple[str, ...]:
        return tuple(
            account.name
            for account in self._state.census.accounts.values()
            if account.guarantee[resource] > account.inside[resource] and top in account.path
        )
