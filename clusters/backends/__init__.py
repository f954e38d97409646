from clusters.backends import sandbox
from clusters.backends.base import Backend
from clusters.models import Cluster

_BY_MODE: dict[str, Backend] = {Cluster.Mode.SANDBOX: sandbox}


def backend_of(cluster: Cluster) -> Backend:
    return _BY_MODE[cluster.mode]
