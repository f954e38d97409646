"""One scheduling cycle: a snapshot goes in, and a plan comes out."""

from scheduler_core.cache.cluster_cache import ClusterCache
from scheduler_core.cache.validation import validate_state
from scheduler_core.cycle import admission, nominations, outcome
from scheduler_core.cycle.evictions.evictor import Evictor
from scheduler_core.cycle.passes import Passes
from scheduler_core.cycle.reserving.planner import ReservationPlanner
from scheduler_core.cycle.session import Session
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

        `replans` is for a sandbox, which plans again straight after any plan that does something. Such a plan is not
        explained. One that admits a Volcano Job places nothing, since that Job's pods are about to compete too.
        """
        self._explains, self._replans = explains, replans
        self._session: Session | None = None
        self._figures: Figures | None = None

    def __call__(
        self, snapshot: Snapshot, now: int, settings: SchedulerSettings = DEFAULT_SETTINGS, allowance: int | None = None
    ) -> Plan:
        """`allowance` is how many pods a rate limit still lets it evict."""
        cache = self._update_cache(snapshot, now, settings)
        protection = Protection(cache.snapshot, now, allowance if settings.evictions else 0)
        timeouts = Timeouts(cache, protection)
        timeouts.enforce()
        cache.divide()
        session = Session(cache, protection)
        plan = self._plan(session, timeouts)
        self._session = session  # Only now, so that after an error the next call starts afresh.
        return plan

    def _plan(self, session: Session, timeouts: Timeouts) -> Plan:
        figures = self._figures_of(session.cache)
        plan = Plan(figures.named(session.pool), list(session.cache.queues.tree.invalid.values()))
        held_back = admission.held_back(session)
        if self._replans and not held_back and any(group.owner_job for group in admission.admitted(session, ())):
            plan.admitted = sorted(group.key for group in admission.admitted(session, ()))
            return plan

        nominations.adopt(session)
        if self._explains and not self._replans:
            plan.queues_before = figures.of_queues()
        nominations.bind_ready(session, anywhere=True)
        nominations.drop_deadlocked(session)
        evictor, planner = Evictor(session), ReservationPlanner(session)
        planner.renew()
        Passes(session, evictor, planner).run()
        nominations.bind_ready(session, anywhere=False)

        plan.admitted = sorted(group.key for group in admission.admitted(session, held_back))
        plan.bindings, plan.nominations = outcome.placements(session, BOUND), outcome.placements(session, NOMINATED)
        plan.evictions = timeouts.evictions + evictor.victims.evictions()
        plan.memos = outcome.memos(session, planner)
        plan.wake_at = outcome.wake_at(session, plan.memos, *timeouts.deadlines, *planner.wake_times())
        if self._explains and not (self._replans and (plan.bindings or plan.evictions)):
            plan.queues = figures.of_queues()
            plan.pending, plan.warnings = waiting_jobs(session, held_back, plan.queues), warnings_of(session.cache)
        return plan

    def validate_state(self) -> None:
        """Raises StaleCache if what it remembers differs from a fresh count. The next call then starts afresh."""
        if session := self._session:
            self._session = None
            session.statement.discard()
            validate_state(session.cache)
            self._session = session

    def holdings_and_warnings(self) -> tuple[list[tuple[str, Amounts, Amounts]], list[str]]:
        """As the last plan leaves them, explained or not. The holdings are `Figures.changed_holdings`."""
        if self._session is None:
            return [], []
        return list(self._figures_of(self._session.cache).changed_holdings()), warnings_of(self._session.cache)

    def _update_cache(self, snapshot: Snapshot, now: int, settings: SchedulerSettings) -> ClusterCache:
        last, self._session = self._session, None
        if last is None or last.settings != settings:
            return ClusterCache(snapshot, settings, now)
        # The last plan is undone only now, so that a single cycle does not pay for it.
        last.statement.discard()
        last.cache.follow(snapshot, now)
        return last.cache

    def _figures_of(self, cache: ClusterCache) -> Figures:
        if self._figures is None or self._figures.queues is not cache.queues:
            self._figures = Figures(cache.queues)
        return self._figures
