"""Binds and evictions are stored before any call is made, and count as done until the mirror shows them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from clusters import mirror
from clusters.models import Cluster, StoredIntent
from scheduler_core.devices.claims import reserved
from scheduler_core.model.devices import Allocation
from scheduler_core.model.objects import Pod, ResourceClaim, VolumeClaim
from scheduler_core.model.plan import Eviction, Plan
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.workloads.workload import Workload

# Seconds after which a call is repeated: one that failed, and one that was accepted but never showed in the mirror.
RETRY_AFTER, UNCONFIRMED_AFTER = 1, 30
GIVE_UP_AFTER = 10
USUAL_GRACE = 30
_STORED = ("action", "job", "queue", "targets", "cause", "begun", "broken_at", "doubted_at")


class ClaimWrite(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a resource claim must have before its pod is bound."""

    claim: str
    uid: str
    allocation: Allocation
    is_new: bool = True  # If not, the claim has that already, and is only reserved.
    order: int = 0  # Of the pods that share a claim, it counts for the first.


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    pod: str
    uid: str
    node: str
    version: str = ""
    eviction: Eviction | None = None
    claims: tuple[ClaimWrite, ...] = ()


class Intent(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What is to happen to some pods of one job. This is a stored format."""

    action: Literal["bind", "evict"]
    job: str
    queue: str
    targets: list[Target]
    cause: str = ""  # Of an eviction, or of giving up a bind, in words.
    begun: bool = False  # An eviction that can no longer be called off.
    broken_at: int | None = None  # When a bind lost one of its pods.
    doubted_at: int | None = None  # When the rest of its gang, which a bind counts on, came into doubt.

    # These are kept only in memory.
    id: int | None = None
    accepted: set[str] = set()  # By uid.
    retry_at: float = 0
    failing_since: float | None = None
    failure: str = ""
    written_at: float | None = None  # When the API server had all its claims.
    lost_a_claim: bool = False

    def unconfirmed(self, pods: Mapping[str, Pod]) -> list[Target]:
        """The targets that the mirror still shows as they were."""
        return [
            target
            for target in self.targets
            if (pod := pods.get(target.pod))
            and pod.uid == target.uid
            and pod.live
            and (self.action == "evict" or not pod.node)
        ]

    def unsent(self, pods: Mapping[str, Pod]) -> list[Target]:
        return [target for target in self.unconfirmed(pods) if target.uid not in self.accepted]

    def note_attempt(self, pods: Mapping[str, Pod], now: float) -> None:
        if self.unsent(pods):
            self.retry_at, self.failing_since = now + RETRY_AFTER, self.failing_since or now
        else:
            self.retry_at, self.failing_since, self.failure = now + UNCONFIRMED_AFTER, None, ""

    @property
    def watched_since(self) -> int:
        """From when on this bind may have left its gang in part. 0 if there is no such fear."""
        return self.doubted_at or self.broken_at or 0

    @property
    def awaits_its_claims(self) -> bool:
        """It is tried again in every cycle, since any may be the one in which the mirror shows them."""
        return self.written_at is not None and not (self.accepted or self.failure)

    def is_hopeless(self, now: float) -> bool:
        return self.failing_since is not None and now - self.failing_since >= GIVE_UP_AFTER


Bind = tuple[Intent, Target]


def of_plan(
    plan: Plan, jobs: Mapping[str, Workload], owners: Mapping[str, Workload], snapshot: Snapshot
) -> list[Intent]:
    """`owners` has the job of each unbound pod."""
    pods, binds, victims, claims = snapshot[Pod], defaultdict(list), defaultdict(list), defaultdict(list)
    for order, (key, _, claim) in enumerate(plan.grants):
        is_new = not snapshot[ResourceClaim][claim.key].allocation
        claims[key].append(ClaimWrite(claim.key, claim.uid, claim.allocation or Allocation(), is_new, order))
    for key, node in plan.bindings:
        binds[owners[key].key].append(
            Target(key, pods[key].uid, node, pods[key].resource_version, None, tuple(claims.get(key, ())))
        )
    for item in plan.evictions:
        victims[item.job].append(Target(item.pod, pods[item.pod].uid, item.node, eviction=item))
    return [
        *(Intent(action="bind", job=job, queue=jobs[job].queue, targets=targets) for job, targets in binds.items()),
        *(Intent(action="evict", job=job, queue=jobs[job].queue, targets=targets) for job, targets in victims.items()),
    ]


def to_stop(job: Workload, pods: Iterable[Pod], cause: str) -> Intent:
    """An eviction that is no part of a plan, as for a suspended job. It is never called off."""
    targets = [Target(pod.key, pod.uid, pod.node) for pod in pods]
    return Intent(action="evict", job=job.key, queue=job.queue, targets=targets, cause=cause, begun=True)


def lay_over(view: Snapshot, intents: Iterable[Intent], now: int, *, accepted_only: bool = False) -> None:
    """Writes the intents' effects into `view`, a copy of the mirror, as if they had been carried out."""
    for intent, targets in [(intent, intent.unconfirmed(view[Pod])) for intent in intents]:
        if view[ResourceClaim] and not accepted_only:
            _lay_claims_over(view, intent)
        for target in targets:
            if accepted_only and target.uid not in intent.accepted:
                continue
            pod = view[Pod][target.pod]
            if intent.action == "evict":
                view.put(replace(pod, terminating=True, gone_by=now + USUAL_GRACE))
                continue
            view.put(replace(pod, node=target.node, nominated_node="", bound_at=now))
            for claim in list(waiting_claims(view, pod)):
                view.put(replace(claim, selected_node=target.node))


def _lay_claims_over(view: Snapshot, intent: Intent) -> None:
    """Also for a pod that has gone meanwhile, since its claim may have been written all the same."""
    writes = ((write, target) for target in intent.targets for write in target.claims)
    for write, target in sorted(writes, key=lambda pair: pair[0].order):
        if (claim := view[ResourceClaim].get(write.claim)) and claim.uid == write.uid:
            pod = Pod(name=target.pod.partition("/")[2], uid=target.uid)
            view.put(reserved(replace(claim, allocation=claim.allocation or write.allocation), [pod]))


def waiting_claims(snapshot: Snapshot, pod: Pod) -> Iterator[VolumeClaim]:
    """The pod's claims that need a selected node. The engine places no pod with any other kind of unbound claim."""
    for name in pod.shape.volume_claims:
        claim = snapshot[VolumeClaim].get(f"{pod.namespace}/{name}")
        if claim and not claim.volume and not claim.selected_node:
            yield claim


def load(cluster: Cluster) -> list[Intent]:
    rows = cluster.intents.order_by("id").values_list("id", "body")
    return [replace(msgspec.json.decode(body, type=Intent), id=number) for number, body in rows]


def store(cluster: Cluster, intents: list[Intent]) -> None:
    """Adds or updates them, and deletes those with no target left. The caller holds the fence."""
    gone = [item.id for item in intents if item.id and not item.targets]
    kept = [item for item in intents if item.targets]
    for start in range(0, len(gone), mirror.BATCH):
        cluster.intents.filter(id__in=gone[start : start + mirror.BATCH]).delete()
    afresh = (Intent(**{field: getattr(item, field) for field in _STORED}) for item in kept)
    rows = [
        StoredIntent(id=item.id, cluster=cluster, body=msgspec.json.encode(body))
        for item, body in zip(kept, afresh, strict=True)
    ]
    StoredIntent.objects.bulk_create(
        rows, mirror.BATCH, update_conflicts=True, unique_fields=["id"], update_fields=["body"]
    )
    for item, row in zip(kept, rows, strict=True):
        item.id = row.id
