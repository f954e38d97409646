"""Why a job waits. Reasons are data, and become a sentence only when they are shown."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from scheduler_core.model.amounts import say, say_duration, say_more, say_named
from scheduler_core.model.plan import Reason

_NAMES_SHOWN = 5
LAST_MOMENT = 253_402_300_799


class Refusal(NamedTuple):
    nodes: int
    rule: str  # Completes "3 nodes ...", in a form that also suits one node: "with too little cpu".


class _Waits(Struct, frozen=True):
    """A new reason is a subclass with a `message`. Its code is its name, unless it shares another's."""

    blocked = False

    @property
    def code(self) -> str:
        return type(self).__name__


class _Blocks(_Waits, frozen=True):
    """No amount of free room would start the job."""

    blocked = True


class PodGroupNotFound(_Blocks, frozen=True):
    group: str

    @property
    def message(self) -> str:
        if not self.group:
            return "The Job controller has not made its PodGroup yet."
        return f"Its pods name the PodGroup {self.group}, which does not exist."


class QueueNotFound(_Blocks, frozen=True):
    queue: str

    @property
    def message(self) -> str:
        return f"Queue {self.queue} does not exist."


class QueueInvalid(_Blocks, frozen=True):
    queue: str
    cause: str

    @property
    def message(self) -> str:
        return f"Queue {self.queue} is invalid: {self.cause}."


class QueueNotLeaf(_Blocks, frozen=True):
    queue: str
    children: tuple[str, ...]

    @property
    def message(self) -> str:
        below = f" Below it: {say_names(self.children)}." if self.children else ""
        return f"Queue {self.queue} is not a leaf, and jobs start only in leaves.{below}"


class QueueClosed(_Blocks, frozen=True):
    queue: str
    state: str

    @property
    def message(self) -> str:
        return f"Queue {self.queue} is {self.state}, so no new job starts in it or below it."


class QueuePaused(_Blocks, frozen=True):
    queue: str
    node_pool: str = ""

    @property
    def message(self) -> str:
        if self.node_pool:
            return f"Queue {self.queue} has weight 0 in node pool {self.node_pool}, so no new job of it starts there."
        return f"Queue {self.queue} is paused (weight 0), so no new job starts in it or below it."


class NotAllowed(_Blocks, frozen=True):
    namespace: str
    queue: str
    admitted: tuple[str, ...]

    @property
    def message(self) -> str:
        return f"Queue {self.queue} takes no jobs from the namespace {self.namespace}, only {say_names(self.admitted)}."


class Stopped(_Blocks, frozen=True):
    code = "Suspended"
    after: int

    @property
    def message(self) -> str:
        return f"It was stopped at its queue's max-run-time of {say_duration(self.after)}, until someone resumes it."


class Suspended(_Blocks, frozen=True):
    requeues: int | None = None  # Set where the requeue limit suspended it.

    @property
    def message(self) -> str:
        if self.requeues is None:
            return "It is suspended until someone resumes it."
        return (
            f"Its pods did not get ready in {_count(self.requeues + 1, 'run')}, "
            "so it is suspended until someone resumes it."
        )


class Backoff(_Blocks, frozen=True):
    requeues: int
    retry_at: int

    @property
    def message(self) -> str:
        when = say_moment(self.retry_at)
        return f"Its pods did not get ready in time (requeue {self.requeues}). The next try is at {when}."


class Gated(_Blocks, frozen=True):
    pods: int
    gates: tuple[str, ...]

    @property
    def message(self) -> str:
        return f"Scheduling gates hold {_count(self.pods, 'pod')}: {say_names(self.gates)}."


class Unsupported(_Blocks, frozen=True):
    rules: tuple[str, ...]

    @property
    def message(self) -> str:
        return f"It has a hard rule that Apportion cannot judge and will not ignore: {say_names(self.rules)}."


class ClaimFault(_Blocks, frozen=True):
    """ClaimNotFound, InvalidSelector or Unsupported."""

    kind: str
    message: str

    @property
    def code(self) -> str:
        return self.kind


class NamespaceTerminating(_Blocks, frozen=True):
    namespace: str

    @property
    def message(self) -> str:
        return f"Namespace {self.namespace} is being deleted, so nothing starts in it."


