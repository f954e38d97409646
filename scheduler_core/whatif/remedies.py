"""What would start a waiting job. A remedy that names its cost has been tried on a copy."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from scheduler_core.model import reasons
from scheduler_core.model.amounts import Amounts, say_all
from scheduler_core.model.objects import Node, Object, Pod, Queue
from scheduler_core.model.plan import Deferral, Eviction, Waiting
from scheduler_core.queues.edits import QueueEditError, change_queues
from scheduler_core.sandbox.lifecycle import commands, fails_if_resumed
from scheduler_core.whatif import rewrites
from scheduler_core.whatif.baseline import Baseline, Checkpoint, OutOfTime, carry_on, running_pods
from scheduler_core.whatif.fewest_nodes import fewest_nodes
from scheduler_core.whatif.forecast import MOST_PODS_TO_FORECAST, starts_by
from scheduler_core.whatif.levers import Edits, Lever, Levers, Setting, edits_of, say_setting, smallest
from scheduler_core.whatif.nodes import NO_NODE_EDITS, Addition, NodeEdits
from scheduler_core.whatif.obstacles import Obstacle, in_the_way
from scheduler_core.workloads.priorities import Priorities
from scheduler_core.workloads.workload import Workload, requests_of

# For a job that no change which can be tried would start.
_LAST_RESORTS = {
    "PodGroupNotFound": "It can start once its PodGroup exists.",
    "QueueNotFound": "Create its queue, or delete it and submit it again to one that exists.",
    "QueueInvalid": "Move its queue back into the tree, or delete it and submit it again to another.",
    "QueueNotLeaf": "Delete it, then submit it again to a queue that has no children.",
    "Suspended": "Resume it.",
    "Backoff": "It is tried again by itself. Find out why its pods do not get ready.",
    "Gated": "Whatever set its scheduling gates has to remove them.",
    "Unsupported": "Delete it, then submit it again without that rule.",
    "ClaimNotFound": "It can start once its claims, and the classes that they name, are there for it.",
    "InvalidSelector": "Correct that expression. A claim cannot change, so then delete the job and submit it again.",
    "NotAllowed": "Have its namespace added to that list, or delete it and submit it again to a queue of its own team.",
    "AtProtectedLimit": "Wait for another such job of its queue to end, or delete it and submit it again as evictable.",
    "NamespaceTerminating": "Submit it again in another namespace.",
    "AtResourceQuota": "Wait for a job of its namespace to end, or have that ResourceQuota raised.",
    "OwnerNotFound": "It needs nothing: it is scheduled as soon as its owner is known, or in a few seconds without.",
    "TooFewPods": "Its controller has to make the pods. Look at that controller's events.",
    "AwaitingEvictions": "It needs nothing: it starts once those pods have ended.",
    "ExceedsCluster": "It needs more nodes.",
    "NoNodeMatches": "It needs nodes that meet its rules.",
}
_WAIT = "No queue edit would start it now. It has to wait for running jobs to end, or for more nodes."


class Remedy(Struct, frozen=True):
    action: str
    cost: str = ""  # Empty where nothing could be tried.
    edits: dict[str, dict[str, Any]] | None = None  # None where it is no queue edit.
    evictions: int = 0
    is_deferred: bool = False  # The job would start only later, by a reclaim.
    nodes: NodeEdits = NO_NODE_EDITS

    @property
    def tried(self) -> bool:
        return bool(self.cost)

    @property
    def message(self) -> str:
        return f"{self.action} {self.cost}".strip()


class Advice(Struct, frozen=True):
    remedies: list[Remedy] = []
    in_the_way: list[Obstacle] = []
    ruled_out: list[reasons.Refusal] = []

    @property
    def all_tried(self) -> bool:
        return bool(self.remedies) and all(remedy.tried for remedy in self.remedies)


def advise(baseline: Baseline, job: str, checkpoint: Checkpoint = carry_on) -> Advice:
    """Empty for a job that does not wait. If time runs out, it has the remedies found so far."""
    sandbox = baseline.sandbox
    waiting, workload = next((item for item in sandbox.plan.pending if item.job == job), None), sandbox.workload(job)
    if waiting is None or workload is None:
        return Advice()
    waiting = waiting._replace(reason=reasons.underlying(waiting.reason))
    workload.priority = Priorities(sandbox.snapshot).of_job(workload)
    search = _Search(baseline, workload, waiting, checkpoint)
    remedies: list[Remedy] = []
    try:
        for remedy in search.remedies():
            if remedy not in remedies:
                remedies.append(remedy)
    except OutOfTime:
        if not remedies:
            raise
    return Advice(
        sorted(remedies, key=lambda remedy: (bool(remedy.nodes), remedy.is_deferred, remedy.evictions)),
        in_the_way(sandbox, waiting, search.wanted),
        list(getattr(waiting.reason, "refusals", ())),
    )


class _Outcome(NamedTuple):
    evicted: Sequence[Eviction] = ()
    deferral: Deferral | None = None
    stopped: int = 0  # The job's own running pods.

    @property
    def cost(self) -> str:
        queues, count = sorted({eviction.queue for eviction in self.evicted}), len(self.evicted)
        at_once = f"This evicts {count:,} pod{'s' * (count != 1)} in {reasons.say_names(queues)}." if count else ""
        if self.stopped:
            own = "Its running pod stops" if self.stopped == 1 else f"Its {self.stopped:,} running pods stop"
            at_once = f"{own}, and that work is lost. {at_once}".strip()
        if self.deferral is None:
            return at_once or "Nothing is evicted."
        # Not a time from now, since an answer is shown for a while after it was worked out.
        when, victims = reasons.say_moment(self.deferral.at), reasons.say_names(self.deferral.victims)
        means = f"by evicting {victims}" if victims else "as running jobs end"
        return f"{at_once} It then starts at {when}, {means}.".strip()


class _Search:
    def __init__(self, baseline: Baseline, workload: Workload, waiting: Waiting, checkpoint: Checkpoint) -> None:
        self._baseline, self._workload, self._reason, self._checkpoint = baseline, workload, waiting.reason, checkpoint
        self._running = running_pods(baseline.sandbox, workload.key)
        self._tried: dict[tuple[str, bool], _Outcome | None] = {}
        self._starts_by = cache(lambda at: starts_by(baseline.sandbox, workload.key, at, checkpoint))
        self.wanted, self._home = _wanted(workload), waiting.home

    def remedies(self) -> Iterator[Remedy]:
        code, found = self._reason.code, False
        if code in ("ExceedsCluster", "NoNodeMatches") or code not in _LAST_RESORTS:
            for remedy in self._queue_edits(evictions=False):
                found = True
                yield remedy
            for remedy in chain(self._other_pools(), self._wider_domains(), () if found else self._other_changes()):
                found = True
                yield remedy
            for remedy in self._more_nodes():
                found |= code in _LAST_RESORTS  # Those say no more than that it needs nodes.
                yield remedy
        if isinstance(self._reason, reasons.ReclaimDeferred):
            later = _Outcome((), Deferral(self._workload.key, self._reason.at, self._reason.victims))
            yield self._remedy("change nothing", later)
        elif isinstance(self._reason, reasons.AtJobLimit):
            yield Remedy(f"Wait for a job of {self._reason.queue} to end, or raise its apportion/max-running-jobs.")
        elif code == "Suspended" and fails_if_resumed(self._workload):
            yield Remedy(f"Delete it, and submit it again. {commands(self._workload)['resume']}")
        elif not found:
            yield Remedy(_LAST_RESORTS.get(code, _WAIT))

    def _queue_edits(self, *, evictions: bool) -> Iterator[Remedy]:
        def works(setting: Setting) -> bool:
            return self._edited(edits_of(setting), evictions) is not None

        def tried(*groups: Sequence[Lever]) -> list[Remedy]:
            setting = smallest([lever for group in groups for lever in group], works)
            if not setting or not (edits := edits_of(setting)):
                return []
            return [self._remedy(say_setting(setting), self._edited(edits, evictions) or _Outcome(), edits)]

        levers = Levers(self._baseline.sandbox.plan, self._workload.queue, self.wanted, self._home)
        gates, limits, weights = list(levers.gates()), list(levers.capabilities()), list(levers.weights())
        if opened := tried(gates):
            yield from opened
            return
        if lifted := tried(gates, limits):
            yield from lifted
            limits = []  # What follows are then other ways, and not additions to this one.
        if isinstance(self._reason, reasons.ReclaimDeferred):
            yield from tried([levers.haste()])
        weighted = False
        for weight in weights:
            for remedy in tried(gates, limits, [weight]):
                weighted = True
                yield remedy
        if not weighted:
            yield from tried(gates, limits, weights)
        yield from tried(gates, limits, list(levers.guarantees(self._reason)))
        yield from tried(gates, limits, list(levers.floors()))
        if reclaimables := list(levers.reclaimables()):
            yield from tried(gates, limits, reclaimables, [] if weighted else weights)

    def _other_pools(self) -> Iterator[Remedy]:
        sandbox = self._baseline.sandbox
        for rewrite in rewrites.in_other_pools(
            self._workload, sandbox.snapshot, sandbox.now, sandbox.plan, sandbox.policy
        ):
            if outcome := self._rewritten(rewrite):
                yield self._remedy(rewrite.say(self._workload), outcome)

    def _wider_domains(self) -> Iterator[Remedy]:
        sandbox = self._baseline.sandbox
        for rewrite in rewrites.in_wider_domains(self._workload, sandbox.now, sandbox.plan):
            if outcome := self._rewritten(rewrite):
                yield self._remedy(rewrite.say(self._workload), outcome)
                return

    def _more_nodes(self) -> Iterator[Remedy]:
        @cache
        def outcome(addition: Addition) -> _Outcome | None:
            found = self._outcome(nodes=NodeEdits(add=(addition,)))
            return found if found and not found.deferral else None

        sandbox = self._baseline.sandbox
        if addition := fewest_nodes(sandbox, self._workload, lambda addition: outcome(addition) is not None):
            nodes, room = NodeEdits(add=(addition,)), say_all(sandbox.snapshot[Node][addition.like].allocatable)
            words = f"{nodes.say()[0]}, {'each ' * (addition.count > 1)}with {room}"
            yield replace(self._remedy(words, outcome(addition) or _Outcome()), nodes=nodes)

    def _other_changes(self) -> Iterator[Remedy]:
        sandbox = self._baseline.sandbox
        if not sandbox.policy.evictions:
            if outcome := self._edited({}, evictions=True):
                yield self._remedy("turn evictions on", outcome)
            elif remedy := next(self._queue_edits(evictions=True), None):
                action = f"Turn evictions on, and {remedy.action[0].lower()}{remedy.action[1:]}"
                yield Remedy(action, remedy.cost, None, remedy.evictions, remedy.is_deferred)

        def works(rewrite: rewrites.Rewrite) -> bool:
            return self._rewritten(rewrite) is not None

        for rewrite in rewrites.that_work(self._workload, sandbox.snapshot, sandbox.now, works):
            yield self._remedy(rewrite.say(self._workload), self._rewritten(rewrite) or _Outcome())

    def _rewritten(self, rewrite: rewrites.Rewrite) -> _Outcome | None:
        outcome = self._outcome(replaced=rewrite.objects)
        return outcome._replace(stopped=self._running) if outcome and rewrite.restarts else outcome

    def _edited(self, edits: Edits, evictions: bool) -> _Outcome | None:
        key = repr(edits), evictions
        if key not in self._tried:
            try:
                queues = change_queues(self._baseline.sandbox.snapshot[Queue], (), edits)
                self._tried[key] = self._outcome(queues, evictions=evictions)
            except QueueEditError:
                self._tried[key] = None
        return self._tried[key]

    def _outcome(
        self,
        queues: Iterable[Queue] = (),
        replaced: Iterable[Object] = (),
        evictions: bool = False,
        nodes: NodeEdits = NO_NODE_EDITS,
    ) -> _Outcome | None:
        """None unless the job starts, or comes to have a deferred reclaim that will start it sooner."""
        key = self._workload.key
        after = self._baseline.trial(
            queues, replaced=replaced, nodes=nodes, evictions=evictions, checkpoint=self._checkpoint
        )
        evicted = [eviction for _, eviction in after.drain().evictions]
        if running_pods(after, key) > self._running:
            return _Outcome(evicted)
        deferral = next((item for item in after.plan.deferred if item.job == key), None)
        return _Outcome(evicted, deferral) if deferral and self._is_a_gain(deferral) else None

    def _is_a_gain(self, deferral: Deferral) -> bool:
        """One that only waits for running jobs to end is none, if the job would get their room anyway."""
        sandbox = self._baseline.sandbox
        if any(item.job == deferral.job for item in sandbox.plan.deferred):
            return False
        is_in_sight = not self._running and len(sandbox.snapshot[Pod]) <= MOST_PODS_TO_FORECAST
        return bool(deferral.victims) or not (is_in_sight and self._starts_by(deferral.at))

    def _remedy(self, words: str, outcome: _Outcome, edits: Edits | None = None) -> Remedy:
        action = f"{words[0].upper()}{words[1:]}."
        return Remedy(action, outcome.cost, edits, len(outcome.evicted), outcome.deferral is not None)


def _wanted(workload: Workload) -> Amounts:
    """About what its next step needs. It only guides the search."""
    waiting = [pod for pod in workload.pods if pod.live and not pod.node]
    step = requests_of(waiting[: 1 if workload.started else workload.min_member])
    least = workload.group.min_resources if workload.group and not workload.started else {}
    return step | {resource: amount for resource, amount in least.items() if amount > step.get(resource, 0)}
