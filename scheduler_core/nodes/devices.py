"""Which devices each node has left, for the pods that ask through resource claims.

A pod that a plan places gets no particular devices until the plan is done. Its node only notes the demand, and takes
another pod if there are devices for all its demands together. A wide demand is the exception: it is *pinned* to
devices at once, since otherwise every node would have to be solved with all the others.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, reduce
from operator import attrgetter, or_
from typing import NamedTuple

import numpy as np

from scheduler_core.devices.claims import Standing
from scheduler_core.devices.demand import Demand, Demands, Forms, requests_in
from scheduler_core.devices.inventory import Inventory
from scheduler_core.devices.needs import size_of
from scheduler_core.devices.search import Claim, Form, Picks, most_times, solve
from scheduler_core.model.devices import ALL, MOST_DEVICES, ClaimNeed, Pick
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, TRIAL, PodState
from scheduler_core.nodes.rules import Mask, NodeRules, Rule

_MOST_PODS = 1024  # On a node.
_FINAL_EFFORT = 20
_LOADS_KEPT = 50_000
_order = attrgetter("order")


class DeviceUse(tuple[tuple[int, int], ...]):
    """The NodeRequest of a pod with claims. One that waits has a demand, and one that runs holds a view of devices."""

    demand: Demand | None
    held: int
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def takes_from(self, other: Demand, node: int) -> bool:
        """Whether it has, or may get, a device there that the other selects."""
        own = [form.selected for form in self.demand.forms[node]] if self.demand else [self.held]
        return any(devices & form.selected for devices in own for form in other.forms[node])


class _Entry(NamedTuple):
    """One pod on a node."""

    state: PodState
    held: int
    demand: Demand | None = None
    pins: tuple[Picks, ...] | None = None  # For a wide demand: by claim. None also if there were no devices.

    @property
    def given(self) -> int:
        """Of what it holds, the devices that this plan gives it."""
        return self.held & ~self.demand.joined if self.demand else 0


class _Load:
    """All that decides what else a node could take. Nodes in the same state share one, and so its answers."""

    __slots__ = ("answers", "demands", "taken")

    def __init__(self, taken: tuple[int, int, int], *demands: tuple[Form, ...]) -> None:
        """The devices that are taken now, later and on empty nodes; and the forms that are bound, nominated, tried."""
        self.taken, self.demands = taken, demands
        self.answers: dict[object, int] = {}


@dataclass(frozen=True, slots=True)
class _Pinned:
    """A claim that several pods share."""

    picks: Picks
    reach: Mask = field(compare=False)  # An array, which `==` would not reduce to one answer.
    states: tuple[PodState, ...]  # Of its pods.


class DeviceRoom:
    def __init__(self, inventory: Inventory, nodes: NodeRules) -> None:
        self.inventory, self.demands, self._nodes = inventory, Demands(inventory), nodes
        self._barred = inventory.views(inventory.barred)
        # By node, and last for the shared devices: those of each allocated claim.
        self._allocated: list[dict[str, tuple[int, Standing]]] = [{} for _ in range(len(nodes.nodes) + 1)]
        self._places: dict[str, list[int]] = {}  # By claim.
        self._entries: list[tuple[_Entry, ...]] = [()] * len(self._allocated)
        self._loads: list[_Load | None] = [None] * len(self._allocated)
        self._pinned: dict[tuple[str, bool], _Pinned] = {}  # By claim, and whether it is on empty nodes.
        self._withheld: Mapping[int, int] = {}
        self._load, self.use = cache(_Load), cache(self._use)
        self.leaving: set[str] = set()  # The claims whose devices are about to be free.
        self.has_pins = False
        self.wide_version = 0  # Rises with each change that can reach every node.

    def take_over_claims(self, old: "DeviceRoom") -> None:
        """Of a predecessor with the same inventory."""
        self._allocated, self._places, self.leaving = old._allocated, old._places, old.leaving

    def take_over_pods(self, old: "DeviceRoom") -> None:
        """Likewise. No plan may be standing on it."""
        self._entries = old._entries

    def view_of(self, devices: Iterable[str], node: int) -> int:
        places = filter(None, map(self.inventory.places.get, devices))
        return reduce(or_, (bit for own, bit in places if own is None or own == node), 0)

    def follow_claim(self, key: str, devices: Iterable[str], standing: Standing) -> list[int]:
        """Gives the nodes that this changes."""
        before, views = self._places.pop(key, []), Counter[int]()
        for place in before:
            del self._allocated[place][key]
        for node, bit in filter(None, map(self.inventory.places.get, devices) if devices else ()):
            views[-1 if node is None else node] |= bit
        for place, view in views.items():
            self._allocated[place][key] = view, standing
            self._places[key] = [*self._places.get(key, ()), place]
        self.leaving.add(key) if views and standing is Standing.LEAVING else self.leaving.discard(key)
        for place in (*before, *views):
            self._outdate(place)
        return [place for place in (*before, *views) if place >= 0]

    def add(self, use: DeviceUse, node: int, state: PodState, pods: int) -> None:
        """Or takes them off, if `pods` is negative."""
        demand = use.demand
        if demand and not demand.is_wide:
            self._enter(node, _Entry(state, demand.joined * (state is not TRIAL), demand), pods)
        elif demand:
            for _ in range(abs(pods)):
                self._pin(demand, node, state) if pods > 0 else self._unpin(demand, node, state)
        elif state is not LEAVING:
            self._hold(node, _Entry(state, use.held), pods)

    def withhold(self, views: Mapping[int, int]) -> None:
        """By node. From now on these look taken later, and no others."""
        shared = reduce(or_, views.values(), 0) & self.inventory.shared
        was, self._withheld = self._withheld, {**views, -1: shared} if shared else views
        for place, _ in was.items() ^ self._withheld.items():
            self._loads[place] = None

    def saved(self) -> Callable[[], None]:
        entries, pinned = self._entries.copy(), self._pinned.copy()

        def restore() -> None:
            for place in [place for place, own in enumerate(entries) if own is not self._entries[place]]:
                self._outdate(place)
            self.wide_version += self._pinned != pinned
            self._entries, self._pinned = entries, pinned

        return restore

    def forget_old_loads(self) -> None:
        """Call it between cycles."""
        self.has_pins = False
        if self._load.cache_info().currsize > _LOADS_KEPT:
            self._load.cache_clear()

    def slots(self, demand: Demand, node: int, state: PodState) -> int:
        """How many such pods the node has devices for."""
        if demand.joined and state is not TRIAL and demand.joined & ~self._staying(node):
            return 0
        load, forms = self._loads[node] or self._load_of(node), demand.forms[node]
        if demand.is_wide:
            return self._wide_slots(demand, node, state, load)
        if (answer := load.answers.get((forms, state))) is None:
            claims, beside = _problem(forms, state, load, load.taken)
            answer = load.answers[forms, state] = most_times(claims, beside, _MOST_PODS)
        return answer

    def stays_held(self, devices: Iterable[str], node: int) -> bool:
        return bool(self.view_of(devices, node) & self._staying(node, or_joined=True))

    def has_room(self, use: DeviceUse, node: int, pods: int, *, now: bool) -> bool:
        """`now` is asked for a pod that is nominated to this node already."""
        load = self._loads[node] or self._load_of(node)
        taken, (bound, nominated, _) = self._taken(load), load.demands
        if not use.demand:
            # A victim that is to stay after all. Others may hold the same claim.
            pins = (entry.given for entry in (*self._entries[node], *self._entries[-1]))
            free = ~taken[1] & ~use.held
            claims = [(form, free & ~taken[0]) for form in bound] + [(form, free) for form in nominated]
            return not use.held & reduce(or_, pins, 0) and solve(claims) is not None
        if not now:
            return self.slots(use.demand, node, NOMINATED) >= pods
        if use.demand.is_wide:
            return not any(
                e.given & taken[0] for e in self._entries[node] if (e.demand, e.state) == (use.demand, NOMINATED)
            )
        return solve([(form, ~taken[0]) for form in (*bound, *use.demand.forms[node])]) is not None

    def picks_on(
        self, node: int, state: PodState, demands: Sequence[Demand], preferred: int
    ) -> list[Sequence[Picks] | None]:
        """The devices for these, which are all that the node has in that state."""
        load = self._loads[node] or self._load_of(node)
        now, later, _ = self._taken(load)
        bound, nominated, _ = load.demands
        own = [(form, ~(later | now * (state is BOUND))) for d in demands if not d.is_wide for form in d.forms[node]]
        others = [(form, ~later) for form in nominated] if state is BOUND else [(f, ~(now | later)) for f in bound]
        found = _solved((*own, *others), preferred) or _solved(tuple(own), preferred)
        loose, pinned = iter(found or ()), [entry for entry in self._entries[node] if entry.state is state]
        picks: list[Sequence[Picks] | None] = []
        for demand in demands:
            if demand.is_wide:
                picks.append(pinned.pop(next(i for i, entry in enumerate(pinned) if entry.demand is demand)).pins)
            else:
                picks.append(None if found is None else [next(loose) for _ in demand.claims])
        return picks

    def awaited_on(self, node: int) -> int:
        """The devices that the pods nominated to a node would get: as far as can be, those that are taken now."""
        demands = [entry.demand for entry in self._entries[node] if entry.demand and entry.state is NOMINATED]
        taken_now = self._taken(self._loads[node] or self._load_of(node))[0]
        found = filter(None, self.picks_on(node, NOMINATED, demands, taken_now))
        return reduce(or_, (_view(picks) for own in found for picks in own), 0)

    def hard_rules(self, demand: Demand) -> Iterator[Rule]:
        """Those that hold whatever is free."""
        for claim in demand.claims:
            if claim.nodes is not None:
                yield Rule(f"out of reach of the devices of claim {claim.name}", self._nodes.matching_any(claim.nodes))
            if size_of(claim.way) > MOST_DEVICES:
                rule = f"on which claim {claim.name} would have more than {MOST_DEVICES} devices"
                yield Rule(rule, self._nodes.mask_of([]))
        for claim, name, pick, spec in requests_in(demand.claims):
            keys = list(zip(self.demands.forms(spec, (pick,)), self._barred, strict=True))
            fits = {(form, barred): solve([(form, ~barred)]) is not None for form, barred in set(keys)}
            rule = f"with too few devices for request {name} of claim {claim.name} ({self._say_matching(pick)})"
            yield Rule(rule, np.fromiter(map(fits.__getitem__, keys), bool, len(keys)))

    def room_rules(self, demand: Demand, state: PodState) -> Iterator[Rule]:
        for claim in (claim for claim in demand.claims if claim.shared):
            if pinned := self._pinned.get((claim.shared, state is TRIAL)):
                yield Rule(f"out of reach of the devices of claim {claim.name}", pinned.reach)
            elif claim.follows and state is not TRIAL:
                yield Rule(f"unusable until the pod that claim {claim.name} counts for starts", self._nodes.mask_of([]))
        for claim in (claim for claim in demand.claims if claim.joins and state is not TRIAL):
            yield self._rule(f"unusable until claim {claim.name} is released by its ending pods", (claim,), state)
        claims = [claim for claim in demand.claims if (claim.shared, state is TRIAL) not in self._pinned]
        for claim, name, pick, spec in requests_in(claims):
            rule = f"short of devices for request {name} of claim {claim.name} ({self._say_matching(pick)})"
            yield self._rule(rule, (ClaimNeed("", spec, (pick,)),), state)
        for claim in (claim for claim in claims if claim.spec.constraints):
            attributes = " and ".join(dict.fromkeys(item.attribute for item in claim.spec.constraints))
            rule = f"short of devices with the same {attributes} for claim {claim.name}"
            yield self._rule(rule, (ClaimNeed("", claim.spec, claim.way),), state)
        yield self._rule("short of devices for all its requests together", demand.claims, state)

    def facts(self) -> object:
        """For `validate_state`."""
        return [(self._loads[n] or self._load_of(n)).taken for n in range(len(self._loads))], self.leaving, self._pinned

    def _rule(self, refusal: str, claims: tuple[ClaimNeed, ...], state: PodState) -> Rule:
        demand, count = self.demands.of(claims), len(self._nodes.nodes)
        return Rule(refusal, np.fromiter((self.slots(demand, node, state) for node in range(count)), bool, count))

    def _say_matching(self, pick: Pick) -> str:
        inventory = self.inventory
        devices = reduce(or_, (inventory.of_option(option).devices for option in pick.options))
        count, barred = (devices & ~inventory.barred).bit_count(), inventory.features(devices)
        needs = "all of a node's" if pick.options[0].count == ALL else f"{pick.count:,}"
        others = f", besides some with {' or '.join(barred)}, which is unsupported" if barred else ""
        return f"it needs {needs}, and {count:,} in the cluster match{'es' * (count == 1)}{others}"

    @staticmethod
    def _use(request: tuple[tuple[int, int], ...], demand: Demand | None, held: int) -> DeviceUse:
        use = DeviceUse(request)
        use.demand, use.held = demand, held
        return use

    def _staying(self, node: int, *, or_joined: bool = False) -> int:
        """The devices whose claims will stay allocated.

        A pod may join only those. Any other is counted on to come free, and the pod would keep it without paying.
        """
        views = [view for at in (node, -1) for view, why in self._allocated[at].values() if why is Standing.KEPT]
        for state, held, demand, _ in (*self._entries[node], *self._entries[-1]):
            views.append(held & demand.joined * or_joined if demand else held * (state is BOUND))
        return reduce(or_, views, 0)

    def _outdate(self, place: int) -> None:
        self._loads[place] = None
        self.wide_version += place in (-1, len(self._loads) - 1)

    def _enter(self, place: int, entry: _Entry, pods: int) -> None:
        entries = self._entries[place]
        for _ in range(-pods):
            index = entries.index(entry)
            entries = entries[:index] + entries[index + 1 :]
        self._entries[place] = entries + (entry,) * pods
        self._loads[place] = None

    def _hold(self, node: int, entry: _Entry, pods: int) -> None:
        self._enter(node, entry, pods)
        if shared := entry.held & self.inventory.shared:
            self._enter(-1, entry._replace(held=shared), pods)
            self.wide_version += 1

    def _pin(self, demand: Demand, node: int, state: PodState) -> None:
        load, is_trial, self.has_pins = self._loads[node] or self._load_of(node), state is TRIAL, True
        known = [self._pinned.get((claim.shared, is_trial)) for claim in demand.claims]
        forms = tuple([form for form, pinned in zip(demand.forms[node], known, strict=True) if not pinned])
        claims, beside = _problem(forms, state, load, self._taken(load))
        # A claim's other pods may be on other nodes, so it first tries the devices that those could reach too.
        open_ = (claim for claim, pinned in zip(demand.claims, known, strict=True) if not pinned)
        far = [
            (f, free & self.inventory.shared if c.shared else free) for c, (f, free) in zip(open_, claims, strict=True)
        ]
        found = _solved((*far, *beside), 0) or _solved((*claims, *beside), 0)
        if found is None or not all(pinned.reach[node] for pinned in known if pinned):
            self._enter(node, _Entry(state, 0, demand), 1)
            return
        new = iter(found)
        pins = tuple([pinned.picks if pinned else next(new) for pinned in known])
        self._hold(node, _Entry(state, reduce(or_, map(_view, pins), demand.joined * (not is_trial)), demand, pins), 1)
        for claim, picks, pinned in zip(demand.claims, pins, known, strict=True):
            if claim.shared:
                reach = pinned.reach if pinned else self._reach_of(claim, picks, node)
                self._pinned[claim.shared, is_trial] = _Pinned(
                    picks, reach, (*(pinned.states if pinned else ()), state)
                )
                self.wide_version += 1

    def _unpin(self, demand: Demand, node: int, state: PodState) -> None:
        entry = next(item for item in reversed(self._entries[node]) if (item.demand, item.state) == (demand, state))
        self._hold(node, entry, -1)
        for key in [
            (claim.shared, state is TRIAL) for claim in demand.claims if claim.shared and entry.pins is not None
        ]:
            pinned = self._pinned.pop(key)
            if len(states := list(pinned.states)) > 1:
                states.remove(state)
                self._pinned[key] = replace(pinned, states=tuple(states))
            self.wide_version += 1

    def _reach_of(self, claim: ClaimNeed, picks: Picks, node: int) -> Mask:
        return self._nodes.matching_any(self.demands.allocation(claim, picks, node).nodes)

    def _wide_slots(self, demand: Demand, node: int, state: PodState, load: _Load) -> int:
        taken, once, each = self._taken(load), [], []
        for claim, form in zip(demand.claims, demand.forms[node], strict=True):
            if not claim.shared:
                each.append(form)
            elif pinned := self._pinned.get((claim.shared, state is TRIAL)):
                # A pod cannot start on devices that are only promised, nor ahead of the pod that pays for them.
                is_early = state is BOUND and BOUND not in pinned.states
                if not pinned.reach[node] or (is_early and (claim.follows or _view(pinned.picks) & taken[0])):
                    return 0
            elif claim.follows and state is not TRIAL:
                return 0
            else:
                once.append(form)
        if (answer := load.answers.get(key := (*once, None, *each, state, taken))) is None:
            first, beside = _problem(tuple(once), state, load, taken)
            claims, _ = _problem(tuple(each), state, load, taken)
            answer = load.answers[key] = most_times(claims, [*first, *beside], _MOST_PODS)
        return answer

    def _taken(self, load: _Load) -> tuple[int, int, int]:
        """On a node, with the shared devices."""
        if not self.inventory.shared:
            return load.taken
        (now, later, empty), shared = load.taken, (self._loads[-1] or self._load_of(-1)).taken
        return now | shared[0], later | shared[1], empty | shared[2]

    def _load_of(self, place: int) -> _Load:
        is_node = 0 <= place < len(self._barred)
        now = later = empty = self._barred[place] if is_node else 0
        later |= self._withheld.get(place if is_node else -1, 0)
        for view, standing in self._allocated[place].values():
            now |= view
            later |= view * (standing is Standing.KEPT)
        forms: dict[PodState, list[Form]] = {BOUND: [], NOMINATED: [], TRIAL: []}
        for state, held, demand, _ in self._entries[place]:
            if demand and not demand.is_wide:
                forms[state] += demand.forms[place]
            if state is TRIAL:
                empty |= held
            else:
                now, later = now | held * (state is BOUND), later | held
        load = self._loads[place] = self._load(
            (now, later, empty), *[tuple(sorted(f, key=_order)) for f in forms.values()]
        )
        return load


def _problem(
    forms: Forms, state: PodState, load: _Load, taken: tuple[int, int, int]
) -> tuple[list[Claim], list[Claim]]:
    """These claims with the devices that are free for them, and those that they must leave enough for."""
    (now, later, empty), (bound, nominated, tried) = taken, load.demands
    if state is TRIAL:
        return [(form, ~empty) for form in forms], [(form, ~empty) for form in tried]
    beside = [(form, ~(now | later)) for form in bound] + [(form, ~later) for form in nominated]
    return [(form, ~(now | later) if state is BOUND else ~later) for form in forms], beside


@lru_cache(maxsize=4096)
def _solved(claims: tuple[Claim, ...], preferred: int) -> list[Picks] | None:
    return solve(claims, preferred, _FINAL_EFFORT)


def _view(picks: Picks) -> int:
    return sum(view for _, view in picks)
