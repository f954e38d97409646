"""The rules that depend on other pods: affinity, anti-affinity, topology spread and host ports.

Each rule reads a tally of pods by topology domain. Only the tallies that some waiting pod reads are kept, so a cluster
without such rules pays nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scheduler_core.model.objects import Namespace, Pod
from scheduler_core.model.pod_state import BOUND, LEAVING, NOMINATED, TRIAL, Stance
from scheduler_core.model.shapes import HostPort, PodTerm, Requirement, Selector, Shape, Spread, selects
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.nodes.rules import EACH_NODE, Mask, NodeRules, Numbers, Rule, Topology

# A tally's rows: pods there now or later, pods there later, pods there both now and later, and pods on trial.
_EVER, _LATER, _ALWAYS, _ON_TRIAL = range(4)
_COUNTED_IN = {BOUND: (_EVER, _LATER, _ALWAYS), NOMINATED: (_EVER, _LATER), LEAVING: (_EVER,), TRIAL: (_ON_TRIAL,)}
# A bind must suit the cluster whether or not the leaving pods have gone and the nominated ones have come.
_REPELLED_BY = {BOUND: _EVER, NOMINATED: _LATER, TRIAL: _ON_TRIAL}
# On empty nodes, the pods that it needs beside it could be anywhere.
_SUPPORTED_BY = {BOUND: (_ALWAYS, _LATER), NOMINATED: (_LATER,), TRIAL: ()}
_SOFT_SPREAD_PENALTY = 50
_FEW_PLACES = 100

looks = attrgetter("shape", "namespace", "labels")  # All that these rules go by.


class Match(NamedTuple):
    """A pod term with its own pod's namespace and labels filled in."""

    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


class Tally:
    def __init__(self, topology: Topology) -> None:
        self.topology, self._domains = topology, topology.domains.data
        self.pods = 0  # In any stance.
        # Each job may have tallies of its own that nothing reads, so their matrices are made only when needed.
        self._unread: defaultdict[tuple[int, Stance], int] = defaultdict(int)
        self._cells: Any = None

    def add(self, node: int, stance: Stance, pods: int) -> None:
        self.pods += pods
        if self._cells is None:
            self._unread[node, stance] += pods
        else:
            self._enter(node, stance, pods)

    @cached_property
    def counts(self) -> NDArray[np.int32]:
        counts = np.zeros((4, self.topology.missing + 1), dtype=np.int32)
        self._cells = counts.data
        while self._unread:
            (node, stance), pods = self._unread.popitem()
            self._enter(node, stance, pods)
        return counts

    def _enter(self, node: int, stance: Stance, pods: int) -> None:
        domain = self._domains[node]
        if domain != self.topology.missing:
            for row in _COUNTED_IN[stance]:
                self._cells[row, domain] += pods

    def few_nodes(self, row: int) -> list[int] | None:
        """Where `by_node` is above zero, if that is plain without a matrix."""
        if self._cells is not None or len(self._unread) > _FEW_PLACES or not self.topology.is_each_node:
            return None
        return [node for (node, stance), pods in self._unread.items() if pods and row in _COUNTED_IN[stance]]

    def by_node(self, row: int) -> NDArray[np.int32]:
        if self.topology.is_each_node:
            return self.counts[row, :-1]
        return np.asarray(self.counts[row].take(self.topology.domains))


@dataclass(eq=False)
class Skew:
    spread: Spread
    tally: Tally  # By node, since only the pods on eligible nodes count.
    topology: Topology
    eligible: Mask
    counts_itself: bool

    def by_domain(self, row: int) -> Numbers:
        counts = np.zeros(self.topology.missing + 1, dtype=np.int64)
        occupied = np.flatnonzero(self.tally.counts[row, :-1] * self.eligible)
        np.add.at(counts, self.topology.domains[occupied], self.tally.counts[row, occupied].astype(np.int64))
        return counts

    def allows(self, row: int) -> Mask:
        counts = self.by_domain(row)
        domains = np.flatnonzero(np.bincount(self.topology.domains[self.eligible]))
        lowest = counts[domains].min() if len(domains) >= max(self.spread.min_domains, 1) else 0
        return np.asarray((counts + self.counts_itself - lowest <= self.spread.max_skew)[self.topology.domains])


