from clusters.access import Actor
from clusters.models import Cluster

MAX_SPEED = 600


def create_sandbox(name: str) -> Cluster:
    raise NotImplementedError


def set_clock(cluster: Cluster, *, actor: Actor, paused: bool | None = None, speed: int | None = None) -> None:
    """Admins only. `speed` is from 1 to MAX_SPEED."""
    raise NotImplementedError


def set_evictions(cluster: Cluster, on: bool, *, actor: Actor | None) -> None:
    """Admins only."""
    raise NotImplementedError
