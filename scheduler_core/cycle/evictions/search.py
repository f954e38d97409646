"""Finds the fewest and cheapest victims after which a step fits. If there are none, nobody is touched.

It first takes victims cheapest first, wherever they run. If that scatters the freed room, it clears node by node.
Last, it tries whether fewer and larger jobs would lose less.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, takewhile

import numpy as np

from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import Member
from scheduler_core.cycle.allocation import fits_later
from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.refunds import false_refunds
from scheduler_core.cycle.evictions.targets import Target, Targets, Victim, by_cost
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.nodes.capacity import LATER, UNSUITABLE
from scheduler_core.nodes.devices import DeviceUse
from scheduler_core.nodes.rules import Mask
from scheduler_core.queues.accounts import Limit, obstacles

# Bounds that only a large cluster reaches.
_FRUITLESS_VICTIMS = 32  # In a row that free no slot, before it turns to single nodes.
_FRUITLESS_NODES = 64  # That look promising and yield nothing, before it gives up.
_STARTING_NODES = 8
_LARGER_TRIED = 256
_ANYTHING = -1  # As a set of columns, one bit for each.
COSTLY = 1000  # Targets looked at, from which on a failed search is not repeated for similar steps.


class Search:
    def __init__(self, policy: EvictionPolicy, targets: Targets, inside: Mask | None = None) -> None:
        """With `inside`, the step must fit on those nodes, and victims elsewhere can only lift a limit."""
        self._inside = inside
        self._policy, self._targets, self._session, self._step = policy, targets, policy.session, policy.step
        self._statement, self._capacity = policy.session.statement, policy.session.capacity
        self._barred: set[tuple[Gang, Member | None]] = set()  # Those that the policy has objected to.
        self._taken: list[Victim] = []
        self._most_work: int | None = None  # Once it has found victims, what others must cost less than.
        self.looked_at = 0
        self.reached = 0  # How far into the policy's targets it has come.

    def run(self) -> list[Victim] | None:
        """On success the victims stay evicted, and the step fits."""
        if self._policy.is_hopeless():
            return None
        usable = self._policy.usable_nodes()
        self._usable = set(np.flatnonzero(usable if self._inside is None else usable & self._inside).tolist())
        self._has_pod_rules = any(profile.pod_rules for profile, _ in self._step.runs)
        self._listed = self._policy.targets(self._targets)
        with self._statement.attempt() as attempt:
            victims = self._find()
            if not (victims and (larger := self._larger_than(victims))):
                attempt.commit()
                return victims
        self._listed, self._most_work = larger, _work(victims)
        if cheaper := self._attempt(None):
            return cheaper
        for victim in victims:
            self._statement.evict(victim.gang, victim.members, whole=victim.whole)
        return victims

    def _larger_than(self, victims: Sequence[Victim]) -> list[Target]:
        """Many small jobs can each cost less than one large one, and together more. These are such large ones."""
        costs = [victim.target.cost for victim in victims]
        if sum(cost.runs and cost.whole > 0 for cost in costs) < 2:
            return []
        work, size, last = _work(victims), max(cost.size for cost in costs), max(costs)
        first = bisect_right(self._listed, last, key=by_cost)
        dearer = takewhile(lambda target: target.cost.work_in_line < work, self._listed[first : first + _LARGER_TRIED])
        larger = (target for target in dearer if target.cost.whole == last.whole and target.cost.size > size)
        # Within its leaf, no target passes a lower priority.
        lowest = cache(lambda leaf: min((g.priority for g in self._session.by_leaf[leaf] if g.started), default=None))
        return [target for target in larger if target.gang.priority == lowest(target.gang.account)]

    def _find(self) -> list[Victim] | None:
        if victims := self._attempt(None):
            return victims
        for start in range(_STARTING_NODES):
            if (victims := self._attempt(start)) or not self._barred or self.looked_at > COSTLY:
                break
        return victims

    def _fits(self) -> bool:
        return fits_later(self._session, self._step, self._inside)

    def _attempt(self, first_node: int | None) -> list[Victim] | None:
        self._barred = set()
        for _ in range(self._policy.retries):
            with self._statement.attempt() as attempt:
                if not (self._take_anywhere() if first_node is None else self._take_node_by_node(first_node)):
                    return None
                victims = self._spare_the_unneeded()
                objections = self._policy.objections(victims) or false_refunds(self._session, self._step, victims)
                if not objections:
                    attempt.commit()
                    return victims
            self._barred.update((victim.gang, victim.target.member) for victim in objections)
        return None

    def _counted(self, places: Iterable[int]) -> Iterator[Target]:
        """The targets at these places in the list, noting how far it has come."""
        counted = 0
        for place in places:
            self._advance(counted, counted := place + 1)
            yield self._listed[place]
        self._advance(counted, len(self._listed))

    def _on_usable_nodes(self) -> Iterator[int]:
        extends_to, ruled_out, is_elsewhere = self._policy.extends_to, self._policy.ruled_out, self._usable.isdisjoint
        for place, target in enumerate(self._listed):
            if target.leaf not in ruled_out and extends_to(target.gang) and not is_elsewhere(target.nodes):
                yield place

    def _of_any_help(self) -> Iterator[int]:
        """The places of the targets that could help. It may pass thousands of others, so those cost it no call."""
        extends_to, ruled_out, is_elsewhere = self._policy.extends_to, self._policy.ruled_out, self._usable.isdisjoint
        for place, target in enumerate(self._listed):
            if target.leaf in ruled_out:
                continue
            may_help = target.columns & self._lacking or self._lacking == _ANYTHING or not is_elsewhere(target.nodes)
            if may_help and self._could_help(target) and extends_to(target.gang):
                yield place

    def _advance(self, start: int, end: int) -> None:
        self.looked_at += end - start
        self.reached = max(self.reached, end)

    def _take_anywhere(self) -> bool:
        fruitless, slots = 0, self._slots()
        self._lacking = self._lacks_beyond_room()
        for _ in self._take(self._counted(self._of_any_help())):
            if self._most_work is not None and _work(self._taken) >= self._most_work:
                break
            if self._fits():
                return True
            self._lacking = self._lacks_beyond_room()
            slots, before = self._slots(), slots
            fruitless = 0 if slots > before or slots == len(self._step.members) else fruitless + 1
            if fruitless > _FRUITLESS_VICTIMS:
                break
        return False

    def _take_node_by_node(self, first: int) -> bool:
        """Keeps a node's victims only as far as they make room there for one more of the step's pods."""
        fruitless = 0
        for node, targets in islice(self._promising_nodes(), first, None):
            before, left = len(self._taken), iter(targets)
            while self._gain_on(node, left):
                if self._fits():
                    return True
            fruitless += len(self._taken) == before
            if fruitless > _FRUITLESS_NODES:
                break
        return False

    def _promising_nodes(self) -> Iterator[tuple[int, list[Target]]]:
        """Those where a pod would fit if all targets went, in the order of their cheapest target."""
        unseen, may_go = self._usable.copy(), cache(self._may_go)  # A wide job is met on each of its nodes.
        for target in self._counted(self._on_usable_nodes()):
            for node in () if unseen.isdisjoint(target.nodes) else sorted(unseen & {m.node for m in target.members}):
                unseen.remove(node)
                targets = [other for other in self._targets.on_node(node) if self._policy.extends_to(other.gang)]
                pods = self._statement.pods_on(node)
                # Asking the policy costs more than adding up, and much less than taking a victim and undoing that.
                if self._could_clear(node, pods, targets) and self._could_clear(node, pods, filter(may_go, targets)):
                    yield node, self._devices_first(node, targets) if self._capacity.devices else targets

    def _devices_first(self, node: int, targets: list[Target]) -> list[Target]:
        """Where devices are short, a victim with the wrong ones would only use up what may be taken from its queue."""
        room, demands = self._capacity.devices, (profile.needs.devices for profile, _ in self._step.runs)
        short = [demand for demand in demands if room and demand and not room.slots(demand, node, NOMINATED)]

        def is_useless(target: Target) -> bool:
            uses = (m.request for m in target.members if m.node == node and isinstance(m.request, DeviceUse))
            return not any(use.takes_from(demand, node) for use in uses for demand in short)

        return sorted(targets, key=is_useless)

    def _could_clear(self, node: int, pods: Iterable[tuple[Gang, Member]], targets: Iterable[Target]) -> bool:
        free = self._capacity.free_on(node, LATER)
        going: set[Gang | Member] = set()
        for target in targets:
            if not target.stale:
                going.update(target.unit or (target.gang,))
        for gang, member in pods:
            if (gang in going or member in going) and (member.state is BOUND or member.state is NOMINATED):
                for resource, amount in member.request:
                    free[resource] += amount
        requests = (profile.needs.request for profile, _ in self._step.runs)
        return any(all(free[resource] >= amount for resource, amount in request) for request in requests)

    def _may_go(self, target: Target) -> bool:
        members = target.members
        is_open = members and (target.gang, target.member) not in self._barred
        return bool(is_open) and self._policy.allows(target, members, self._taken)

    def _gain_on(self, node: int, targets: Iterator[Target]) -> bool:
        before = self._slots_on(node)
        with self._statement.attempt() as attempt:
            if any(self._slots_on(node) > before or self._fits() for _ in self._take(targets)):
                attempt.commit()
        return attempt.committed

    def _slots(self) -> int:
        """How many of the step's pods there is room for, each kind taken by itself."""
        ranking = self._capacity.ranking
        return sum([min(ranking(profile.needs, NOMINATED).total, count) for profile, count in self._step.runs])

    def _slots_on(self, node: int) -> int:
        return sum(
            min(int(self._capacity.ranking(profile.needs, NOMINATED).slots[node]), count)
            for profile, count in self._step.runs
            if not profile.pod_rules or self._capacity.costs(profile, NOMINATED)[node] != UNSUITABLE
        )

    def _take(self, targets: Iterable[Target]) -> Iterator[None]:
        """Evicts one target that the policy allows each time that it is advanced."""
        for target in filter(self._may_go, targets):
            self._taken.append(victim := Victim(target, target.members))
            self._statement.on_undo(self._taken.pop)
            self._statement.evict(victim.gang, victim.members, whole=victim.whole)
            self.looked_at += len(victim.members)
            yield None

    def _could_help(self, target: Target) -> bool:
        gang = target.gang
        if target.member and not (gang.has_surplus and gang.is_surplus(target.members)):
            return False
        return self._holds_what_lacks(gang) or any(m.node in self._usable for m in target.unit or target.members)

    def _holds_what_lacks(self, gang: Gang) -> bool:
        lacking = self._lacking
        return lacking == _ANYTHING or bool(lacking and self._targets.columns_of(gang) & lacking)

    def _lacks_beyond_room(self) -> int:
        """The columns in which a victim can help even on a node that the step cannot use."""
        if self._has_pod_rules and self._inside is None:
            return _ANYTHING
        found = obstacles(self._step.gang.account, self._step.ask)
        if self._inside is not None:
            return _ANYTHING if any(item.account is not self._session.root for item in found) else 0
        if self._session.columns.pools and all(item.limit is not Limit.JOBS for item in found):
            return sum({1 << item.resource for item in found})
        return _ANYTHING if found else 0

    def _spare_the_unneeded(self) -> list[Victim]:
        needed: list[Victim] = []
        gone = set()
        for victim in reversed(self._taken):
            # The last one taken is what made the step fit, and a surplus pod cannot stay without its job's minimum.
            if needed and victim.gang not in gone:
                with self._statement.attempt() as attempt:
                    self._statement.unevict(victim.gang, victim.places)
                    if self._fits():
                        attempt.commit()
                        continue
            needed.append(victim)
            if victim.whole:
                gone.add(victim.gang)
        return needed[::-1]


def _work(victims: Iterable[Victim]) -> int:
    return sum(victim.target.cost.work for victim in victims)