class AtResourceQuota(_Blocks, frozen=True):
    quota: str
    key: str  # As a quota names it: `pods`, `requests.cpu` or `limits.memory`.
    needed: int
    left: int
    hard: int

    @property
    def message(self) -> str:
        resource = self.key.removeprefix("requests.").removeprefix("limits.")
        needed, left, hard = (say(resource, amount) for amount in (self.needed, self.left, self.hard))
        return (
            f"It needs {needed} more of {self.key}, and ResourceQuota {self.quota} has {left} left of {hard}, "
            "counting the jobs that are admitted."
        )


class ExceedsCapability(_Blocks, frozen=True):
    queue: str
    resource: str
    needed: int
    capability: int

    @property
    def message(self) -> str:
        return (
            f"It needs at least {say_named(self.resource, self.needed)}, "
            f"and the capability of queue {self.queue} is {say(self.resource, self.capability)}."
        )


class ExceedsCluster(_Blocks, frozen=True):
    resource: str
    needed: int
    allocatable: int

    @property
    def message(self) -> str:
        return (
            f"It needs at least {say_named(self.resource, self.needed)}, "
            f"and all nodes together have {say(self.resource, self.allocatable)}."
        )


class NoNodeMatches(_Blocks, frozen=True):
    fitting: int
    needed: int
    refusals: tuple[Refusal, ...]

    @property
    def message(self) -> str:
        if self.needed == 1:
            return f"No node could take its pod, even if empty: {_tally(self.refusals)}."
        fitting = f"only {self.fitting}" if self.fitting else "none"
        return (
            f"Even empty nodes would take {fitting} of the {self.needed} pods "
            f"that must start together: {_tally(self.refusals)}."
        )


class Nearest(NamedTuple):
    """How near the best domain comes to holding what a hard rule keeps together."""

    level: str  # What such a domain is called. Empty if the cluster has none that the rule allows.
    domain: str
    fitting: int
    needed: int
    size: int = 0  # If not 0, the figures count subgroups of this many pods.

    def say(self, *, if_empty: bool, part: str = "subgroup") -> str:
        if not self.level:
            return "Its topology rule is hard, and the cluster has no domain of a tier that it allows."
        has = "would have room, even if empty," if if_empty else "has room"
        if self.size:
            lead = f"Each {part} of {_count(self.size, 'pod')} must be within one {self.level}"
            return f"{lead}, and the cluster {has} for {self.fitting:,} of the {self.needed:,}."
        best = f"The {'largest' if if_empty else 'best'}, {self.domain}, {has} for {self.fitting:,} of {self.needed:,}"
        others = "" if self.fitting < self.needed else ", but not under their other rules"
        return f"Its pods must be within one {self.level}. {best}{others}."


class NoDomain(_Blocks, frozen=True):
    code = "NoNodeMatches"
    nearest: Nearest

    @property
    def message(self) -> str:
        return self.nearest.say(if_empty=True)


class NoRoomInDomain(_Waits, frozen=True):
    code = "NoRoom"
    nearest: Nearest
    overuse: "Overuse | None" = None
    until: int | None = None  # Where that is only by its topology-wait.

    @property
    def message(self) -> str:
        ends = "" if self.until is None else f" Its topology-wait ends at {say_moment(self.until)}."
        lack = self.nearest.say(if_empty=False, part="part" if ends else "subgroup")
        return f"{lack}{ends}{' ' + self.overuse.message if self.overuse else ''}"


class Queued(_Waits, frozen=True):
    queue: str
    ahead: int

    @property
    def message(self) -> str:
        return f"It is not admitted yet: {self.ahead:,} jobs of queue {self.queue} are ahead of it."


class TooFewPods(_Waits, frozen=True):
    pods: int
    needed: int
    task: str = ""
    failed: int = 0
    lost: int = 0

    @property
    def message(self) -> str:
        of_task = f" in task {self.task}" if self.task else ""
        lead = "It is admitted, and its controller has made"
        if self.failed:
            lead = f"With {_count(self.failed, 'pod')} failed and not replaced, it has"
        elif self.lost:
            lead = f"With {_count(self.lost, 'pod')} on nodes that are gone or not ready, it has"
        return f"{lead} {self.pods} of the {_count(self.needed, 'pod')} that it needs{of_task}."


class SubgroupInPart(_Waits, frozen=True):
    code = "TooFewPods"
    pods: int

    @property
    def message(self) -> str:
        return f"It has {_count(self.pods, 'pod')} waiting, in subgroups that lack too many others to start."


