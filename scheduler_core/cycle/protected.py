"""`protected-up-to`: what cannot be evicted may not borrow, or nobody could take that room back."""

from collections.abc import Sequence
from functools import cache, cached_property
from operator import sub

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.cache.gang import Gang
from scheduler_core.cache.member import Member
from scheduler_core.cache.step import Step
from scheduler_core.model.node_pools import QuotaCharge
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.model.reasons import AtProtectedLimit
from scheduler_core.queues.accounts import NO_CHARGE, UNLIMITED, Account
from scheduler_core.workloads.fallout import are_inseparable
from scheduler_core.workloads.protection import Protection


class ProtectedRoom:
    """Counts a subtree's jobs only once a protected step of it is tried. `recount` keeps that up to date."""

    def __init__(self, cluster: ClusterCache, protection: Protection) -> None:
        self._queues, self._columns, self._protection = cluster.queues, cluster.columns, protection
        self._held: dict[Account, list[int]] = {}
        self._counted: dict[Gang, list[int]] = {}

    # Made on first use, since most clusters have no such limit and a cycle would pay for them all the same.
    _limited = cached_property(lambda self: cache(_limited_above))
    _limits = cached_property(lambda self: cache(self._find_limits))
    _shields = cached_property(lambda self: cache(self._find_shields))
    _is_whole = cached_property(lambda self: cache(self._counts_whole))

    def covers(self, gang: Gang) -> bool:
        return bool(gang.tenancy.protected_up_to and self._shields(gang))

    def obstacle(self, step: Step) -> AtProtectedLimit | None:
        gang = step.gang
        if not (self.covers(gang) and (added := self._added_by(step))):
            return None
        limited, touched = self._limited(gang.account), {*dict(step.ask.touches), *self._columns.sums}
        self._count_below(limited[-1])
        for account in limited:
            held, most = self._held[account], self._limits(account)
            for column, more in reversed(added):
                if column in touched and held[column] + more > most[column]:
                    level, shield = account.branch.tenancy.protected_up_to, min(self._shields(gang).values())
                    figures = self._columns.names[column], more, held[column], most[column]
                    return AtProtectedLimit(account.name, level, *figures, shield)
        return None

    def recount(self, gang: Gang) -> None:
        if not (self._held and self.covers(gang)) or (limited := self._limited(gang.account))[-1] not in self._held:
            return
        before, after = self._counted.get(gang), self._held_by(gang)
        self._counted[gang] = after
        for column, change in enumerate(map(sub, after, before) if before else after):
            for account in limited if change else ():
                self._held[account][column] += change

    def _count_below(self, top: Account) -> None:
        if top not in self._held:
            accounts = top.subtree()
            self._held |= {account: [0] * len(self._columns.names) for account in accounts}
            for gang in (gang for leaf in accounts for gang in self._queues.by_leaf.get(leaf, ()) if gang.started):
                self.recount(gang)

    def _counts_whole(self, gang: Gang) -> bool:
        """One protected pod, however small, keeps its job's minimum, and any other pod may come to be in that."""
        others = [member.pod for member in gang.members if member not in self._shields(gang)]
        return len(self._shields(gang)) < gang.minimum.size or are_inseparable(others, gang.workload)

    def _added_by(self, step: Step) -> QuotaCharge:
        gang = step.gang
        if self._is_whole(gang) or not gang.started:
            return step.ask.claim
        return NO_CHARGE if self._shields(gang).keys().isdisjoint(step.members) else step.ask.charge

    def _held_by(self, gang: Gang) -> list[int]:
        if self._is_whole(gang) or not gang.started:
            return gang.claims
        return gang.claims_with(gang.requests_of(m for m in self._shields(gang) if m.state in (BOUND, NOMINATED)))

    def _find_shields(self, gang: Gang) -> dict[Member, str]:
        """What keeps each of its pods from being evicted, for those that something does."""
        if not (limited := self._limited(gang.account)):
            return {}
        if not all(account.branch.spec.reclaimable for account in limited):
            return dict.fromkeys(gang.members, "reclaimable")
        # A minimum run time that comes with the limit is meant to go with it. A longer one below would void it.
        setter = next(branch for branch in reversed(gang.account.branch.path) if branch.spec.protected_up_to)
        if (gang.account.branch.setting("min_run_time") or 0) > (setter.setting("min_run_time") or 0):
            return dict.fromkeys(gang.members, "min-run-time")
        return {member: shield for member in gang.members if (shield := self._protection.shield_of(member.pod))}

    def _find_limits(self, account: Account) -> Sequence[int]:
        branch, columns = account.branch, self._columns
        level = branch.tenancy.protected_up_to
        floor = branch.owed("floor") if level == "floor" else {}
        # With no floor of its own, a queue shares that of its parent, whose limit then decides.
        shares_a_floor = len(account.path) > 2 and account.path[1].branch.tenancy.protected_up_to == "floor"
        if level == "none" or (level == "floor" and not (floor or shares_a_floor)):
            return [0] * len(columns.names)
        entitled = {column: self._queues.entitlements(column)[branch].deserved for column in columns.shared}
        return [min(entitled.get(at, UNLIMITED), floor.get(name, UNLIMITED)) for at, name in enumerate(columns.names)]


def _limited_above(leaf: Account) -> list[Account]:
    """From the leaf up. The root has nobody to borrow from."""
    return [account for account in leaf.path[:-1] if account.branch.tenancy.protected_up_to]
