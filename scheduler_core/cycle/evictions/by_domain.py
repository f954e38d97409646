"""For a step whose pods must be close together: finds the domain that costs least to clear, and victims only there."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from scheduler_core.cycle.evictions.policy import EvictionPolicy
from scheduler_core.cycle.evictions.search import Search
from scheduler_core.cycle.evictions.targets import Targets, Victim
from scheduler_core.model.pod_state import NOMINATED, TRIAL
from scheduler_core.nodes.capacity import LATER
from scheduler_core.nodes.domains import Level
from scheduler_core.nodes.layout import Tie, layout_of, roomy_domains
from scheduler_core.nodes.placement import demands_of, fits
from scheduler_core.nodes.rules import Mask

_DOMAINS_SEARCHED = 8  # Of each level. They are those whose cheapest victims could free enough.


class DomainSearch:
    """As `Search`, which it is for a step that needs no domain."""

    def __init__(self, policy: EvictionPolicy, targets: Targets) -> None:
        self._policy, self._targets, self._session, self._runs = policy, targets, policy.session, policy.step.runs
        self.looked_at = self.reached = 0

    def run(self) -> list[Victim] | None:
        tie = next(iter(layout_of(self._runs).ties), None) or self._by_affinity()
        # If only a limit is in its way, there is no domain to clear.
        if tie is None or fits(self._session.capacity, self._runs, NOMINATED):
            return self._search(None)
        if self._policy.is_hopeless():
            return None
        # A hard rule's widest domains contain the others, so none of those costs less.
        for level in tie.levels[-1:] if tie.hard else tie.levels:
            if found := [victims for inside in self._promising(tie, level) if (victims := self._try(inside))]:
                for victim in (cheapest := min(found, key=_cost)):
                    self._session.statement.evict(victim.gang, victim.members, whole=victim.whole)
                return cheapest
        return None if tie.hard else self._search(None)

    def _by_affinity(self) -> Tie | None:
        """It is soft, since the gang's other pods, or its other terms, may not be bound by that."""
        counters = [counter for profile, _ in self._runs if profile.pod_rules for counter in profile.pod_rules.affinity]
        if not counters or len(self._policy.step.members) == 1:
            return None
        finest = max((counter.topology for counter in counters), key=lambda topology: topology.missing)
        return Tie((self._session.cache.occupancy.domains.of_label(finest.key),), hard=False)

    def _try(self, inside: Mask) -> list[Victim] | None:
        with self._session.statement.attempt():
            return self._search(inside)

    def _search(self, inside: Mask | None) -> list[Victim] | None:
        search = Search(self._policy, self._targets, inside)
        victims = search.run()
        self.looked_at, self.reached = self.looked_at + search.looked_at, max(self.reached, search.reached)
        return victims

    def _promising(self, tie: Tie, level: Level) -> Iterator[Mask]:
        """By the work of the first targets that free as much as each domain lacks, wherever in it they run."""
        capacity, domains = self._session.capacity, level.topology.domains.data
        possible = np.flatnonzero(roomy_domains(tie, level, demands_of(capacity, self._runs, TRIAL))).tolist()
        needed = sum((Counter({row: n * count for row, n in p.needs.request}) for p, count in self._runs), Counter())
        free = {row: level.sums(np.maximum(capacity.free[LATER, row], 0)) for row in needed}
        lacking = {domain: needed - Counter({row: int(free[row][domain]) for row in needed}) for domain in possible}
        short = set(np.flatnonzero(np.isin(level.topology.domains, [d for d in possible if lacking[d]])).tolist())
        work = dict.fromkeys(possible, 0)
        targets = (t for t in self._policy.targets(self._targets) if t.leaf not in self._policy.ruled_out)
        for target in (t for t in targets if self._policy.extends_to(t.gang)):
            members = () if short.isdisjoint(target.nodes) else [m for m in target.members if m.node in short]
            for member in members:
                for row, amount in member.request:
                    lacking[domains[member.node]][row] -= amount
            for domain in {domains[member.node] for member in members} if members else ():
                work[domain] += target.cost.work
                if max(lacking[domain].values()) <= 0:
                    lacking[domain].clear()
                    short.difference_update(np.flatnonzero(level.nodes_in(domain)).tolist())
        enough = sorted((domain for domain in possible if not lacking[domain]), key=work.__getitem__)
        return map(level.nodes_in, enough[:_DOMAINS_SEARCHED])


def _cost(victims: list[Victim]) -> tuple[int, int, int]:
    costs = [victim.target.cost for victim in victims if victim.running]
    return max((cost.whole for cost in costs), default=-1), sum(cost.work_in_line for cost in costs), len(victims)
