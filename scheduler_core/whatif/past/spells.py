"""What is kept of a job so that it can be played again. Spells are stored as JSON: a new field needs a default."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from scheduler_core.model.amounts import CPU, Amounts, is_accelerator, total
from scheduler_core.model.objects import ABORTED_PHASES, FINAL_PHASES, Pod
from scheduler_core.model.settings import SchedulerSettings
from scheduler_core.model.shapes import Shape
from scheduler_core.sandbox import phase
from scheduler_core.workloads.workload import Workload, requests_of


class Spell(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A job, from when it is submitted or resumed until it ends or is suspended or deleted.

    It is taken as equal pods: as many of its main pod as fit in the most that it asked for at once.
    """

    job: str
    uid: str
    queue: str
    submitted: int
    started: int | None = None
    ended: int | None = None

    user: str = ""
    shape: Shape = Shape()  # Only its requests, and its hard rules about a node by itself.
    measure: str = ""  # The resource by which its size and its work are counted.
    pods: int = 0
    min_pods: int = 0
    priority: int = 0
    preemptable: bool = True
    estimate: int | None = None
    checkpoint_every: int | None = None

    work: Amounts = {}  # Requests times seconds, of the pods that have stopped.
    holding: dict[int, Amounts] = {}  # The requests of those that run, by when they were bound.
    last_bind: int = -1

    @property
    def size(self) -> int:
        return self.pods * dict(self.shape.requests).get(self.measure, 0)

    def work_until(self, at: int) -> int:
        running = (held.get(self.measure, 0) * max(at - since, 0) for since, held in self.holding.items())
        return self.work.get(self.measure, 0) + sum(running)


class Spells:
    """Follows jobs from sighting to sighting. Pods' own timestamps fill in what happened between two."""

    def __init__(self, unfinished: Iterable[Spell]) -> None:
        self.open = {spell.job: spell for spell in unfinished}
        self._ended: list[Spell] = []
        self._touched: set[str] = set()
        self._seen_to_end: set[tuple[str, str]] = set()

    def see(
        self,
        key: str,
        job: Workload | None,
        now: int,
        last_look: int,
        policy: SchedulerSettings,
        *,
        is_first: bool = False,
    ) -> None:
        """`job` is None if it is gone. Unless this look `is_first`, all that were there at `last_look` were seen."""
        spell = self.open.get(key)
        if spell and (job is None or _is_a_namesake(spell, job)):
            self._end(_worked(spell, (), now), now)
            spell = None
        if job is None:
            return
        is_over = job.suspended or phase(job) in FINAL_PHASES or phase(job) in ABORTED_PHASES
        if spell is None and is_over and (job.created <= last_look or (key, job.uid) in self._seen_to_end):
            return
        seen = _described(_worked(spell or _opened(job, now, 0 if is_first else last_look), job.pods, now), job, policy)
        if is_over:
            ends = [pod.finished_at or now for pod in job.pods]
            self._end(seen, max(ends) if ends and phase(job) in FINAL_PHASES else now)
        elif seen != spell and seen.pods:
            self.open[key] = seen
            self._touched.add(key)

    def drain(self) -> tuple[list[Spell], dict[str, Spell | None]]:
        """Since the last call: the spells that have ended, and what has become of each job's open one."""
        found = self._ended, {key: self.open.get(key) for key in self._touched}
        self._ended, self._touched, self._seen_to_end = [], set(), set()
        return found

    def _end(self, spell: Spell, at: int) -> None:
        self._seen_to_end.add((spell.job, spell.uid))
        if self.open.pop(spell.job, None):
            self._touched.add(spell.job)
        if spell.pods and at > spell.submitted:
            self._ended.append(replace(_worked(spell, (), at), ended=at))


def _is_a_namesake(spell: Spell, job: Workload) -> bool:
    """A job's uid also changes if its pods outlast their PodGroup."""
    return spell.uid != job.uid and spell.holding.keys().isdisjoint(map(_bound_at, job.running))


def _opened(job: Workload, now: int, last_look: int) -> Spell:
    if job.created >= last_look:
        return Spell(job=job.key, uid=job.uid, queue=job.queue, submitted=min(job.created, now))
    # It was resumed or has only now got pods, and those that ended before are no part of this spell.
    submitted = min([now, *map(_bound_at, job.running)])
    return Spell(job=job.key, uid=job.uid, queue=job.queue, submitted=submitted, last_bind=submitted - 1)


def _bound_at(pod: Pod) -> int:
    return (pod.created or 0) if pod.bound_at is None else pod.bound_at


def _worked(spell: Spell, pods: Iterable[Pod], now: int) -> Spell:
    running, stopped = defaultdict[int, list[Pod]](list), defaultdict[int, list[Pod]](list)
    for pod in pods:
        if pod.node:
            (running if pod.live else stopped)[_bound_at(pod)].append(pod)
    if not (running or stopped or spell.holding):
        return spell
    holding, work = {since: requests_of(own) for since, own in running.items()}, dict(spell.work)
    unseen = {
        since: requests_of(own + running.get(since, [])) for since, own in stopped.items() if since > spell.last_bind
    }
    for since, held in (unseen | spell.holding).items():
        if held == (left := holding.get(since, {})):
            continue
        until = max((pod.finished_at or now for pod in stopped.get(since, ())), default=now)
        for resource, amount in held.items():
            if (freed := amount - left.get(resource, 0)) > 0:
                work[resource] = work.get(resource, 0) + freed * max(until - since, 0)
    binds = [*holding, *unseen]
    started = min(binds, default=None) if spell.started is None else spell.started
    return replace(spell, work=work, holding=holding, started=started, last_bind=max([spell.last_bind, *binds]))


def _described(spell: Spell, job: Workload, policy: SchedulerSettings) -> Spell:
    pods = [pod for pod in job.pods if pod.live] or (job.pods if not spell.pods else [])
    shapes = Counter(pod.shape for pod in pods)
    if not shapes and not spell.pods:
        pods = job.templates
        for task in (task for owner in (job.job, *job.controllers) if owner for task in owner.tasks):
            shapes[task.template.shape] += task.replicas
    asked = total([(name, amount * count) for name, amount in shape.requests] for shape, count in shapes.items())
    if not (asked := +Counter(asked)):
        return spell
    measure = _measure([*asked, *filter(None, [spell.measure])], policy)
    if measure == spell.measure and asked[measure] < spell.size:
        return spell
    main = max(shapes, key=lambda shape: dict(shape.requests).get(measure, 0) * shapes[shape])
    each = dict(main.requests)[measure]
    count, least = asked[measure] // each, job.min_resources.get(measure, 0) // each
    own = next(pod for pod in pods if pod.shape == main)
    return replace(
        spell,
        uid=job.uid,
        queue=job.queue,
        shape=Shape(main.requests, main.node_selector, main.node_affinity, tolerations=main.tolerations),
        user=job.user,
        measure=measure,
        pods=max(count, least),
        min_pods=max(min(job.min_member - (shapes.total() - count), count), least, 1),
        priority=job.priority,
        preemptable=own.preemptable and all(getattr(owner, "preemptable", True) for owner in job.owners),
        estimate=job.run_time or max(pod.run_time or 0 for pod in pods) or None,
        checkpoint_every=job.checkpoint_every(own),
    )


def _measure(resources: Collection[str], policy: SchedulerSettings) -> str:
    return min(resources, key=lambda name: (not is_accelerator(name, policy.accelerators), name != CPU, name))
