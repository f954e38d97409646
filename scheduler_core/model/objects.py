"""A cluster's objects, cut down to what scheduling and the pages need.

The mirror stores these as msgspec encodes them, so they are a stored format: a new field needs a default, and a
renamed field or a changed default needs a migration. Times are whole seconds since 1970, and durations whole seconds.
"""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from scheduler_core.model.amounts import Amounts
from scheduler_core.model.devices import Allocation, ClaimSpec, Consumer, Device
from scheduler_core.model.leaders import SPARK_ROLE
from scheduler_core.model.shapes import NodeTerm, Selector, Shape, Taint, Value
from scheduler_core.model.topology import Members, SubgroupPolicy, TopologyRule

ROOT = "root"
DEFAULT_QUEUE = "default"
DEFAULT_SCHEDULER = "volcano"
BATCH_JOB = "BatchJob"  # The kind that a batch/v1 Job goes by, since Job is Volcano's.
AMOUNT_FIELDS = ("guarantee", "floor", "capability")  # Of a queue.
PROTECTION_LEVELS = ("entitlement", "floor", "none")  # From the loosest.
USER_LABEL = "apportion/user"
# Of a Volcano Job.
FINAL_PHASES = frozenset(("Completed", "Failed", "Terminated"))
ABORTED_PHASES = ("Aborting", "Aborted")
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


