from clusters.backends import kubernetes, sandbox
from clusters.backends.base import Backend
from clusters.models import Cluster


def backend_of(cluster: Cluster) -> Backend:
    return kubernetes if cluster.real else sandbox
