"""One worker at a time runs a cluster's cycles. It keeps the lease while it lives, so its snapshot stays warm."""

import os
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db.models import F, Q
from django.utils import timezone

from clusters import mirror
from clusters.models import Cluster

TERM = timedelta(seconds=10)
_START = uuid.uuid4().hex[:8]  # Containers may share a host name and a pid.

leaving = threading.Event()  # This process is about to end, and its other threads must not take a lease back.


class LeaseLost(Exception):
    """Another worker took over during a cycle, whose results must not be stored."""


def new_holder() -> str:
    return f"{_process()}:{uuid.uuid4().hex[:8]}"


def acquire(name: str, holder: str) -> Cluster | None:
    """The cluster, if the lease is or becomes this holder's. Its `fence` must be the same when results are stored."""
    clusters, now = Cluster.objects.filter(name=name), timezone.now()
    if cluster := clusters.filter(lease_holder=holder).first():
        return cluster
    if leaving.is_set():
        return None
    # The time that the lease lay idle does not count on a sandbox's clock.
    clusters.filter(Q(lease_expires=None) | Q(lease_expires__lte=now)).update(
        lease_holder=holder, lease_expires=now + TERM, fence=F("fence") + 1, ticked_at=now
    )
    return clusters.filter(lease_holder=holder).first()


def renew(cluster: Cluster, fence: int) -> None:
    if not Cluster.objects.filter(pk=cluster.pk, fence=fence).update(lease_expires=timezone.now() + TERM):
        raise LeaseLost


@contextmanager
def fenced(cluster: Cluster, fence: int) -> Iterator[None]:
    """As `mirror.locked`, for as long as the lease has not changed hands."""
    with mirror.locked(cluster):
        if cluster.fence != fence:
            raise LeaseLost
        yield


def acquire_sync(cluster: Cluster, holder: str) -> bool:
    """The lease on writing a real cluster's mirror, which each write renews. Its new holder begins with a list."""
    now = timezone.now()
    is_held = cluster.sync_holder not in ("", holder) and cluster.sync_expires and cluster.sync_expires > now
    if is_held or leaving.is_set():
        return False
    unchanged = Cluster.objects.filter(pk=cluster.pk, sync_holder=cluster.sync_holder)
    return bool(unchanged.update(sync_holder=holder, sync_expires=now + TERM, mirror_ready=False))


def release_own() -> None:
    """For a process that is about to end, so that another need not wait out its term."""
    clusters, own = Cluster.objects, _process()
    clusters.filter(lease_holder__startswith=own).update(lease_holder="", lease_expires=None, fence=F("fence") + 1)
    clusters.filter(sync_holder__startswith=own).update(sync_holder="", mirror_ready=False)


def release_all() -> None:
    """Lets the next worker take over at once. The fence keeps this safe even if a holder still lives."""
    Cluster.objects.update(
        lease_holder="", lease_expires=None, fence=F("fence") + 1, sync_holder="", mirror_ready=False, sync_alerts=[]
    )


def _process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}:{_START}"
