"""The backend of a real cluster."""

from clusters.backends.base import Driver, Workspace
from clusters.backends.kubernetes.agent import Agent
from clusters.backends.kubernetes.edit.editor import editing
from clusters.backends.kubernetes.sync.follower import Follower
from clusters.models import Cluster

__all__ = ["Follower", "driver", "editing"]


def driver(cluster: Cluster, workspace: Workspace) -> Driver:
    return Agent(cluster, workspace)
