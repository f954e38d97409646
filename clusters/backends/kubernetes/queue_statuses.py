"""The scheduler's duties to Queues: that `root` and `default` exist, and each one's `status.allocated`."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from clusters.backends.kubernetes.client import MERGE, Call
from clusters.backends.kubernetes.outbox import Outbox
from clusters.backends.kubernetes.resources import QUEUES
from scheduler_core.amounts import MILLI
from scheduler_core.jobs import Workload
from scheduler_core.manifests import format_quantity
from scheduler_core.objects import DEFAULT_QUEUE, ROOT, Queue
from scheduler_core.plan import QueueFigures

READ_AGAIN_AFTER = 300
RETRY_AFTER = 10
_BUILT_IN = {ROOT: {"weight": 1, "reclaimable": False}, DEFAULT_QUEUE: {"weight": 1, "reclaimable": True}}

Requests = tuple[tuple[str, int], ...]


class QueueReporter:
    """It keeps the statuses itself. In the mirror, each one that it wrote would cause another cycle."""

    def __init__(self, outbox: Outbox) -> None:
        self.wake_at: float | None = None
        self._outbox = outbox
        self._allocated: dict[str, Mapping[str, object]] = {}  # By uid.
        self._read_at = 0.0
        self._holdings: dict[str, tuple[Workload, list[tuple[Requests, int]]]] = {}  # Good until the job is replaced.

    def report(self, queues: Mapping[str, Queue], tree: Sequence[QueueFigures], jobs: Mapping[str, Workload]) -> None:
        now = time.time()
        if self.wake_at and now < self.wake_at:
            return
        self.wake_at = None
        if now - self._read_at >= READ_AGAIN_AFTER and not self._read(now):
            return
        held, changed = self._held(tree, jobs), []
        for name, queue in queues.items():
            wanted = {resource: format_quantity(resource, amount) for resource, amount in held[name].items()}
            if wanted != (current := self._allocated.get(queue.uid, {})):
                patch = {"status": {"allocated": dict.fromkeys(current) | wanted}}
                changed.append((queue.uid, wanted, Call("PATCH", QUEUES.path(name, "status"), patch, MERGE)))
        replies = self._outbox.send("write a Queue's status", [call for *_, call in changed])
        for (uid, wanted, _), reply in zip(changed, replies, strict=True):
            if reply.ok:
                self._allocated[uid] = wanted
            else:
                self.wake_at, self._read_at = now + RETRY_AFTER, 0

    def _read(self, now: float) -> bool:
        (reply,) = self._outbox.send("read the Queues", [Call("GET", QUEUES.collection())])
        if not reply.ok:
            self.wake_at = now + RETRY_AFTER
            return False
        live = {item["metadata"]["name"]: item for item in reply.json["items"]}
        self._allocated = {
            item["metadata"]["uid"]: (item.get("status") or {}).get("allocated") or {} for item in live.values()
        }
        self._read_at = now
        for name, spec in _BUILT_IN.items():
            if name not in live:
                call = Call("POST", QUEUES.collection(), QUEUES.manifest({"name": name}, spec=spec))
                self._outbox.send("create a Queue", [call])
        return True

    def _held(self, tree: Sequence[QueueFigures], jobs: Mapping[str, Workload]) -> defaultdict[str, Counter[str]]:
        """As Volcano counts it: bound pods that are neither finished nor terminating, up to every ancestor."""
        known, self._holdings = self._holdings, {}
        alike = Counter[tuple[str, Requests]]()
        for key, job in jobs.items():
            self._holdings[key] = known[key] if key in known and known[key][0] is job else (job, _holding(job))
            for requests, count in self._holdings[key][1]:
                alike[job.queue, requests] += count
        held = defaultdict[str, Counter[str]](Counter)
        for (name, requests), count in alike.items():
            held[name].update({resource: amount * count for resource, amount in requests}, pods=count * MILLI)
        for queue in reversed(tree):
            if queue.parent:
                held[queue.parent].update(held[queue.name])
        return held


def _holding(job: Workload) -> list[tuple[Requests, int]]:
    return list(Counter(pod.shape.requests for pod in job.pods if pod.node and pod.live).items())
