"""Finds a node for every pod of a step, or for none. The free room is left as it was found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto

import numpy as np

from scheduler_core.model.pod_state import TRIAL, PodState
from scheduler_core.model.reasons import Nearest, Refusal
from scheduler_core.nodes.capacity import UNSUITABLE, NodeCapacity, Profile
from scheduler_core.nodes.layout import DOMAINS_TRIED, Demand, Part, Tie, TiedRuns, layout_of, regions
from scheduler_core.nodes.layout import Runs as Runs
from scheduler_core.nodes.rules import Mask, Numbers

# Packing mixed pods is a hard problem, so the searches behind the greedy one are bounded.
_MOST_SLOTS = 2**20  # On a node, so that sums over domains stay exact.
_BACKTRACKING_PODS = 16
_BACKTRACKING_TRIES = 400


class _Coupling(Enum):
    """How placing a pod changes where the next of its kind may go, other than by taking room."""

    NONE = auto()
    APART = auto()  # One to a node.
    OTHER = auto()


class _Draft:
    """The stack of one search for nodes: the pods that it has put down so far."""

    def __init__(self, capacity: NodeCapacity, state: PodState) -> None:
        self.capacity, self.state = capacity, state
        self.placed: list[tuple[Profile, int]] = []
        self.inside: Mask | None = None  # The only nodes that it may use for now.

    def costs(self, profile: Profile) -> Numbers:
        costs = self.capacity.costs(profile, self.state)
        if self.capacity.racks:
            costs = np.where(costs == UNSUITABLE, costs, costs + self.capacity.rack_costs(profile.needs, self.state))
        return costs if self.inside is None else np.where(self.inside, costs, UNSUITABLE)

    def __enter__(self) -> "_Draft":
        self._mark = self.capacity.mark
        return self

    def __exit__(self, *_: object) -> None:
        self.take_back()
        self.capacity.forget_changes_since(self._mark)

    def put(self, profile: Profile, node: int) -> None:
        self.capacity.add(profile.needs.request, profile.counters, node, self.state, 1)
        self.placed.append((profile, node))

    def take_back(self, keep: int = 0) -> None:
        while len(self.placed) > keep:
            profile, node = self.placed.pop()
            self.capacity.add(profile.needs.request, profile.counters, node, self.state, -1)


def runs_of(pods: Sequence[Profile]) -> Runs:
    return ((pods[0], len(pods)),) if pods and pods.count(pods[0]) == len(pods) else tuple(Counter(pods).items())


def find_nodes(capacity: NodeCapacity, runs: Runs, state: PodState, inside: Mask | None = None) -> list[int] | None:
    """A node for each pod, run by run."""
    for profile, count in runs:
        if capacity.ranking(profile.needs, state).total < count:
            return None
    draft = _Draft(capacity, state)
    if isinstance(runs, TiedRuns) or inside is not None:
        layout, pods = layout_of(runs), [profile for profile, count in runs for _ in range(count)]
        with draft:
            inside = np.ones(len(capacity.nodes.nodes), dtype=bool) if inside is None else inside
            nodes = _lay_out(draft, pods, layout.ties, layout.parts, inside)
            # Subgroups are placed one after another, which can fail where a soft rule must not.
            return _lay_out(draft, pods, (), (), inside) if nodes is None and not layout.is_hard else nodes
    if len(runs) == 1 and (nodes := _all_at_once(draft, *runs[0])) is not None:
        return nodes if len(nodes) == runs[0][1] else None
    with draft:
        if not _search(draft, _most_constrained_first(capacity, runs, state)):
            return None
        return [node for profile, _ in runs for placed, node in draft.placed if placed is profile]


def fits(capacity: NodeCapacity, runs: Runs, state: PodState, inside: Mask | None = None) -> bool:
    """Whether `find_nodes` would find them, which is often quicker to tell."""
    if inside is not None:
        if any(capacity.ranking(profile.needs, state).slots[inside].sum() < count for profile, count in runs):
            return False
        is_plain = len(runs) == 1 and _coupling_of(runs[0][0]) is _Coupling.NONE and not runs[0][0].pod_rules
        return (is_plain and not layout_of(runs).is_hard) or find_nodes(capacity, runs, state, inside) is not None
    if isinstance(runs, TiedRuns) and runs.layout.is_hard:
        return find_nodes(capacity, runs, state) is not None
    if len(runs) == 1:
        ((profile, count),) = runs
        slots = capacity.ranking(profile.needs, state).total
        # On empty nodes, a single pod has no other pod to have rules about.
        if slots < count or not (profile.pod_rules or profile.needs.is_wide) or (state, count) == (TRIAL, 1):
            return slots >= count
        if _coupling_of(profile) is _Coupling.APART:
            return int(np.count_nonzero(capacity.costs(profile, state) != UNSUITABLE)) >= count
    return find_nodes(capacity, runs, state) is not None


def fit_on(capacity: NodeCapacity, pods: Sequence[Profile], nodes: Sequence[int], state: PodState) -> bool:
    """Whether the pods pass every rule on exactly these nodes, in some order."""
    with _Draft(capacity, state) as draft:
        left = list(zip(pods, nodes, strict=True))
        while left:
            refused = []
            for profile, node in left:
                if capacity.costs(profile, state)[node] == UNSUITABLE:
                    refused.append((profile, node))
                else:
                    draft.put(profile, node)
            if len(refused) == len(left):
                return False
            left = refused
        return True


def refusals(capacity: NodeCapacity, runs: Runs, state: PodState) -> tuple[int, tuple[Refusal, ...]]:
    """For pods that do not fit: how many do, and the nodes by the first rule that refuses the next one."""
    with _Draft(capacity, state) as draft:
        stuck = [
            profile
            for profile, count in _most_constrained_first(capacity, runs, state)
            if not _place_run(draft, profile, count)
        ]
        blamed: Counter[str] = Counter()
        left = np.ones(len(capacity.nodes.nodes), dtype=bool)
        for rule in capacity.all_rules(stuck[0], state):
            blamed[rule.refusal] += int(np.count_nonzero(left & ~rule.passes))
            left &= rule.passes
        return len(draft.placed), tuple(Refusal(nodes, rule) for rule, nodes in blamed.most_common() if nodes)


def demands_of(capacity: NodeCapacity, runs: Runs, state: PodState) -> list[Demand]:
    found = []
    for profile, count in runs:
        most = 1 if _coupling_of(profile) is _Coupling.APART else _MOST_SLOTS
        slots = np.minimum(capacity.ranking(profile.needs, state).slots, most)
        # Other pod rules change as the pods are placed, so they are left to the placement itself.
        found.append((slots * (capacity.costs(profile, state) != UNSUITABLE) if most == 1 else slots, count))
    return found


def nearest_domain(capacity: NodeCapacity, runs: Runs, state: PodState) -> Nearest | None:
    """For pods that do not fit. None if they have no hard topology rule, or if no node could take one of them."""
    layout = layout_of(runs)
    if not layout.is_hard or not all(capacity.ranking(profile.needs, TRIAL).total for profile, _ in runs):
        return None
    demands, found = demands_of(capacity, runs, state), []
    parts = [(part, tie) for part in layout.parts for tie in part.ties if tie.hard]
    if not all(tie.levels and tie.levels[-1].topology.values for tie in layout.all_ties if tie.hard):
        return Nearest("", "", 0, 0)
    for tie in (tie for tie in layout.ties if tie.hard):
        level = tie.levels[-1]
        fitting = np.sum([np.minimum(level.sums(slots), count)[:-1] for slots, count in demands], axis=0)
        best = int(fitting.argmax()) if (joined := tie.shared_by(level, [])) is None else joined
        found.append(Nearest(level.name, level.topology.values[best], int(fitting[best]), sum(n for _, n in runs)))
    for part, tie in parts[:1]:
        room, size = tie.levels[-1].sums(min((slots for slots, _ in demands), key=np.sum))[:-1], len(part.places)
        found.append(Nearest(tie.levels[-1].name, "", min(int((room // size).sum()), len(parts) - 1), len(parts), size))
    return next((item for item in found if item.fitting < item.needed), found[0])


def _lay_out(
    draft: _Draft, pods: Sequence[Profile], ties: Sequence[Tie], parts: Sequence[Part], inside: Mask
) -> list[int] | None:
    """Puts the pods down, within the regions of each tie in turn, and gives their nodes in their order."""
    before, runs = len(draft.placed), runs_of(pods)
    if ties:
        for region in regions(ties[0], demands_of(draft.capacity, runs, draft.state), inside):
            if (nodes := _lay_out(draft, pods, ties[1:], parts, region)) is not None:
                return nodes
        return None
    by_place: dict[int, int] = {}
    for part in parts:
        if (nodes := _lay_out(draft, [pods[place] for place in part.places], part.ties, (), inside)) is None:
            draft.take_back(keep=before)
            return None
        by_place.update(zip(part.places, nodes, strict=True))
    if parts:
        return [by_place[place] for place in range(len(pods))]
    draft.inside = inside
    if not _search(draft, _most_constrained_first(draft.capacity, runs, draft.state)):
        return None
    of_profile = {own: iter([node for profile, node in draft.placed[before:] if profile is own]) for own, _ in runs}
    return [next(of_profile[profile]) for profile in pods]


def _all_at_once(draft: _Draft, profile: Profile, count: int) -> list[int] | None:
    """Nodes for as many of these equal pods as fit, just as if placed one by one. None if they must be."""
    capacity, state = draft.capacity, draft.state
    if count == 1:
        costs = draft.costs(profile)
        return [best] if len(costs) and costs[best := int(costs.argmin())] != UNSUITABLE else []
    coupling = _coupling_of(profile)
    apart = coupling is _Coupling.APART
    if not (apart or (coupling is _Coupling.NONE and capacity.tightest)):
        return None
    costs, slots = draft.costs(profile), capacity.ranking(profile.needs, state).slots
    if not apart and len(costs) and costs[best := int(costs.argmin())] != UNSUITABLE and slots[best] >= count:
        return [best] * count
    worst = min(np.partition(costs, count - 1)[count - 1], UNSUITABLE - 1) if len(costs) > count else UNSUITABLE - 1
    (nodes,) = (costs <= worst).nonzero()
    nodes = nodes[costs[nodes].argsort(kind="stable")[:count]]
    if apart:
        return list(nodes.tolist())
    found: list[int] = []
    for node, pods in zip(nodes.tolist(), slots[nodes].tolist(), strict=True):
        found += [node] * min(pods, count)
        if len(found) >= count:
            break
    return found[:count]


def _coupling_of(profile: Profile) -> _Coupling:
    if profile.needs.is_wide:
        return _Coupling.OTHER
    if (pod_rules := profile.pod_rules) is None:
        return _Coupling.NONE
    apart = [counter.keeps_apart for counter, _ in pod_rules.conflicts if counter in profile.counters]
    if pod_rules.affinity or pod_rules.skews or pod_rules.preferences or not all(apart):
        return _Coupling.OTHER
    return _Coupling.APART if apart else _Coupling.NONE


def _most_constrained_first(capacity: NodeCapacity, runs: Runs, state: PodState) -> list[tuple[Profile, int]]:
    def order(run: tuple[Profile, int]) -> tuple[bool, int]:
        profile, count = run
        # A pod that must join others comes after them, since they may be of this same gang.
        follows = bool(profile.pod_rules and profile.pod_rules.affinity and not profile.pod_rules.may_be_first)
        return follows, capacity.ranking(profile.needs, state).total * 1024 // count

    return sorted(runs, key=order)


def _search(draft: _Draft, runs: list[tuple[Profile, int]]) -> bool:
    before = len(draft.placed)
    for start in _starting_places(draft, runs):
        if all(
            _place_run(draft, profile, count, start if len(draft.placed) == before else None) for profile, count in runs
        ):
            return True
        draft.take_back(keep=before)
    pods = [profile for profile, count in runs for _ in range(count)]
    if len(runs) == 1 or len(pods) > _BACKTRACKING_PODS:
        return False
    # Under pod rules, whether a pod passes can depend on which of the others came before it.
    orders = (pods, pods[::-1]) if any(profile.pod_rules for profile, _ in runs) else (pods,)
    return any(_backtrack(draft, order, 0, iter(range(_BACKTRACKING_TRIES))) for order in orders)


def _starting_places(draft: _Draft, runs: list[tuple[Profile, int]]) -> Iterator[Mask | None]:
    """Where the first pod may go: anywhere, and then, since affinity keeps the rest with it, each roomy domain."""
    yield None
    if sharing := [run for run in runs if run[0].needs.devices and run[0].needs.devices.shares]:
        # A claim's own devices keep its pods on one node.
        slots = draft.capacity.ranking(max(sharing, key=lambda run: run[1])[0].needs, draft.state).slots
        roomiest = np.argsort(-slots, kind="stable")[:DOMAINS_TRIED]
        yield from (np.arange(len(slots)) == node for node in roomiest if slots[node])
    for profile, count in runs:
        if profile.pod_rules and profile.pod_rules.affinity:
            topology = min((counter.topology for counter in profile.pod_rules.affinity), key=lambda item: -item.missing)
            slots = np.zeros(topology.missing + 1, dtype=np.int64)
            np.add.at(slots, topology.domains, draft.capacity.ranking(profile.needs, draft.state).slots)
            roomiest = np.argsort(-slots, kind="stable")[:DOMAINS_TRIED]
            yield from (topology.domains == domain for domain in roomiest if slots[domain] >= count)
            return


def _place_run(draft: _Draft, profile: Profile, count: int, start: Mask | None = None) -> bool:
    """`start` is where the first of them must go."""
    capacity, goal = draft.capacity, len(draft.placed) + count
    if start is None and (nodes := _all_at_once(draft, profile, count)) is not None:
        for node in nodes:
            draft.put(profile, node)
        return len(draft.placed) == goal
    while len(draft.placed) < goal and capacity.nodes.nodes:
        costs = draft.costs(profile)
        if start is not None:
            costs, start = np.where(start, costs, UNSUITABLE), None
        best = int(costs.argmin())
        if costs[best] == UNSUITABLE:
            break
        draft.put(profile, best)
    return len(draft.placed) == goal


def _backtrack(draft: _Draft, pods: list[Profile], depth: int, tries: Iterator[int]) -> bool:
    if depth == len(pods):
        return True
    profile = pods[depth]
    costs = draft.costs(profile)
    nodes = np.flatnonzero(costs != UNSUITABLE)
    # Equal pods are tried on nodes in rising order only, unless a rule makes their order matter.
    if depth and pods[depth - 1] is profile and profile.pod_rules is None:
        nodes = nodes[nodes >= draft.placed[-1][1]]
    for node in nodes[np.argsort(costs[nodes], kind="stable")].tolist():
        if next(tries, None) is None:
            break
        draft.put(profile, node)
        if _backtrack(draft, pods, depth + 1, tries):
            return True
        draft.take_back(keep=len(draft.placed) - 1)
    return False
