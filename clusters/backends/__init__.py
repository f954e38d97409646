"""The two kinds of cluster, behind one interface: see `base.Backend`."""

from clusters.backends import kubernetes, sandbox
from clusters.backends.base import Backend
from clusters.backends.kubernetes import check_credentials, queue_manifest
from clusters.models import Cluster

__all__ = ["backend_of", "check_credentials", "queue_manifest"]


def backend_of(cluster: Cluster) -> Backend:
    return kubernetes if cluster.real else sandbox
