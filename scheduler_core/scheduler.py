"""One scheduling cycle."""

from collections.abc import Iterator

from msgspec.structs import replace

from scheduler_core.cache.cluster_cache import Census
from scheduler_core.cycle import admission, nominations
from scheduler_core.cycle.evictions.evictor import Evictor
from scheduler_core.cycle.passes import Passes
from scheduler_core.cycle.reservations.planner import Desk
from scheduler_core.cycle.state import CycleState
from scheduler_core.cycle.timeouts import Timeouts
from scheduler_core.explain.diagnosis import waiting_jobs
from scheduler_core.explain.figures import Figures
from scheduler_core.model.amounts import Amounts
from scheduler_core.model.objects import JobMemo
from scheduler_core.model.plan import Binding, Plan
from scheduler_core.model.pod_state import BOUND, NOMINATED, Stance
from scheduler_core.model.reasons import say_names
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.snapshot import Difference, Snapshot
from scheduler_core.workloads.protection import Protection

_DEFAULTS = SchedulerSettings()


def schedule(snapshot: Snapshot, now: int, policy: SchedulerSettings = _DEFAULTS) -> Plan:
    """Decides what to admit, bind and evict. The same objects give the same plan, in whatever order they come."""
    return Scheduler()(snapshot, now, policy)


class Scheduler:
    """Gives the same plans as `schedule`, and much sooner where few jobs differ from the snapshot before.

    With `explains=False` its plans have decisions only: no queue figures, reasons or warnings.

    `for_sandbox` leaves out what a sandbox would not use, as it plans again after every plan that does something: all
    else where a Volcano Job's group is admitted, the explanation where pods move, and always `queues_before`.
    """

    def __init__(self, *, explains: bool = True, for_sandbox: bool = False) -> None:
        self._explains, self._for_sandbox = explains, for_sandbox
        self._snapshot = Snapshot()
        self._warm: tuple[Census, Figures] | None = None

    def __call__(
        self, snapshot: Snapshot, now: int, policy: SchedulerSettings = _DEFAULTS, allowance: int | None = None
    ) -> Plan:
        """`allowance` is how many pods a rate limit still lets it evict."""
        # If anything below fails, the next call starts cold.
        warm, self._warm = self._warm, None
        if warm and warm[0].policy == policy:
            census, figures = self._follow(warm, self._snapshot.follow(snapshot), now)
        else:
            self._snapshot = snapshot.copy()
            census, figures = self._start_cold(policy, now)

        protection = Protection(self._snapshot, now, allowance if policy.evictions else 0)
        timeouts = _enforce_timeouts(census, now, protection)
        if changes := timeouts.changes:
            differences: list[Difference] = [(self._snapshot[type(new)].get(new.key), new) for new in changes]
            for item in changes:
                self._snapshot.put(item)
            census, figures = self._follow((census, figures), differences, now)

        census.divide()
        admitted = admission.foregone(census) if self._for_sandbox and census.unadmitted else []
        if admitted or not (self._explains or _may_need_decisions(census)):
            invalid = list(census.tree.invalid.values())
            plan = Plan(figures.named(census.pool), [], [], invalid, admitted, [], [], [], [], [], None, [])
        else:
            plan = self._plan(CycleState(census, now), figures, protection, timeouts)
        self._warm = census, figures
        return plan

    def holdings_and_warnings(self) -> tuple[list[tuple[str, Amounts, Amounts]], list[str]]:
        """As the last plan leaves them, explained or not. The holdings are `Figures.changed_holdings`."""
        if self._warm is None:
            return [], []
        return list(self._warm[1].changed_holdings()), _warnings(*self._warm)

    def _start_cold(self, policy: SchedulerSettings, now: int) -> tuple[Census, Figures]:
        census = Census(self._snapshot, policy, now)
        return census, Figures(census)

    def _follow(self, warm: tuple[Census, Figures], differences: list[Difference], now: int) -> tuple[Census, Figures]:
        return warm if warm[0].follow(differences, now) else self._start_cold(warm[0].policy, now)

    def _plan(self, state: CycleState, figures: Figures, protection: Protection, timeouts: Timeouts) -> Plan:
        census = state.census
        held_back = admission.held_back(state)
        nominations.adopt(state)
        before = figures.of_queues() if self._explains and not self._for_sandbox else []

        nominations.bind_ready(state, anywhere=True)
        nominations.drop_deadlocked(state)
        evictor, desk = Evictor(state, protection), Desk(state)
        desk.renew()
        Passes(state, evictor, desk).run()
        nominations.bind_ready(state, anywhere=False)

        memos = _memos(state, desk)
        lapses = [memo.nominated_at for memo in memos] + [pod.gone_by for pod in census.ending.values()]
        times = [time + state.policy.nomination_timeout for time in lapses if time is not None]
        times += [*timeouts.deadlines, *protection.cooldown_ends, *evictor.deadlines, *desk.wake_times()]
        bindings, evictions = _placed(state, BOUND), timeouts.evictions + evictor.evictions()
        explains = self._explains and not (self._for_sandbox and (bindings or evictions))
        after = figures.of_queues() if explains and (census.altered or not before) else before
        return Plan(
            pool=figures.named(state.pool),
            queues=after,
            queues_before=before,
            invalid_queues=list(census.tree.invalid.values()),
            admitted=admission.admitted(state, held_back),
            bindings=bindings,
            evictions=evictions,
            nominations=_placed(state, NOMINATED),
            pending=waiting_jobs(state, held_back, after) if explains else [],
            memos=memos,
            wake_at=min((time for time in times if time > state.now), default=None),
            warnings=_warnings(census, figures) if explains else [],
        )


