"""Finds a node for every pod of a step, or for none. The room is left as it was found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto

import numpy as np

from scheduler_core.model.pod_state import TRIAL, Stance
from scheduler_core.model.reasons import Refusal
from scheduler_core.nodes.capacity import UNSUITABLE, Profile, Room
from scheduler_core.nodes.rules import Mask

# Pods by profile, with the count of each.
Runs = tuple[tuple[Profile, int], ...]

# Packing mixed pods is a hard problem, so the searches behind the greedy one are bounded.
_DOMAINS_TRIED = 32
_BACKTRACKING_PODS = 16
_BACKTRACKING_TRIES = 400


class _Company(Enum):
    """How a pod bears on where the next of its kind goes."""

    INDIFFERENT = auto()
    APART = auto()  # One to a node.
    ENTANGLED = auto()


class _Draft:
    def __init__(self, room: Room, stance: Stance) -> None:
        self.room, self.stance = room, stance
        self.placed: list[tuple[Profile, int]] = []

    def put(self, profile: Profile, node: int) -> None:
        self.room.add(profile.need.request, profile.tallies, node, self.stance, 1)
        self.placed.append((profile, node))

    def take_back(self, keep: int = 0) -> None:
        while len(self.placed) > keep:
            profile, node = self.placed.pop()
            self.room.add(profile.need.request, profile.tallies, node, self.stance, -1)


@contextmanager
def _drafting(room: Room, stance: Stance) -> Iterator[_Draft]:
    draft, mark = _Draft(room, stance), room.mark
    try:
        yield draft
    finally:
        draft.take_back()
        room.forget_changes_since(mark)


def runs_of(pods: Sequence[Profile]) -> Runs:
    return ((pods[0], len(pods)),) if pods and pods.count(pods[0]) == len(pods) else tuple(Counter(pods).items())


def find_nodes(room: Room, runs: Runs, stance: Stance) -> list[int] | None:
    """A node for each pod, run by run."""
    for profile, count in runs:
        if room.ranking(profile.need, stance).total < count:
            return None
    if len(runs) == 1 and (nodes := _in_one_step(room, *runs[0], stance)) is not None:
        return nodes if len(nodes) == runs[0][1] else None
    with _drafting(room, stance) as draft:
        if not _search(draft, _most_constrained_first(room, runs, stance)):
            return None
        return [node for profile, _ in runs for placed, node in draft.placed if placed is profile]


def fits(room: Room, runs: Runs, stance: Stance) -> bool:
    """Whether `find_nodes` would find them, which is often quicker to tell."""
    if len(runs) == 1:
        ((profile, count),) = runs
        slots = room.ranking(profile.need, stance).total
        # On trial, a first pod meets no other.
        if slots < count or not profile.peers or (stance, count) == (TRIAL, 1):
            return slots >= count
        if _company_of(profile) is _Company.APART:
            return int(np.count_nonzero(room.costs(profile, stance) != UNSUITABLE)) >= count
    return find_nodes(room, runs, stance) is not None


def fit_on(room: Room, pods: Sequence[Profile], nodes: Sequence[int], stance: Stance) -> bool:
    """Whether the pods pass every rule on exactly these nodes, in some order."""
    with _drafting(room, stance) as draft:
        left = list(zip(pods, nodes, strict=True))
        while left:
            refused = []
            for profile, node in left:
                if room.costs(profile, stance)[node] == UNSUITABLE:
                    refused.append((profile, node))
                else:
                    draft.put(profile, node)
            if len(refused) == len(left):
                return False
            left = refused
        return True


def refusals(room: Room, runs: Runs, stance: Stance) -> tuple[int, tuple[Refusal, ...]]:
    """For pods that do not fit: how many do, and the nodes by the first rule that refuses the next one."""
    with _drafting(room, stance) as draft:
        stuck = [
            profile
            for profile, count in _most_constrained_first(room, runs, stance)
            if not _place_run(draft, profile, count)
        ]
        tally: Counter[str] = Counter()
        left = np.ones(len(room.nodes.nodes), dtype=bool)
        for rule in room.all_rules(stuck[0], stance):
            tally[rule.refusal] += int(np.count_nonzero(left & ~rule.passes))
            left &= rule.passes
        return len(draft.placed), tuple(Refusal(nodes, rule) for rule, nodes in tally.most_common() if nodes)


def _in_one_step(room: Room, profile: Profile, count: int, stance: Stance) -> list[int] | None:
    """Nodes for as many of these equal pods as fit, just as if placed one by one. None where that takes more steps."""
    if count == 1:
        costs = room.costs(profile, stance)
        return [best] if len(costs) and costs[best := int(costs.argmin())] != UNSUITABLE else []
    company = _company_of(profile)
    apart = company is _Company.APART
    if not (apart or (company is _Company.INDIFFERENT and room.fills_nodes)):
        return None
    costs, slots = room.costs(profile, stance), room.ranking(profile.need, stance).slots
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


def _company_of(profile: Profile) -> _Company:
    if (peers := profile.peers) is None:
        return _Company.INDIFFERENT
    apart = [tally.topology.is_each_node for tally, _ in peers.repelled_by if tally in profile.tallies]
    if peers.drawn_to or peers.skews or peers.preferences or not all(apart):
        return _Company.ENTANGLED
    return _Company.APART if apart else _Company.INDIFFERENT


def _most_constrained_first(room: Room, runs: Runs, stance: Stance) -> list[tuple[Profile, int]]:
    def order(run: tuple[Profile, int]) -> tuple[bool, int]:
        profile, count = run
        # A pod that must join others comes after them, since they may be of this same gang.
        follows = bool(profile.peers and profile.peers.drawn_to and not profile.peers.may_be_first)
        return follows, room.ranking(profile.need, stance).total * 1024 // count

    return sorted(runs, key=order)


def _search(draft: _Draft, runs: list[tuple[Profile, int]]) -> bool:
    for start in _starting_places(draft, runs):
        if all(_place_run(draft, profile, count, start) for profile, count in runs):
            return True
        draft.take_back()
    pods = [profile for profile, count in runs for _ in range(count)]
    if len(runs) == 1 or len(pods) > _BACKTRACKING_PODS:
        return False
    # Under pod rules, whether a pod passes can depend on which of the others came before it.
    orders = (pods, pods[::-1]) if any(profile.peers for profile, _ in runs) else (pods,)
    return any(_backtrack(draft, order, iter(range(_BACKTRACKING_TRIES))) for order in orders)


def _starting_places(draft: _Draft, runs: list[tuple[Profile, int]]) -> Iterator[Mask | None]:
    """Where the first pod may go: anywhere, and then, since affinity keeps the rest with it, each roomy domain."""
    yield None
    for profile, count in runs:
        if profile.peers and profile.peers.drawn_to:
            topology = min((tally.topology for tally in profile.peers.drawn_to), key=lambda item: -item.missing)
            slots = np.zeros(topology.missing + 1, dtype=np.int64)
            np.add.at(slots, topology.domains, draft.room.ranking(profile.need, draft.stance).slots)
            roomiest = np.argsort(-slots, kind="stable")[:_DOMAINS_TRIED]
            yield from (topology.domains == domain for domain in roomiest if slots[domain] >= count)
            return


def _place_run(draft: _Draft, profile: Profile, count: int, start: Mask | None = None) -> bool:
    room, goal = draft.room, len(draft.placed) + count
    if start is None and (nodes := _in_one_step(room, profile, count, draft.stance)) is not None:
        for node in nodes:
            draft.put(profile, node)
        return len(draft.placed) == goal
    while len(draft.placed) < goal and room.nodes.nodes:
        costs = room.costs(profile, draft.stance)
        if start is not None and not draft.placed:
            costs = np.where(start, costs, UNSUITABLE)
        best = int(costs.argmin())
        if costs[best] == UNSUITABLE:
            break
        draft.put(profile, best)
    return len(draft.placed) == goal


def _backtrack(draft: _Draft, pods: list[Profile], tries: Iterator[int]) -> bool:
    depth = len(draft.placed)
    if depth == len(pods):
        return True
    profile = pods[depth]
    costs = draft.room.costs(profile, draft.stance)
    nodes = np.flatnonzero(costs != UNSUITABLE)
    # Equal pods are tried on nodes in rising order only, unless a rule makes their order matter.
    if depth and pods[depth - 1] is profile and profile.peers is None:
        nodes = nodes[nodes >= draft.placed[-1][1]]
    for node in nodes[np.argsort(costs[nodes], kind="stable")].tolist():
        if next(tries, None) is None:
            break
        draft.put(profile, node)
        if _backtrack(draft, pods, tries):
            return True
        draft.take_back(keep=depth)
    return False