# No object is part of a reference cycle, so the garbage collector need not walk a cluster's hundreds of thousands.
class Object(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", gc=False):
    name: str
    namespace: str = ""  # Empty for a kind that has none.
    uid: str = ""  # Empty until a cluster, real or simulated, has created the object.
    resource_version: str = ""
    created: int | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Node(Object, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    allocatable: Amounts = {}  # Without `pods`.
    max_pods: int | None = None
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool = True

    @property
    def is_control_plane(self) -> bool:
        return any(taint.key in _CONTROL_PLANE and taint.effect != "PreferNoSchedule" for taint in self.taints)

    def could_hold(self, requests: tuple[tuple[str, int], ...]) -> bool:
        return all(self.allocatable.get(resource, 0) >= amount for resource, amount in requests)


def is_lost(node: Node | None) -> bool:
    """Pods on such a node do no work, and nobody is there to end them."""
    return node is None or not node.ready


class HyperNode(Object, frozen=True, kw_only=True):
    """A domain of the network, such as a rack."""

    tier: int = 0
    tier_name: str = ""
    members: tuple[Members, ...] = ()


class Namespace(Object, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    queue: str = ""  # For pods that have no PodGroup of their own, and name none.
    terminating: bool = False


class ResourceQuota(Object, frozen=True, kw_only=True):
    """Its amounts have the keys `pods`, `requests.RESOURCE` and `limits.RESOURCE`."""

    hard: Amounts = {}
    used: Amounts = {}
    scopes: Selector = ()  # Each scope as a label that a pod in it would have.


class PriorityClass(Object, frozen=True, kw_only=True):
    value: int = 0
    global_default: bool = False
    preempts: bool = True


class PoolSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a queue sets for one node pool."""

    weight: int | None = None  # None for its plain weight.
    guarantee: Amounts = {}
    floor: Amounts = {}
    capability: Amounts = {}


NO_POOL_SETTINGS = PoolSettings()


class Queue(Object, frozen=True, kw_only=True):
    parent: str = ROOT  # Ignored on the root itself.
    weight: int = 1
    priority: int = 0
    guarantee: Amounts = {}
    floor: Amounts = {}  # spec.deserved
    capability: Amounts = {}  # A resource left out is unlimited; 0 means none.
    reclaimable: bool = True
    state: str = "Open"
    paused: bool = False
    max_running_jobs: int | None = None
    pods_ready_timeout: int | None = None
    requeue_limit: int | None = None
    reclaim_within: int | None = None
    min_run_time: int | None = None
    node_groups: tuple[str, ...] = ()
    forbidden_node_groups: tuple[str, ...] = ()
    preferred_node_groups: tuple[str, ...] = ()
    avoided_node_groups: tuple[str, ...] = ()
    node_group_limits: dict[str, Amounts] = {}
    # The inner queues that `volcano.sh/hierarchy` implies, as (name, weight) from the top down; the last is `parent`.
    implied_ancestors: tuple[tuple[str, int], ...] = ()
    managed_by: str = ""  # What keeps it equal to a copy in Git, as in "the Argo CD application platform".
    node_pools: dict[str, PoolSettings] = {}
    namespaces: tuple[str, ...] = ()  # Names or globs. Empty for any.
    protected_up_to: str = ""
    max_run_time: int | None = None
    max_priority: int | None = None
    order: str = ""

    @property
    def has_a_floor(self) -> bool:
        return bool(self.floor or self.guarantee) or any(own.floor or own.guarantee for own in self.node_pools.values())

    def in_node_pool(self, name: str) -> PoolSettings:
        return self.node_pools.get(name, NO_POOL_SETTINGS)


class PodPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    UNKNOWN = "Unknown"


class Script(Struct, frozen=True, omit_defaults=True):
    """How a pod behaves in the sandbox."""

    exit_code: int = 0
    ready_after: int | None = 0  # None for never.
    actual_run_time: int | None = None


class Verdict(Struct, frozen=True):
    """Real clusters only: what a scheduler, be it this or another, last wrote in an object's conditions."""

    reason: str
    message: str


class OwnerRef(Value, frozen=True):
    kind: str
    name: str
    api_version: str = ""
    uid: str = ""

    def key(self, namespace: str) -> str:
        return f"{namespace}/{self.name}:{self.kind}"


class Ownership(Value, frozen=True):
    """What controls a pod, and the job that this makes it part of unless it names a PodGroup."""

    kind: str
    job: str
    owners: tuple[OwnerRef, ...]  # The controlling owner comes last, after any that its labels show above it.

    @property
    def controller(self) -> OwnerRef:
        return self.owners[-1]

    @property
    def head(self) -> str:
        """What the job is named for, as in the suffix of its key."""
        return (
            self.controller.kind if self.controller.name == self.job and self.kind == "Deployment" else self.kind
        ).lower()

    @property
    def automatic_group(self) -> str:
        """The PodGroup that Volcano's controller makes, where it runs."""
        return f"podgroup-{self.controller.uid}"


class Pod(Object, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    shape: Shape = Shape()
    scheduler_name: str = "default-scheduler"
    group: str = ""  # Never an automatic one, so a pod is the same before and after Volcano's controller links it.
    queue: str = ""  # Counts only when it has no group.
    bound_in: str = ""  # The queue that it was bound in, which counts once its owner has gone.
    task: str = ""
    owner_job: str = ""  # The Volcano Job that made it.
    owner_pod: str = ""
    ownership: Ownership | None = None
    replicated: bool = False  # Its owner, such as a ReplicaSet or a batch/v1 Job, would make it again.
    awaits_queue: bool = False  # It has Volcano's allocation gate, which must be lifted before it is bound.
    eviction_refused: bool = False  # Never stored: the cluster has just refused to evict it, or has yet to bind it.
    priority: int | None = None  # None until its class is looked up.
    priority_class: str = ""
    preempts: bool = True
    preemptable: bool = True
    cooldown: int = 0
    restart_policy: str = "Never"  # Sandbox only. A manifest that names none ends as its script says.
    run_time: int | None = None
    checkpoint_every: int | None = None
    topology: tuple[TopologyRule, ...] = ()  # Its job's, unless an owner has any.
    script: Script = Script()

    node: str = ""
    nominated_node: str = ""
    phase: PodPhase = PodPhase.PENDING
    ready: bool = False
    terminating: bool = False
    gone_by: int | None = None  # Its deletionTimestamp: when its grace period ends.
    bound_at: int | None = None
    finished_at: int | None = None
    exit_code: int | None = None
    restarts: int = 0
    restart_at: int | None = None  # Sandbox only: when its container started again after a crash, or will.
    saved: int = 0  # Sandbox only: the run time that its checkpoints kept from earlier runs.
    verdict: Verdict | None = None  # Only while it has no node.
    claim_names: dict[str, str] = {}  # Those made from templates, by ClaimRef. Empty for one that needs none.
    devices: tuple[str, ...] = ()  # Never stored: those of its claims, once it is bound.

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED

    @property
    def live(self) -> bool:
        return not self.terminating and self.phase not in FINISHED

    @property
    def is_remade(self) -> bool:
        """Whether a controller makes another in its place, if it is evicted."""
        return self.replicated or bool(self.owner_job)

    @property
    def own_or_owner(self) -> Ownership:
        """A pod with no controller is its own, and so shares a job with the pods that it controls."""
        return self.ownership or Ownership("Pod", self.name, (OwnerRef("Pod", self.name, "v1", self.uid),))

    @property
    def is_spark_driver(self) -> bool:
        return self.labels.get(SPARK_ROLE) == "driver"

    def cools_at(self, now: int) -> int:
        """When its cooldown ends. One that has no node yet is taken to start now."""
        return (now if self.bound_at is None else self.bound_at) + self.cooldown

    def age_on_node(self, now: int) -> int:
        return 0 if self.bound_at is None else max(now - self.bound_at, 0)


FINISHED = frozenset((PodPhase.SUCCEEDED, PodPhase.FAILED))


class PodGroup(Object, frozen=True, kw_only=True):
    queue: str = DEFAULT_QUEUE
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    min_resources: Amounts = {}  # Without the quota keys and `pods`.
    subgroups: tuple[SubgroupPolicy, ...] = ()
    min_quota: Amounts = {}  # Those keys, where they say more than the rest.
    priority_class: str = ""
    owner_job: str = ""
    owner_pod: str = ""
    ownership: Ownership | None = None
    unsupported: tuple[str, ...] = ()
    preemptable: bool = True
    suspended: bool = False
    suspended_by_command: bool = False  # Sandbox only: it is not its manifest's doing.
    run_time: int | None = None
    actual_run_time: int | None = None  # Sandbox only.
    checkpoint_every: int | None = None
    pods_ready_timeout: int | None = None
    requeue_limit: int | None = None
    sla_waiting_time: int | None = None
    user: str = ""
    topology: tuple[TopologyRule, ...] = ()

    phase: str = "Pending"
    verdict: Verdict | None = None  # Its reason is the condition's type.
    counts: tuple[int, int, int] = (0, 0, 0)  # Real clusters only: running, succeeded and failed, as in its status.

    @property
    def admitted(self) -> bool:
        return self.phase not in ("", "Pending")

    @property
    def is_automatic(self) -> bool:
        return self.ownership is not None and self.name == self.ownership.automatic_group


class LifecyclePolicy(Struct, frozen=True, omit_defaults=True):
    action: str
    events: tuple[str, ...] = ()
    exit_code: int | None = None
    timeout: int | None = None


class DelayedAction(Struct, frozen=True, omit_defaults=True):
    """A policy that has matched and is waiting out its timeout."""

    at: int
    action: str
    event: str
    task: str = ""
    pod: str = ""
    evicted: bool = False


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    replicas: int
    min_available: int
    template: Pod
    max_retry: int = 3
    policies: tuple[LifecyclePolicy, ...] = ()
    depends_on: tuple[str, ...] = ()
    depends_on_any: bool = False
    partition_size: int | None = None


class Job(Object, frozen=True, kw_only=True):
    """A Volcano Job, with the defaults of Volcano's webhook filled in."""

    tasks: tuple[Task, ...]
    min_available: int
    queue: str = DEFAULT_QUEUE
    priority_class: str = ""
    min_success: int | None = None
    max_retry: int = 3
    ttl: int | None = None
    policies: tuple[LifecyclePolicy, ...] = ()
    unsupported: tuple[str, ...] = ()
    run_time: int | None = None
    actual_run_time: int | None = None  # Sandbox only.
    checkpoint_every: int | None = None
    pods_ready_timeout: int | None = None
    requeue_limit: int | None = None
    sla_waiting_time: int | None = None
    user: str = ""
    topology: tuple[TopologyRule, ...] = ()
    subgroups: tuple[SubgroupPolicy, ...] = ()  # From its tasks' partitions.
    leader_task: str = ""  # As its mpi, pytorch or ray plugin names it.

    phase: str = "Pending"
    phase_since: int | None = None
    past_phases: tuple[tuple[int, str], ...] = ()  # (time, phase) from status.conditions.
    retry_count: int = 0
    version: int = 0
    delayed: tuple[DelayedAction, ...] = ()  # Sandbox only.
    saved: dict[str, int] = {}  # Sandbox only: by a pod's name, what the next pod of that name has `saved`.


class FailureRule(Struct, frozen=True, omit_defaults=True):
    """One rule of a batch/v1 Job's `podFailurePolicy`."""

    action: str  # FailJob, FailIndex, Ignore or Count
    on_disruption: bool = False
    exit_codes: tuple[int, ...] = ()
    negated: bool = False


class Owner(Object, frozen=True, kw_only=True):
    """An object that makes pods and is no Volcano Job: a batch/v1 Job, a ReplicaSet, a PyTorchJob or any other."""

    ownership: Ownership  # That of its pods.
    tasks: tuple[Task, ...] = ()  # The pods that it stands for. None where others make them, or they are unknown.
    queue: str = ""
    min_member: int | None = None
    preemptable: bool = True
    suspended: bool = False
    suspended_by_command: bool = False  # Sandbox only: it is not its manifest's doing.
    run_time: int | None = None
    actual_run_time: int | None = None  # Sandbox only.
    checkpoint_every: int | None = None
    pods_ready_timeout: int | None = None
    requeue_limit: int | None = None
    sla_waiting_time: int | None = None
    user: str = ""
    topology: tuple[TopologyRule, ...] = ()
    completions: int | None = None
    backoff_limit: int | None = None  # How many pods may fail before it does. None for any number.
    failure_rules: tuple[FailureRule, ...] = ()
    ttl: int | None = None

    succeeded: int = 0
    failed: int = 0
    outcome: str = ""  # Completed or Failed.
    finished_at: int | None = None
    saved: dict[str, int] = {}  # Sandbox only, as on a Job.

    @property
    def key(self) -> str:
        """Owners of different kinds may share a name."""
        return self.ownership.controller.key(self.namespace)

    @property
    def namespaced_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def owner_kind(self) -> str:
        return self.ownership.controller.kind

    def pod_of(self, task: Task) -> Pod:
        """As it would make one, but for the name."""
        return replace(
            task.template, namespace=self.namespace, created=self.created, ownership=self.ownership, replicated=True
        )


class DisruptionBudget(Object, frozen=True, kw_only=True):
    selector: Selector | None = None
    # A count, or a percentage such as "50%". They decide only where no controller has written `allowed`.
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    allowed: int | None = None
    stale: bool = False  # Its status describes an earlier generation.


class Volume(Object, frozen=True, kw_only=True):
    node_affinity: tuple[NodeTerm, ...] | None = None
    zones: Selector = ()  # From its zone and region labels.


class VolumeClaim(Object, frozen=True, kw_only=True):
    volume: str = ""
    storage_class: str = ""
    selected_node: str = ""
    exclusive: bool = False  # ReadWriteOncePod
    terminating: bool = False


class StorageClass(Object, frozen=True, kw_only=True):
    waits_for_consumer: bool = False
    allowed_topologies: tuple[NodeTerm, ...] | None = None


class DeviceClass(Object, frozen=True, kw_only=True):
    selectors: tuple[str, ...] = ()  # In CEL.
    config: tuple[str, ...] = ()  # As `DeviceConfig.opaque`.
    unsupported: tuple[str, ...] = ()


class ResourceSlice(Object, frozen=True, kw_only=True):
    driver: str = ""
    pool: str = ""
    generation: int = 0
    slice_count: int = 1
    node: str = ""
    nodes: tuple[NodeTerm, ...] | None = None  # Without `node`: those that reach its devices. None for all.
    devices: tuple[Device, ...] = ()


class ResourceClaim(Object, frozen=True, kw_only=True):
    spec: ClaimSpec = ClaimSpec()
    owner: Consumer | None = None  # The pod for which it was made from a template.
    finalizers: tuple[str, ...] = ()
    terminating: bool = False
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaimTemplate(Object, frozen=True, kw_only=True):
    spec: ClaimSpec = ClaimSpec()
    stands_in: bool = True  # Never stored: False where pods must wait for a controller to make their claims.


class Booking(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A waiting job's reservation."""

    since: int
    nodes: tuple[str, ...] = ()  # One for each pod.
    at: int | None = None  # When they should be free, where that is known.
    promised: int | None = None  # The first such time.
    passed_by: tuple[str, ...] = ()  # The running jobs that backfilled it.


class Move(Struct, frozen=True):
    """The places that are kept for the replacements of a job's pods."""

    at: int
    places: tuple[tuple[str, tuple[tuple[str, int], ...]], ...]  # For each pod: its node, and its requests.


class JobMemo(Object, frozen=True, kw_only=True):
    """What the scheduler remembers about a job between cycles, under the job's key. No manifest has this kind."""

    up: bool = False  # Its pods got ready in this run.
    requeues: int = 0
    retry_at: int | None = None
    suspended: bool = False  # By the requeue limit or the maximum run time, until someone resumes it.
    stopped_after: int | None = None  # That run time.
    began: int | None = None  # Of its current run under such a limit, which may outlast its first pods.
    warned_of: int | None = None  # When it has been told that it will be stopped.
    nominated_at: int | None = None
    booking: Booking | None = None
    lapses: int = 0  # Of its reservations.
    rests_until: int | None = None  # After a lapse, its leaf reserves nothing.
    evicted_at: int | None = None  # When it last lost all its pods to another job.
    respite: int = 0  # For how long each of its runs is spared from reclaim.
    move: Move | None = None


class QueueMemo(Object, frozen=True, kw_only=True):
    """What the scheduler remembers about a queue's own jobs, without its children's. No manifest has this kind."""

    at: int = 0  # When `allocated` last changed.
    allocated: Amounts = {}  # With those of each node pool, named by `in_node_pool`, as in `mean`.
    mean: Amounts = {}  # Its past use at that time.
    # The clock of its reclaims' deadline, which runs while a job waits within its deserved share.
    entitled_since: int | None = None  # While it runs: when it would have begun, but for its pauses.
    entitled_for: int = 0  # While it is paused: what it shows.
    users: "dict[str, QueueMemo]" = {}  # Under `order: users`: each one's own allocation and past use.

    def past_use(self, now: int, half_life: int) -> Amounts:
        """A mean of `allocated` over time, in which each moment counts half as much after every `half_life`."""
        if not half_life:
            return {}
        kept = 0.5 ** (max(now - self.at, 0) / half_life)
        means = ((name, self.mean.get(name, 0), self.allocated.get(name, 0)) for name in self.mean | self.allocated)
        return {name: use for name, mean, held in means if (use := round(mean * kept + held * (1 - kept)))}


class DormantPod(Object, frozen=True, kw_only=True):
    """Sandbox only: a pod that does not exist for now, because the pod that owns it is not running."""

    pod: Pod


class Command(Object, frozen=True, kw_only=True):
    """Sandbox only: an operator's order, removed as it is carried out. Commands run by creation time, then name."""

    job: str  # A Workload's key.
    action: str  # suspend, resume, restart or delete


AnyObject = (
    Node
    | HyperNode
    | Namespace
    | ResourceQuota
    | PriorityClass
    | Queue
    | Pod
    | PodGroup
    | Job
    | Owner
    | DisruptionBudget
    | Volume
    | VolumeClaim
    | StorageClass
    | DeviceClass
    | ResourceSlice
    | ResourceClaim
    | ResourceClaimTemplate
    | JobMemo
    | QueueMemo
    | DormantPod
    | Command
)