@dataclass(eq=False)
class PeerRules:
    repelled_by: list[tuple[Tally, str]] = field(default_factory=list)
    drawn_to: list[Tally] = field(default_factory=list)
    may_be_first: bool = False  # It matches its own affinity terms.
    skews: list[Skew] = field(default_factory=list)
    preferences: list[tuple[Tally, int]] = field(default_factory=list)

    def few_nodes_ruled_out(self, stance: Stance) -> list[int] | None:
        """All that its rules come to, where they only keep it off a few nodes: as with one pod of a job to a node."""
        if self.drawn_to or self.skews or self.preferences:
            return None
        found = []
        for tally, _ in self.repelled_by:
            if (nodes := tally.few_nodes(_REPELLED_BY[stance]) if tally.pods else []) is None:
                return None
            found += nodes
        return found

    def hard_rules(self, stance: Stance) -> Iterator[Rule]:
        for tally, refusal in self.repelled_by:
            if tally.pods:
                yield Rule(refusal, tally.by_node(_REPELLED_BY[stance]) == 0)
        for row in _SUPPORTED_BY[stance]:
            if not self.may_be_first or any(tally.counts[row].any() for tally in self.drawn_to):
                for tally in self.drawn_to:
                    yield Rule(f"ruled out by its pod affinity ({tally.topology.key})", tally.by_node(row) > 0)
            for skew in self.skews:
                if skew.spread.hard:
                    yield Rule(f"ruled out by its topology spread ({skew.topology.key})", skew.allows(row))

    def penalties(self) -> Iterator[Numbers]:
        for tally, weight in self.preferences:
            yield -weight * tally.by_node(_LATER).astype(np.int64)
        for skew in self.skews:
            if not skew.spread.hard:
                counts = skew.by_domain(_LATER)
                counts[-1] = counts.max() + 1
                yield _SOFT_SPREAD_PENALTY * counts[skew.topology.domains]

    def supports(self) -> list[Tally]:
        """The tallies whose pods may be the reason that a node passes."""
        return self.drawn_to + [skew.tally for skew in self.skews if skew.spread.hard]

    def relies_on(self, tallies: Sequence[Tally], there: int, here: int) -> bool:
        """Whether it may need a pod with these tallies on one node, to pass on another."""
        return any(tally in tallies and tally.topology.joins(here, there) for tally in self.drawn_to) or any(
            skew.spread.hard and skew.tally in tallies and not skew.topology.joins(here, there) for skew in self.skews
        )

    def limits(self) -> list[tuple[Tally, Topology]]:
        """The tallies of which one more pod in the same domain may be too many."""
        repelling = [(tally, tally.topology) for tally, _ in self.repelled_by]
        return repelling + [(skew.tally, skew.topology) for skew in self.skews if skew.spread.hard]


