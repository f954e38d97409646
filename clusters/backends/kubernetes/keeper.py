"""Keeps the snapshots behind the cycles that someone may ask about."""

import gzip
import time

from clusters.models import Cluster, KeptSnapshot
from scheduler_core.recording import encode_recording
from scheduler_core.snapshot import Policy, Snapshot

KEPT = 20  # Of each cause, so that evictions never push out the evidence of a bug.
REST = 20  # After each, none is kept for so many times as long as that took, which matters on a large cluster.


class Keeper:
    def __init__(self) -> None:
        self._not_before: dict[str, float] = {}
        self._last_fault = ""

    def keep_dropped(self, cluster: Cluster, snapshot: Snapshot, now: int, policy: Policy, fault: str) -> None:
        if fault != self._last_fault and self._keep(cluster, snapshot, now, policy, KeptSnapshot.Cause.DROPPED):
            self._last_fault = fault

    def keep_evicting(self, cluster: Cluster, snapshot: Snapshot, now: int, policy: Policy) -> None:
        self._keep(cluster, snapshot, now, policy, KeptSnapshot.Cause.EVICTED)

    def _keep(self, cluster: Cluster, snapshot: Snapshot, now: int, policy: Policy, cause: str) -> bool:
        if (began := time.monotonic()) < self._not_before.get(cause, 0):
            return False
        body = gzip.compress(encode_recording(snapshot, now, policy), compresslevel=1)
        self._not_before[cause] = began + REST * (time.monotonic() - began)
        cluster.snapshots.create(at=now, cause=cause, body=body)
        older = list(cluster.snapshots.filter(cause=cause).values_list("id", flat=True)[KEPT:])
        cluster.snapshots.filter(id__in=older).delete()
        return True
