"""A plan's victims: takes them for one step at a time, and puts back those that the plan turns out not to need."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from scheduler_core.cache.gang import NO_NODE, Gang, Member, Step
from scheduler_core.cycle.evictions.policy import Lenders, Overrun, Preemption, Reclaim, Right, Rivals
from scheduler_core.cycle.evictions.search import Search
from scheduler_core.cycle.evictions.targets import Targets, Victim, run_time
from scheduler_core.cycle.reservations.reservation import last_end
from scheduler_core.cycle.state import CycleState
from scheduler_core.model.plan import Eviction
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.nodes.capacity import LATER
from scheduler_core.queues.accounts import UNLIMITED, Account, Limit, Obstacle, levels_within_deserved, obstacles
from scheduler_core.workloads.protection import Protection

# A pod's run time does not count pulling its image or starting up.
OVERRUN_GRACE = 60


class Evictor:
    def __init__(self, state: CycleState, protection: Protection) -> None:
        self._state, self._protection = state, protection
        self._targets = Targets(state, protection)
        self._victims: dict[Victim, None] = {}  # In the order taken.
        self._on_node: defaultdict[int, list[Victim]] = defaultdict(list)
        self._of_gang: defaultdict[Gang, list[Victim]] = defaultdict(list)
        self._reclaimed_by: defaultdict[Account, dict[int, list[Victim]]] = defaultdict(dict)
        self._rivals, self._lenders = Rivals(state), Lenders()
        self.deadlines: set[int] = set()  # When a job that backfilled will have overrun.
        self._lowest_priority: dict[Account, int] = {}
        self._failed: set[object] = set()  # Until the next placement.
        self._costly_failures: dict[object, int] = {}  # For the whole cycle, with the fewest pods that failed.

    def note_placement(self, gang: Gang) -> None:
        self._targets.note_change(gang)
        self._note_change(gang.account)
        self._failed.clear()

    def make_room(self, step: Step) -> bool:
        """Places the step by reclaim, else by preemption."""
        gang = step.gang
        displaced = gang in self._of_gang or any(member.cancelled for member in step.members)
        book = self._state.book
        attempt = (gang.account, gang.priority, displaced, step.ask, step.runs, book.hold_of(gang), book.in_force)
        if not gang.may_evict or attempt in self._failed:
            return False
        for right, scope in self._rights(step, displaced):
            # A long search that failed is not repeated for the same pods, or more of them, from a neighbouring queue.
            kind = (scope, frozenset(profile for profile, _ in step.runs))
            if len(step.members) >= self._costly_failures.get(kind, UNLIMITED):
                continue
            search = Search(self._state, self._targets, step, right)
            victims = search.run()
            if victims:
                self._settle(step, victims)
                self._targets.tidy(search.passed)
                return True
            if search.was_costly:
                self._costly_failures[kind] = len(step.members)
        self._failed.add(attempt)
        return False

    def put_back_unneeded(self) -> bool:
        """Says whether any victim was put back."""
        return sum(self._put_back(victim, may_move_step=True) for victim in list(reversed(self._victims))) > 0

    def evictions(self) -> list[Eviction]:
        return [
            Eviction(
                pod.key,
                pod.node,
                victim.gang.key,
                victim.gang.workload.queue,
                victim.cause,
                victim.beneficiary.gang.key,
                run_time(pod, self._state.now),
                pod.shape.requests,
            )
            for victim in self._victims
            for pod in sorted(victim.evicted, key=lambda pod: pod.name)
        ]

    def _note_change(self, leaf: Account) -> None:
        self._rivals.note_change(leaf)
        self._lenders.note_change(leaf)

    def _rights(self, step: Step, displaced: bool) -> Iterable[tuple[Right, object]]:
        """A step that this plan displaced may only cancel lower priorities, which is why the rounds come to an end."""
        leaf, priority = step.gang.account, step.gang.priority
        if not displaced and (late := self._overrunning(step.gang)):
            yield Overrun(late), step.gang
        if not displaced and (levels := levels_within_deserved(leaf, step.ask)):
            limits = frozenset(obstacle.account for obstacle in obstacles(leaf, step.ask)) - {self._state.root}
            yield Reclaim(self._state, step, levels, self._lenders), (leaf.path[levels], limits)
        if leaf not in self._lowest_priority:
            self._lowest_priority[leaf] = min(gang.priority for gang in self._state.census.by_leaf[leaf])
        if priority > self._lowest_priority[leaf]:
            yield (
                Preemption(self._state, step, self._rivals.contest, cancels_only=displaced),
                (leaf, priority, displaced),
            )

    def _overrunning(self, holder: Gang) -> set[Gang]:
        state, late = self._state, set()
        hold = state.book.hold_of(holder)
        for gang in (state.census.gangs[key] for key in (hold.passed_by if hold else ())):
            end = last_end(gang, [member for member in gang.members if member.stance is BOUND], state.now)
            if end is not None:
                self.deadlines.add(end + OVERRUN_GRACE)
                if end + OVERRUN_GRACE <= state.now:
                    late.add(gang)
        return late

    def _settle(self, step: Step, victims: Sequence[Victim]) -> None:
        self._note_reclaims(step, victims)
        # Under the reservations that the search went by. The victims' leaves now hold less, which could make another
        # reservation bind the step: it would stay unplaced, its victims would be put back, and so on for ever.
        if not self._state.place_clear_of_kept(step):
            raise AssertionError(f"Room was made for {step.gang.key}, and it does not fit.")
        earlier = {
            other: None for victim in victims for _, _, node in victim.places for other in self._on_node.get(node, ())
        }
        for victim in victims:
            self._note_change(victim.gang.account)
            for member, _, _ in victim.places:
                member.cancelled = not member.pod.node
            if victim.evicted:
                self._record(victim)
        # A step that pods were evicted for is never cancelled, so no victim goes for nothing.
        evicts = any(victim.evicted for victim in victims)
        for member in step.members:
            member.pinned = evicts
        self.note_placement(step.gang)
        # Before another step takes the room that is left over.
        for victim in reversed(earlier):
            self._put_back(victim, may_move_step=False)

    def _note_reclaims(self, step: Step, victims: Sequence[Victim]) -> None:
        for victim in (victim for victim in victims if victim.cause == "reclaimed"):
            for account in set(step.gang.account.path) - set(victim.gang.account.path):
                for resource, _ in step.ask.touches:
                    self._reclaimed_by[account].setdefault(resource, []).append(victim)

    def _record(self, victim: Victim) -> None:
        self._victims[victim] = None
        self._protection.spend(victim.evicted)
        self._of_gang[victim.gang].append(victim)
        for _, _, node in victim.places:
            self._on_node[node].append(victim)
        victim.gang.ousted |= victim.whole

    def _put_back(self, victim: Victim, *, may_move_step: bool) -> bool:
        state, gang, step = self._state, victim.gang, victim.beneficiary
        if victim not in self._victims or (gang.ousted and not victim.whole):
            return False
        members = victim.running
        if not self._restore(gang, members):
            if not (may_move_step and self._has_other_room(step)):
                return False
            with state.tentative() as transaction:
                state.withdraw(step)
                if not (self._restore(gang, members) and state.place_on_free_room(step)):
                    return False
                transaction.commit()
        del self._victims[victim]
        self._protection.refund(victim.evicted)
        self._of_gang[gang].remove(victim)
        if not self._of_gang[gang]:
            del self._of_gang[gang]
        gang.ousted &= not victim.whole
        self.note_placement(gang)
        return True

    def _has_other_room(self, step: Step) -> bool:
        if any(self._state.supported.get(tally) for member in step.members for tally in member.tallies):
            return False
        return any(self._state.room.ranking(profile.need, NOMINATED).total for profile, _ in step.runs)

    def _restore(self, gang: Gang, members: Sequence[Member]) -> bool:
        """Lets evicted pods stay, if nothing that the plan places is in their way."""
        state = self._state
        state.book.keep(())
        # Nearly always the answer, and far cheaper than the trial below, in which each also meets the others.
        if not all(member.node == NO_NODE or self._has_its_place(member) for member in members):
            return False
        exceeded = obstacles(gang.account, gang.ask(members))
        with state.tentative() as transaction:
            for member in members:
                if member.node != NO_NODE and not self._has_its_place(member):
                    return False
                state.move(gang, [(member, BOUND, member.node)])
            if any(map(self._is_raised_by_plan, exceeded)) or self._undermines_a_reclaim(gang):
                return False
            transaction.commit()
        return True

    def _undermines_a_reclaim(self, gang: Gang) -> bool:
        """A queue that reclaims from others must give up what it has borrowed itself."""
        return any(
            account.is_above_deserved(resource)
            for account in gang.account.path
            for resource, victims in self._reclaimed_by.get(account, {}).items()
            if any(victim in self._victims for victim in victims)
        )

    def _is_raised_by_plan(self, obstacle: Obstacle) -> bool:
        """A limit may stay exceeded, as long as the plan's own placements add nothing to it."""
        limit, top, resource, _ = obstacle
        if limit is Limit.HOLDING and top.inside[resource] <= top.limit[resource]:
            return False
        for leaf in self._state.placed_in:
            if top in leaf.path:
                between = leaf.path[: leaf.path.index(top) + 1]
                if limit is Limit.HOLDING and any(a.inside[resource] <= a.guarantee[resource] for a in between):
                    continue
                if any(_adds_to(gang, obstacle) for gang in self._state.waiting_in[leaf]):
                    return True
        return False

    def _has_its_place(self, member: Member) -> bool:
        return self._state.room.has_room(member.request, member.node, LATER) and not any(
            topology.joins(reader.node, member.node)
            for tally in member.tallies
            for reader in self._state.limited.get(tally, ())
            if reader.profile.peers
            for limiting, topology in reader.profile.peers.limits()
            if limiting is tally
        )


def _adds_to(gang: Gang, obstacle: Obstacle) -> bool:
    placed = [member for member in gang.candidates if member.node != NO_NODE]
    if not placed or obstacle.limit is not Limit.HOLDING:
        return bool(placed)
    claimed = gang.claims[obstacle.resource]
    running = [member for member in gang.members if member.pod.node and member.stance is BOUND]
    used = sum(amount for member in running for resource, amount in member.request if resource == obstacle.resource)
    return claimed > (max(used, gang.min_resources[obstacle.resource]) if running else 0)
