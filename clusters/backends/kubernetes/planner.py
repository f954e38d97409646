"""Runs the engine for a real cluster, and lets out only plans that pass the guard and keep to the rate of evictions."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from clusters.engine import LiveScheduler
from clusters.quarantine import Quarantine
from scheduler_core.model.plan import Eviction, Plan
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.safety.guard import Guard
from scheduler_core.scheduler import Scheduler
from scheduler_core.workloads.grouping import workloads
from scheduler_core.workloads.workload import Workload

FORESEE_EVERY = 2
DROP_SHOWN_FOR = 15 * 60

logger = logging.getLogger(__name__)


class EngineInput(NamedTuple):
    """The arguments of one plan, before the quarantine has hidden anything."""

    view: Snapshot
    now: int
    policy: SchedulerSettings
    allowance: int | None = None


class Decision(NamedTuple):
    plan: Plan
    wanted: Plan  # As it was before the rate limit.
    held: list[Eviction]  # Those that the rate limit has kept out of it.
    fault: str | None  # Why it must not be carried out.
    snapshot: Snapshot  # Exactly what the engine was given.
    policy: SchedulerSettings  # Likewise.


class Planner:
    def __init__(self, cluster: str, quarantine: Quarantine) -> None:
        self._cluster, self._quarantine, self._guard = cluster, quarantine, Guard()
        # `foresee` plans with evictions on. It has its own engine, since a change of settings empties the cache.
        self._engine, self._bolder_engine = LiveScheduler(), LiveScheduler(explains=False)
        self._foreseen: list[Eviction] = []
        self._foreseen_at = 0.0
        self.last_input: EngineInput | None = None
        self._rate_alert, self._drop_alert, self._dropped_at = "", "", 0.0

    @property
    def alerts(self) -> list[str]:
        dropped = self._drop_alert if time.monotonic() - self._dropped_at < DROP_SHOWN_FOR else ""
        return [alert for alert in (dropped, self._rate_alert) if alert]

    def imagine(self, view: Snapshot, now: int, policy: SchedulerSettings) -> Decision:
        """Plans with no guard or rate limit, for a cycle that carries nothing out, as in observe mode."""
        self._rate_alert = ""
        plan, sound = self._plan(self._engine, view, now, policy)
        return Decision(plan, plan, plan.evictions, None, sound, self._quarantine.restrict(policy))

    def decide(
        self,
        view: Snapshot,
        jobs: Mapping[str, Workload],
        now: int,
        policy: SchedulerSettings,
        allowance: Callable[[], int],
    ) -> Decision:
        """`jobs` are those of `view`, and `allowance` says how many pods may still be evicted."""
        wanted, sound = self._plan(self._engine, view, now, policy)
        jobs = workloads(sound, policy) if sound is not view else jobs
        plan, fault = wanted, self._guard.fault_in(wanted, sound, jobs, policy)
        if wanted.evictions and not fault and (allowed := allowance()) < len(wanted.evictions):
            plan, sound = self._plan(self._engine, view, now, policy, allowed)
            fault = self._guard.fault_in(plan, sound, jobs, policy)
        made = {item.pod for item in plan.evictions}
        held = [item for item in wanted.evictions if item.pod not in made]
        self._rate_alert = f"Evictions wait for the limit of {policy.eviction_rate:,} pods a minute." if held else ""
        if fault:
            self._drop(fault)
        return Decision(plan, wanted, held, fault, sound, self._quarantine.restrict(policy))

    def foresee(self, view: Snapshot, now: int, policy: SchedulerSettings) -> tuple[list[Eviction], float | None]:
        """Who would be evicted if evictions were on, and when to ask again."""
        if time.time() < (due := self._foreseen_at + FORESEE_EVERY):
            return self._foreseen, due
        bolder, _ = self._plan(self._bolder_engine, view, now, replace(policy, evictions=True))
        self._foreseen, self._foreseen_at = bolder.evictions, time.time()
        return self._foreseen, bolder.wake_at

    def replay(self, given: EngineInput) -> Callable[[Snapshot], object]:
        """Plans and checks from scratch, for the quarantine to try parts of a snapshot with."""

        def replay(part: Snapshot) -> object:
            policy = self._quarantine.restrict(given.policy)
            plan = Scheduler()(part, given.now, policy, given.allowance)
            return Guard().fault_in(plan, part, workloads(part, policy), policy)

        return replay

    def _drop(self, fault: str) -> None:
        alert = f"A plan was dropped, because {fault}. This is a bug in Apportion: an admin can download its snapshot."
        if alert not in self.alerts:
            logger.error("Cluster %s: %s", self._cluster, alert)
        self._drop_alert, self._dropped_at = alert, time.monotonic()
        # The fault may lie in the engine's cache, so start with an empty one.
        self._engine = LiveScheduler()

    def _plan(
        self, engine: Scheduler, view: Snapshot, now: int, policy: SchedulerSettings, allowance: int | None = None
    ) -> tuple[Plan, Snapshot]:
        self.last_input = given = EngineInput(view, now, policy, allowance)
        while True:
            sound = self._quarantine.without_culprits(view)
            try:
                return engine(sound, now, self._quarantine.restrict(policy), allowance), sound
            except Exception:
                if not self._quarantine.find_culprit(view, self.replay(given)):
                    raise
                logger.exception(" ".join(self._quarantine.warnings))