class Restarting(_Waits, frozen=True):
    code = "TooFewPods"

    @property
    def message(self) -> str:
        return "It is being evicted, and can start again once its controller has made its pods anew."


class AwaitingEvictions(_Waits, frozen=True):
    pods: tuple[str, ...]
    claims: tuple[str, ...] = ()

    @property
    def message(self) -> str:
        if self.claims:
            return f"Room is kept for it. It waits for ended pods' claims to be released: {say_names(self.claims)}."
        if not self.pods:
            return "Room is kept for it. It waits for another nominated job to start."
        return f"Room is kept for it. It waits for {_count(len(self.pods), 'pod')} to end: {say_names(self.pods)}."


class ReclaimDeferred(_Waits, frozen=True):
    at: int
    victims: tuple[str, ...]
    for_guests: bool = False

    @property
    def message(self) -> str:
        right = (
            "Pods with no accelerator strand those that it needs"
            if self.for_guests
            else "It is within its queue's share"
        )
        lead = f"{right}, but evicting for it now would lose more work than it gains."
        if self.victims:
            return f"{lead} Unless room comes free, it evicts {say_names(self.victims)} at {say_moment(self.at)}."
        return f"{lead} It should start at {say_moment(self.at)}, as running jobs end."


class AtCapability(_Waits, frozen=True):
    queue: str
    resource: str
    needed: int
    claimed: int
    capability: int

    @property
    def message(self) -> str:
        return (
            f"Queue {self.queue} claims {say_named(self.resource, self.claimed)} of its capability of "
            f"{say(self.resource, self.capability)}, and this job needs {say(self.resource, self.needed)} more."
        )


class AtJobLimit(_Waits, frozen=True):
    code = "AtCapability"
    queue: str
    running: int
    limit: int

    @property
    def message(self) -> str:
        return f"Queue {self.queue} runs {_count(self.running, 'job')}, and its max-running-jobs is {self.limit}."


class AtDriverLimit(_Waits, frozen=True):
    code = "AtCapability"
    queue: str | None  # None for the pool.
    resource: str
    taken: int
    limit: int

    @property
    def message(self) -> str:
        whole = f"the capability of queue {self.queue}" if self.queue else "the pool"
        return (
            f"Spark drivers with no minResources take {say_named(self.resource, self.taken)}, and may take half of "
            f"{whole} ({say(self.resource, self.limit)}), which leaves room for their executors."
        )


# What keeps a pod from being evicted, and how its job could borrow.
_SHIELDS = {
    "mark": ("it is marked volcano.sh/preemptable: false", "submit it without that mark"),
    "system": ("it counts as a system pod", "submit it outside kube-system, with no system-critical class"),
    "cooldown": ("it has a volcano.sh/cooldown-time", "submit it without one"),
    "budget": ("a PodDisruptionBudget covers it", "take it out of that budget"),
    "reclaimable": ("its queue is not reclaimable", "have the queue made reclaimable"),
    "min-run-time": ("its queue lengthens the minimum run time", "have that undone"),
}


class AtProtectedLimit(_Waits, frozen=True):
    queue: str
    level: str
    resource: str
    needed: int
    held: int
    limit: int
    shield: str

    @property
    def message(self) -> str:
        cause, way_out = _SHIELDS[self.shield]
        limit = (
            f"Queue {self.queue} takes no such jobs"
            if self.level == "none"
            else f"Queue {self.queue} may hold {say_named(self.resource, self.limit)} in such jobs, by its "
            f"{self.level}. They hold {say(self.resource, self.held)}, and this one needs "
            f"{say(self.resource, self.needed)} more"
        )
        return f"It could not be evicted, since {cause}. {limit}. To borrow idle room, {way_out}."


class GuaranteedToOthers(_Waits, frozen=True):
    resource: str
    needed: int
    kept: int
    queues: tuple[str, ...]

    @property
    def message(self) -> str:
        return (
            f"It needs {say_more(self.resource, self.needed)}, and {say(self.resource, self.kept)} "
            f"of what is free is kept for the guarantee of {say_names(self.queues)}."
        )


class Reserved(_Waits, frozen=True):
    resource: str
    needed: int
    kept: int
    jobs: tuple[str, ...]

    @property
    def message(self) -> str:
        return (
            f"It needs {say_more(self.resource, self.needed)}, and {say(self.resource, self.kept)} "
            f"of what is free is kept for {say_names(self.jobs)}."
        )


