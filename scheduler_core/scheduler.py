"""One scheduling cycle: a snapshot goes in, and a plan comes out."""

from collections.abc import Callable

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.cache.validation import validate_state
from scheduler_core.cycle import admission, grants, nominations, outcome
from scheduler_core.cycle.evictions.evictor import Evictor
from scheduler_core.cycle.order import leaves_in_turn
from scheduler_core.cycle.passes import Passes
from scheduler_core.cycle.past_use import PastUse
from scheduler_core.cycle.reserving.planner import ReservationPlanner
from scheduler_core.cycle.session import Session
from scheduler_core.cycle.statement import Statement
from scheduler_core.cycle.timeouts import Timeouts
from scheduler_core.explain.diagnosis import waiting_jobs
from scheduler_core.explain.figures import Figures
from scheduler_core.explain.warnings import warnings_of
from scheduler_core.model.amounts import Amounts
from scheduler_core.model.plan import Plan
from scheduler_core.model.pod_state import BOUND, NOMINATED
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.workloads.protection import Protection

DEFAULT_SETTINGS = SchedulerSettings()


def schedule(snapshot: Snapshot, now: int, settings: SchedulerSettings = DEFAULT_SETTINGS) -> Plan:
    """Decides what to admit, bind and evict. The same objects give the same plan, in whatever order they come."""
    return Scheduler()(snapshot, now, settings)


class Scheduler:
    """Gives the same plans as `schedule`, and much sooner where little differs from the snapshot before."""

    def __init__(self, *, explains: bool = True, replans: bool = False) -> None:
        """Without `explains`, plans have no figures, reasons or warnings.

        `replans` is for a sandbox, which plans again straight after a plan that moves pods, and so explains only that.
        """
        self._explains, self._replans = explains, replans
        # A simulation sets it to say when it will ask again anyway, and is spared searches that can wait until then.
        self.next_event: Callable[[], int | None] = lambda: None
        self._cache: ClusterCache | None = None
        self._statement: Statement | None = None  # Of the last plan.
        self._figures: Figures | None = None

    def __call__(
        self, snapshot: Snapshot, now: int, settings: SchedulerSettings = DEFAULT_SETTINGS, allowance: int | None = None
    ) -> Plan:
        """`allowance` is how many pods a rate limit still lets it evict."""
        if not self._explains and (next_event := self.next_event()) is not None:
            plan = self._plan(snapshot, now, settings, allowance, max(next_event, now + 1))
            # A search that was put off could have changed a later one, so a plan that evicts is made again in full.
            if not plan.evictions:
                return plan
        return self._plan(snapshot, now, settings, allowance, None)

    def _plan(
        self, snapshot: Snapshot, now: int, settings: SchedulerSettings, allowance: int | None, next_plan: int | None
    ) -> Plan:
        cache = self._update_cache(snapshot, now, settings)
        protection = Protection(cache.snapshot, now, allowance if settings.evictions else 0)
        timeouts = Timeouts(cache, protection)
        timeouts.enforce()
        cache.divide()
        figures = self._figures_of(cache)
        plan = Plan(figures.summed(cache.queues.pool), list(cache.queues.tree.invalid.values()), figures.node_pools())
        plan.node_pool_of = cache.node_pools.of if plan.node_pools else {}
        plan.tiers = cache.occupancy.domains.tiers
        past_use = PastUse(cache)
        if self._explains or not cache.is_at_rest:
            self._decide(plan, Session(cache, protection, past_use, next_plan), timeouts, figures)
        else:
            plan.queue_memos = past_use.memos_after((), ())
        self._cache = cache  # Only now, so that after an error the next call starts afresh.
        return plan

    def _decide(self, plan: Plan, session: Session, timeouts: Timeouts, figures: Figures) -> None:
        self._statement = session.statement
        held_back = admission.held_back(session)
        nominations.adopt(session)
        if self._explains and not self._replans:
            plan.queues_before = figures.of_queues()
        nominations.bind_ready(session, anywhere=True)
        nominations.drop_deadlocked(session)
        planner = ReservationPlanner(session)
        evictor = Evictor(session, planner.expected_start, planner.needs_deferral)
        planner.renew()
        Passes(session, evictor, planner).run()
        nominations.bind_ready(session, anywhere=False)
        plan.grants = grants.hand_out(session)

        plan.admitted = admission.admitted(session, held_back)
        plan.bindings, plan.nominations = outcome.placements(session, BOUND), outcome.placements(session, NOMINATED)
        plan.evictions = timeouts.evictions + evictor.victims.evictions()
        plan.memos = outcome.memos(session, planner, evictor.victims.respites())
        plan.deferred = evictor.deferrals()
        entitled = outcome.entitled_leaves(session, plan.evictions)
        plan.queue_memos = session.past_use.memos_after(entitled, outcome.unserved_leaves(session))
        plan.wake_at = outcome.wake_at(session, plan.memos, *timeouts.deadlines, *planner.wake_times())
        if self._explains and not (self._replans and (plan.bindings or plan.evictions)):
            plan.queues, plan.past_use = figures.of_queues(), figures.past_use(session.past_use)
            plan.turns = list({leaf.name: None for pool in session.pools for leaf in leaves_in_turn(session, pool)})
            plan.pending, plan.warnings = waiting_jobs(session, held_back), warnings_of(session.cache)

    def validate_state(self) -> None:
        """Raises StaleCache if what it remembers differs from a fresh count. The next call then starts afresh."""
        if cache := self._take_cache():
            validate_state(cache)
            self._cache = cache

    def holdings_and_warnings(self) -> tuple[list[tuple[str, Amounts, Amounts]], list[str]]:
        """As the last plan leaves them, explained or not. The holdings are `Figures.changed_holdings`."""
        if self._cache is None:
            return [], []
        return list(self._figures_of(self._cache).changed_holdings()), warnings_of(self._cache)

    def _update_cache(self, snapshot: Snapshot, now: int, settings: SchedulerSettings) -> ClusterCache:
        cache = self._take_cache()
        if cache is None or cache.settings != settings:
            return ClusterCache(snapshot, settings, now)
        cache.follow(snapshot, now)
        return cache

    def _take_cache(self) -> ClusterCache | None:
        """The last plan is undone only here, so that a single cycle does not pay for it."""
        (cache, statement), self._cache, self._statement = (self._cache, self._statement), None, None
        if cache and statement:
            statement.discard()
        return cache

    def _figures_of(self, cache: ClusterCache) -> Figures:
        if self._figures is None or self._figures.queues is not cache.queues:
            self._figures = Figures(cache.queues)
        return self._figures
