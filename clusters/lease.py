"""One worker at a time runs a cluster's cycles. It keeps the lease while it lives, so its snapshot stays warm."""

from datetime import timedelta

from django.db.models import F, Q
from django.utils import timezone

from clusters.models import Cluster

TERM = timedelta(seconds=10)


class LeaseLost(Exception):
    """Another worker took over during a cycle, whose results must not be stored."""


def acquire(name: str, holder: str) -> Cluster | None:
    """The cluster, if the lease is or becomes this holder's. Its `fence` must be the same when results are stored."""
    clusters, now = Cluster.objects.filter(name=name), timezone.now()
    if cluster := clusters.filter(lease_holder=holder).first():
        return cluster
    # The time that the lease lay idle does not count on a sandbox's clock.
    clusters.filter(Q(lease_expires=None) | Q(lease_expires__lte=now)).update(
        lease_holder=holder, lease_expires=now + TERM, fence=F("fence") + 1, ticked_at=now
    )
    return clusters.filter(lease_holder=holder).first()


def release_all() -> None:
    """Lets the next worker take over at once. The fence keeps this safe even if a holder still lives."""
    Cluster.objects.update(lease_holder="", lease_expires=None, fence=F("fence") + 1)
