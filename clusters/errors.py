"""A service refuses with one of these, or with PermissionDenied or ValidationError (by field, where it can)."""

from django.http import Http404


class NotFound(Http404):
    pass


class Conflict(Exception):
    """The object has changed since its ETag was read."""


class CostRose(Conflict):
    """An edit would now cost more than its user agreed to."""

    def __init__(self, cost: str) -> None:
        super().__init__(f"The cost has changed since you read it, so nothing was done. {cost}")
        self.cost = cost


class TooManyQuestions(Exception):
    """A user has reached the limit on previews."""


class Unreachable(Exception):
    """A real cluster, or the worker for previews, gave no usable answer."""


def require_current(name: str, current: str, etag: str | None) -> None:
    if etag is not None and etag != current:
        raise Conflict(f"{name} has changed since you read it. Read it again, then repeat your change.")
