"""The pods that are never evicted."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from scheduler_core.model.objects import DisruptionBudget, Pod, PodGroup
from scheduler_core.model.shapes import selects
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.workloads.owners import owners_of
from scheduler_core.workloads.priorities import CRITICAL_CLASSES


class Protection:
    """Judges pods against their own marks, and against disruption budgets and the rate limit across the whole plan."""

    def __init__(self, snapshot: Snapshot, now: int, allowance: int | None = None) -> None:
        """Once `allowance` pods are spent, no more may go. The last victims may exceed it, as they go together."""
        self._snapshot, self._now, self._allowance = snapshot, now, math.inf if allowance is None else allowance
        self._budgets = defaultdict(list)
        for budget in snapshot[DisruptionBudget].values():
            self._budgets[budget.namespace].append(budget)
        self._covering: dict[str, list[DisruptionBudget]] = {}
        self._marked: dict[Hashable, bool] = {}
        self._spent: defaultdict[str, int] = defaultdict(int)
        self.cooldown_ends: set[int] = set()  # Of the pods that were spared for that reason.

    def allows(self, pods: Sequence[Pod], also: Iterable[Pod] = ()) -> bool:
        """Whether these may go together, on top of those spent and `also`."""
        return not any(map(self._shield, pods)) and self.budgets_allow(pods, also)

    def budgets_allow(self, pods: Sequence[Pod], also: Iterable[Pod] = ()) -> bool:
        """The same, by disruption budgets and the rate limit alone."""
        if self._allowance <= 0 or any(map(self._is_refused, pods)):
            return False
        if not self._budgets or not (wanted := self._by_budget(pods)):
            return True
        wanted += Counter({key: count for key, count in self._by_budget(also).items() if key in wanted})
        return all(self._spent[key] + count <= self._allowed[key] for key, count in wanted.items())

    def budgets_against(self, pods: Iterable[Pod]) -> list[str]:
        """Those that do not let all of these go at once."""
        return sorted(key for key, count in self._by_budget(pods).items() if count > self._allowed[key])

    def could_protect(self, pod: Pod) -> bool:
        """Now, or at some time while it runs."""
        return bool(pod.cooldown or pod.eviction_refused or self.shield_of(pod))

    def shield_of(self, pod: Pod) -> str:
        """What could keep it from being evicted, now or once it runs: a mark, the system, a cooldown or a budget."""
        if pod.cooldown and not pod.node:
            return "cooldown"
        return self._shield(pod) or ("budget" if self._budgets_of(pod) else "")

    def spend(self, pods: Sequence[Pod]) -> None:
        self._allowance -= len(pods)
        for pod in pods:
            for budget in self._budgets_of(pod):
                self._spent[budget.key] += 1

    def refund(self, pods: Sequence[Pod]) -> None:
        self._allowance += len(pods)
        for key, count in self._by_budget(pods).items():
            self._spent[key] -= count

    def budgets_after(self, evicted: Iterable[Pod]) -> list[DisruptionBudget]:
        """For a sandbox, where no controller would stop a budget's status from allowing as many again.

        The status gives way to the spec, unless that allows more: then it counts down.
        """
        budgets, after = self._snapshot[DisruptionBudget], []
        for key, count in self._by_budget(evicted).items():
            if (allowed := budgets[key].allowed) is not None:
                after.append(replace(budgets[key], allowed=allowed - count if self._by_spec[key] > allowed else None))
        return after

    def _shield(self, pod: Pod) -> str:
        if pod.namespace == "kube-system" or pod.priority_class in CRITICAL_CLASSES:
            return "system"
        if not pod.preemptable or self._has_a_marked_owner(pod):
            return "mark"
        if pod.cooldown and (end := pod.cools_at(self._now)) > self._now:
            self.cooldown_ends.add(end)
            return "cooldown"
        return ""

    def _has_a_marked_owner(self, pod: Pod) -> bool:
        family = pod.namespace, pod.group, pod.ownership or ("" if pod.group else pod.uid)
        if (is_marked := self._marked.get(family)) is None:
            group = self._snapshot[PodGroup].get(f"{pod.namespace}/{pod.group}")
            owners = owners_of(pod, self._snapshot) if pod.ownership or not pod.group else ()
            is_marked = self._marked[family] = not all(owner.preemptable for owner in (group, *owners) if owner)
        return is_marked

    def _is_refused(self, pod: Pod) -> bool:
        """By the Eviction API, whatever its budgets allow."""
        budgets = self._budgets_of(pod)
        return pod.eviction_refused or len(budgets) > 1 or bool(budgets and budgets[0].stale)

    def _by_budget(self, pods: Iterable[Pod]) -> Counter[str]:
        return Counter(budget.key for pod in pods for budget in self._budgets_of(pod))

    def _budgets_of(self, pod: Pod) -> Sequence[DisruptionBudget]:
        if pod.namespace not in self._budgets:
            return ()
        if pod.key not in self._covering:
            self._covering[pod.key] = [b for b in self._budgets[pod.namespace] if selects(b.selector, pod.labels)]
        return self._covering[pod.key]

    @cached_property
    def _allowed(self) -> dict[str, int]:
        budgets = self._snapshot[DisruptionBudget]
        return {key: self._by_spec[key] if item.allowed is None else item.allowed for key, item in budgets.items()}

    @cached_property
    def _by_spec(self) -> dict[str, int]:
        budgets = self._snapshot[DisruptionBudget]
        pods = [pod for pod in self._snapshot[Pod].values() if not pod.finished]
        expected, healthy = self._by_budget(pods), self._by_budget(pod for pod in pods if pod.node and pod.live)
        return {key: _disruptions(budget, expected[key], healthy[key]) for key, budget in budgets.items()}


def _disruptions(budget: DisruptionBudget, expected: int, healthy: int) -> int:
    if budget.max_unavailable is not None:
        return healthy - expected + _of(budget.max_unavailable, expected)
    return healthy - _of(budget.min_available or 0, expected)


def _of(amount: int | str, pods: int) -> int:
    """Kubernetes rounds a percentage up."""
    return amount if isinstance(amount, int) else -(-int(amount.removesuffix("%")) * pods // 100)
