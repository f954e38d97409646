"""A real cluster. Sync runs a `Follower`, a worker runs an `Agent`, and services edit through `editing`."""

from clusters.backends.kubernetes.agent import Agent
from clusters.backends.kubernetes.editor import editing
from clusters.backends.kubernetes.follower import Follower

__all__ = ["Agent", "Follower", "editing"]