def _may_need_decisions(census: Census) -> bool:
    return bool(census.waiting or census.unadmitted or census.timed or census.ending or census.snapshot[JobMemo])


def _warnings(census: Census, figures: Figures) -> list[str]:
    return [*census.tree.warnings, *figures.shortfalls(), *_missing_references(census)]


def _enforce_timeouts(census: Census, now: int, protection: Protection) -> Timeouts:
    timeouts = Timeouts(now, protection)
    for key, memo in census.snapshot[JobMemo].items():
        if gang := census.gangs.get(key):
            timeouts.refresh(gang.workload, memo)
    for gang in sorted(census.timed, key=lambda gang: gang.key):
        timeouts.enforce(gang.workload, gang.account.branch)
    return timeouts


def _memos(state: CycleState, desk: Desk) -> list[JobMemo]:
    gangs = state.census.gangs
    keys = {gang.key for gang in state.waiting if gang.counts[NOMINATED]}
    keys.update(hold.gang.key for hold in state.book.holds.values())
    keys.update(key for key in state.census.snapshot[JobMemo] if key in gangs)
    memos = (
        replace(desk.memo_after(gangs[key]), nominated_at=nominations.nominated_since(state, gangs[key]))
        for key in sorted(keys)
    )
    return [memo for memo in memos if memo != JobMemo(namespace=memo.namespace, name=memo.name)]


def _placed(state: CycleState, stance: Stance) -> list[Binding]:
    nodes = state.room.nodes.nodes
    return [
        Binding(member.pod.key, nodes[member.node].name)
        for gang in state.waiting
        if gang.counts[stance]
        for member in gang.candidates
        if member.stance is stance
    ]


def _missing_references(census: Census) -> Iterator[str]:
    if stranded := census.occupancy.stranded:
        yield f"Pods are bound to nodes that do not exist: {say_names(sorted({item.pod.node for item in stranded}))}."
    if unknown := [name for name, uses in census.class_names.items() if uses and not census.priorities.knows(name)]:
        yield f"These priority classes do not exist, and are ignored: {say_names(sorted(unknown))}."
