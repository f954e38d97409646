"""Who may change what. Every signed-in user may read."""

from functools import cached_property

from django.contrib.auth.models import AnonymousUser, User
from django.core.exceptions import PermissionDenied

from clusters import queries
from clusters.models import Cluster

Actor = User | AnonymousUser


class Access:
    """One user's rights in one cluster. It makes at most two queries, however often it is asked."""

    def __init__(self, user: Actor, cluster: Cluster) -> None:
        self.user, self.cluster = user, cluster

    @property
    def is_admin(self) -> bool:
        return self.user.is_active and self.user.is_superuser

    @property
    def can_write(self) -> bool:
        return self.is_admin or bool(self.granted)

    @cached_property
    def granted(self) -> set[str]:
        if not self.user.is_active:
            return set()
        return set(self.cluster.grants.filter(user=self.user.pk).values_list("queue", flat=True))

    def operates(self, queue: str) -> bool:
        """Whether the user manages the jobs in this queue, and the queues below it."""
        return self.is_admin or not self.granted.isdisjoint(queries.lineage(self._parents, queue))

    def can_edit(self, queue: str) -> bool:
        """A queue's own settings belong to the operators above it, so that nobody raises their own share."""
        return self.is_admin or not self.granted.isdisjoint(queries.lineage(self._parents, queue)[1:])

    def require_admin(self, to: str) -> None:
        if not self.is_admin:
            raise PermissionDenied(f"Only an admin may {to}.")

    def require_writer(self) -> None:
        if not self.can_write:
            raise PermissionDenied("A viewer may not make changes.")

    def require_operator(self, queue: str) -> None:
        if not self.operates(queue):
            raise PermissionDenied(f"Only an admin, or an operator of {queue} or of a queue above it, may do this.")

    def require_editor(self, queue: str) -> None:
        if not self.can_edit(queue):
            raise PermissionDenied(f"Only an admin, or an operator of a queue above {queue}, may change it.")

    @cached_property
    def _parents(self) -> dict[str, str]:
        return queries.queue_parents(self.cluster) if self.granted else {}
