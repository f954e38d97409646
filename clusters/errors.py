"""A service refuses with one of these, or with PermissionDenied or ValidationError (by field, where it can)."""

from django.http import Http404


class NotFound(Http404):
    pass


class Conflict(Exception):
    """The object has changed since its ETag was read."""


class TooManyQuestions(Exception):
    """A user has reached the limit on previews."""


class Unreachable(Exception):
    """A real cluster gave no usable answer."""


def require_current(name: str, current: str, etag: str | None) -> None:
    if etag is not None and etag != current:
        raise Conflict(f"{name} has changed since you read it. Read it again, then repeat your change.")