class NodesReserved(_Waits, frozen=True):
    code = "Reserved"
    jobs: tuple[str, ...]

    @property
    def message(self) -> str:
        return f"The nodes that it would fit on are kept for {say_names(self.jobs)}."


class BehindReservation(_Waits, frozen=True):
    code = "Reserved"
    holder: str
    at: int | None
    has_run_time: bool
    doubted_for: str = ""  # The job whose overrun keeps this one's run time from being believed.

    @property
    def message(self) -> str:
        if self.at is None:
            return f"The free room is reserved for {self.holder}, which waits for jobs that have no known end."
        excuse = "would not end by then" if self.has_run_time else "has no run time to show that it ends by then"
        if self.doubted_for:
            excuse = f"may not backfill while {self.doubted_for}, of its namespace, is far past its run time"
        return (
            f"The free room is reserved for {self.holder}, which should start at {say_moment(self.at)}, "
            f"and this job {excuse}."
        )


class Reserving(_Waits, frozen=True):
    """The reason of a job that holds a reservation."""

    reason: Reason
    nodes: int
    at: int | None
    too_wide_for: str | None  # Its queue, if it needs more than that queue's deserved share.
    turn_at: int | None
    has_turn: bool

    @property
    def code(self) -> str:
        return self.reason.code

    @property
    def message(self) -> str:
        when = "" if self.at is None else f", which should be free at {say_moment(self.at)}"
        message = f"{self.reason.message} It has reserved room on {_count(self.nodes, 'node')}{when}."
        if self.too_wide_for:
            message += f" It is larger than the share of queue {self.too_wide_for}, which saves up for it."
        if self.has_turn:
            return f"{message} It is its turn, so no job of another queue may delay it, unless within a floor."
        if self.turn_at is not None:
            return (
                f"{message} Its turn comes at {say_moment(self.turn_at)}; until then, other queues can take that room."
            )
        return (
            f"{message} Its turn comes once that queue uses less than its entitlement."
            if self.too_wide_for
            else message
        )


class InNodePools(_Waits, frozen=True):
    """The reason of a job where there are node pools. It is about `home`, the pool that the job counts in."""

    reason: Reason
    pools: tuple[str, ...]
    home: str

    @property
    def code(self) -> str:
        return self.reason.code

    @property
    def message(self) -> str:
        if len(self.pools) == 1:
            return f"{self.reason.message} Only node pool {self.home} could take it."
        return f"{self.reason.message} Node pools {say_names(self.pools)} could take it; it counts in {self.home}."


class PoolFull(_Waits, frozen=True):
    code = "NoRoom"
    resource: str
    needed: int
    free: int
    pool: int

    @property
    def message(self) -> str:
        return (
            f"It needs {say_more(self.resource, self.needed)}, and the pool has "
            f"{say(self.resource, self.free)} free of {say(self.resource, self.pool)}."
        )


class NoRoom(_Waits, frozen=True):
    fitting: int
    needed: int
    refusals: tuple[Refusal, ...]
    # Where starting would take a queue above its share, which is why nobody is evicted for it.
    overuse: "Overuse | None" = None

    @property
    def message(self) -> str:
        lead = (
            "No node has room for its next pod"
            if self.needed == 1
            else f"There is room for {self.fitting} of the {self.needed} pods that must start together"
        )
        return f"{lead}: {_tally(self.refusals)}.{' ' + self.overuse.message if self.overuse else ''}"


class Overuse(NamedTuple):
    queue: str
    resource: str
    held: int
    deserved: int
    needed: int

    @property
    def message(self) -> str:
        more = f", and this job needs {say(self.resource, self.needed)} more" if self.needed else ""
        return (
            f"Queue {self.queue} would be overused: it holds {say_named(self.resource, self.held)} "
            f"and deserves {say(self.resource, self.deserved)}{more}."
        )


def underlying(reason: Reason) -> Reason:
    """Why a job waits, without what is said of its reservation and its node pools."""
    return underlying(reason.reason) if isinstance(reason, Reserving | InNodePools) else reason


def say_moment(time: int) -> str:
    # A run time can be absurdly long, and the calendar ends.
    return f"{datetime.fromtimestamp(min(time, LAST_MOMENT), UTC):%Y-%m-%d %H:%M:%S} UTC"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say_names(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _tally(refusals: Sequence[Refusal]) -> str:
    return say_names([f"{_count(nodes, 'node')} {rule}" for nodes, rule in refusals]) or "the cluster has no nodes"