class _Index:
    """Finds the terms that match a pod without trying them all."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._namespaces = snapshot[Namespace]
        self._by_label: defaultdict[tuple[str, str] | None, dict[tuple[Match, ...], None]] = defaultdict(dict)

    def add(self, matches: tuple[Match, ...]) -> None:
        exact = [item for item in matches[0].selector or () if item.operator == "In"]
        # The last requirement comes from matchLabelKeys where there is one, and is then the most telling.
        for label in [(exact[-1].key, value) for value in exact[-1].values] if exact else [None]:
            self._by_label[label][matches] = None

    def matching(self, pod: Pod) -> list[tuple[Match, ...]]:
        found = [*self._by_label.get(None, ())]
        for label in pod.labels.items():
            if label in self._by_label:
                found += self._by_label[label]
        return [matches for matches in found if self.match_all(matches, pod)] if found else found

    def match_all(self, matches: Sequence[Match], pod: Pod) -> bool:
        return all(selects(match.selector, pod.labels) and self._covers(match, pod.namespace) for match in matches)

    def _covers(self, match: Match, name: str) -> bool:
        if name in match.namespaces:
            return True
        labels = self._namespaces[name].labels if name in self._namespaces else {}
        return selects(match.namespace_selector, {**labels, "kubernetes.io/metadata.name": name})


class Peers:
    """Ask for every waiting pod's rules first, and only then for any pod's tallies."""

    def __init__(self, snapshot: Snapshot, nodes: NodeRules, pods: Iterable[Pod]) -> None:
        """`pods` holds all that have anti-affinity."""
        self._nodes = nodes
        self._watched, self._repelling = _Index(snapshot), _Index(snapshot)
        self._matching: defaultdict[tuple[Match, ...], dict[str, Tally]] = defaultdict(dict)
        self._repelling_keys: defaultdict[Match, set[str]] = defaultdict(set)
        self._holders: dict[tuple[Match, str], Tally] = {}
        self._ports: dict[HostPort, Tally] = {}
        self._known: dict[object, PeerRules] = {}
        self._spread_over = cache(self._eligible_for)
        self._repellers: Counter[tuple[Match, str]] = Counter()  # Pods by their terms of anti-affinity.
        for _, run in groupby((pod for pod in pods if pod.shape.anti_affinity and not pod.finished), looks):
            alike = list(run)
            for term in _repelling_terms(alike[0]):
                self._repellers[term] += len(alike)
        for match, key in self._repellers:
            self._repelling.add((match,))
            self._repelling_keys[match].add(key)

    def follow(self, gone: Iterable[Pod], come: Iterable[Pod]) -> bool:
        """Takes in unfinished pods with anti-affinity. If a term is new or no longer held, it gives up."""
        lost, gained = (Counter(term for pod in pods for term in _repelling_terms(pod)) for pods in (gone, come))
        if not all(term in self._repellers for term in gained):
            return False
        self._repellers.update(gained)
        self._repellers.subtract(lost)
        return all(self._repellers[term] for term in lost)

    def concern(self, pod: Pod) -> bool:
        """Whether it has rules while it waits."""
        shape = pod.shape
        own = shape.affinity or shape.anti_affinity or shape.preferred_pods or shape.spread or shape.host_ports
        return bool(own or (self._repelling_keys and self._repelling.matching(pod)))

    def rules_of(self, pod: Pod) -> PeerRules:
        """For a pod that the rules concern."""
        shape = pod.shape
        repelled = [(match, key) for (match,) in self._repelling.matching(pod) for key in self._repelling_keys[match]]
        terms = [*shape.affinity, *shape.anti_affinity, *(item.term for item in shape.preferred_pods)]
        matches = [_resolve(term, pod) for term in terms] + [_resolve(spread, pod) for spread in shape.spread]
        matched = tuple(self._watched.match_all((match,), pod) for match in matches)
        identity = (shape, frozenset(repelled), tuple(matches), matched)
        if identity not in self._known:
            self._known[identity] = self._build(pod, sorted(repelled, key=lambda item: item[1]))
        return self._known[identity]

    def tallies_of(self, pod: Pod) -> tuple[Tally, ...]:
        matching = self._watched.matching(pod)
        if not (matching or pod.shape.anti_affinity or pod.shape.host_ports):
            return ()
        found = [tally for matches in matching for tally in self._matching[matches].values()]
        found += filter(None, map(self._holders.get, _repelling_terms(pod)))
        for port in pod.shape.host_ports:
            found += [tally for wanted, tally in self._ports.items() if wanted.conflicts(port)]
        return tuple(sorted(set(found), key=id) if len(found) > 1 else found)

    def _build(self, pod: Pod, repelled: list[tuple[Match, str]]) -> PeerRules:
        shape, rules = pod.shape, PeerRules()
        for port in shape.host_ports:
            tally = self._ports.setdefault(port, Tally(self._nodes.topology(EACH_NODE)))
            rules.repelled_by.append((tally, f"with host port {port.port} in use"))
        for term in shape.anti_affinity:
            tally = self._watch((_resolve(term, pod),), term.topology_key)
            rules.repelled_by.append((tally, f"ruled out by its pod anti-affinity ({term.topology_key})"))
        for match, key in repelled:
            tally = self._holders.setdefault((match, key), Tally(self._nodes.topology(key)))
            rules.repelled_by.append((tally, f"ruled out by another pod's anti-affinity ({key})"))
        # As in kube-scheduler, one and the same pod must match all the affinity terms.
        together = tuple(_resolve(term, pod) for term in shape.affinity)
        rules.drawn_to = [self._watch(together, term.topology_key) for term in shape.affinity]
        rules.may_be_first = self._watched.match_all(together, pod)
        for spread in shape.spread:
            matches = (_resolve(spread, pod),)
            tally, topology = self._watch(matches, EACH_NODE), self._nodes.topology(spread.topology_key)
            eligible = self._spread_over(shape, spread)
            rules.skews.append(Skew(spread, tally, topology, eligible, self._watched.match_all(matches, pod)))
        for item in shape.preferred_pods:
            rules.preferences.append((self._watch((_resolve(item.term, pod),), item.term.topology_key), item.weight))
        return rules

    def _watch(self, matches: tuple[Match, ...], key: str) -> Tally:
        self._watched.add(matches)
        return self._matching[matches].setdefault(key, Tally(self._nodes.topology(key)))

    def _eligible_for(self, shape: Shape, spread: Spread) -> Mask:
        mask = self._nodes.spread_over(shape, honor_affinity=spread.honor_affinity, honor_taints=spread.honor_taints)
        for other in shape.spread:
            if other.hard == spread.hard:
                mask &= self._nodes.topology(other.topology_key).labelled
        return mask


def _repelling_terms(pod: Pod) -> list[tuple[Match, str]]:
    return [(_resolve(term, pod), term.topology_key) for term in pod.shape.anti_affinity]


def _resolve(term: PodTerm | Spread, pod: Pod) -> Match:
    selector = _with_own_labels(term.selector, "In", term.match_label_keys, pod)
    if isinstance(term, Spread):
        return Match(selector, (pod.namespace,))
    selector = _with_own_labels(selector, "NotIn", term.mismatch_label_keys, pod)
    if term.namespaces or term.namespace_selector is not None:
        return Match(selector, term.namespaces, term.namespace_selector)
    return Match(selector, (pod.namespace,))


def _with_own_labels(selector: Selector | None, operator: str, keys: Sequence[str], pod: Pod) -> Selector | None:
    if selector is None or not keys:
        return selector
    return (*selector, *(Requirement(key, operator, (pod.labels[key],)) for key in keys if key in pod.labels))
