"""What is stored. A time that is an integer is in seconds since 1970 by the cluster's clock: see `Cluster.now`."""

from clusters.models.access import AuditEntry, Grant, SignInLink
from clusters.models.activity import Event, EvictionRecord, QueueSample
from clusters.models.cluster import Cluster, MirroredObject
from clusters.models.results import JobRow, NodeRow, PodRow, QueueRow

__all__ = [
    "AuditEntry",
    "Cluster",
    "Event",
    "EvictionRecord",
    "Grant",
    "JobRow",
    "MirroredObject",
    "NodeRow",
    "PodRow",
    "QueueRow",
    "QueueSample",
    "SignInLink",
]
