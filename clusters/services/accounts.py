"""Users, tokens and sign-in links. Only the command line makes them, and whoever can run it owns the data anyway."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import timedelta

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone
from knox.models import AuthToken

from clusters.models import Grant, QueueRow, SignInLink
from clusters.services.audit import audit

FIRST_ADMIN = "admin"
LINK_LIFETIME = timedelta(hours=24)


@transaction.atomic
def ensure_first_admin() -> None:
    if not User.objects.filter(username=FIRST_ADMIN).exists():
        set_role(FIRST_ADMIN, admin=True)


@transaction.atomic
def set_role(name: str, *, admin: bool = False, operates: Sequence[QueueRow] = ()) -> User:
    """Replaces a user's role. A user who is new has no password."""
    user = User.objects.filter(username=name).first()
    before = _role(user) if user else None
    if user is None:
        user = User(username=name)
        user.set_unusable_password()
    user.is_superuser = admin
    user.full_clean()
    user.save()
    Grant.objects.filter(user=user).delete()
    Grant.objects.bulk_create(Grant(user=user, cluster=queue.cluster, queue=queue.name) for queue in set(operates))
    audit(None, None, "edit" if before else "create", "User", name, before, _role(user))
    return user


@transaction.atomic
def create_token(name: str, lifetime: timedelta | None = None, *, revoke_others: bool = False) -> str:
    user = _active_user(name)
    if revoke_others:
        AuthToken.objects.filter(user=user).delete()
    token: str = AuthToken.objects.create(user, expiry=lifetime)[1]
    audit(None, None, "replace" if revoke_others else "create", "Token", name)
    return token


@transaction.atomic
def create_sign_in_link(name: str) -> str:
    """Gives the link's secret, which is stored only as a digest."""
    secret = secrets.token_urlsafe(32)
    SignInLink.objects.create(user=_active_user(name), digest=_digest(secret), expires=timezone.now() + LINK_LIFETIME)
    audit(None, None, "create", "SignInLink", name)
    return secret


def redeem_sign_in_link(secret: str) -> User | None:
    """Spends a link. Its user is ready for `django.contrib.auth.login`; None if it is unknown, spent or expired."""
    links = SignInLink.objects.filter(digest=_digest(secret), expires__gt=timezone.now(), user__is_active=True)
    link = links.select_related("user").first()
    # Of two requests that race, only one deletes a row.
    if link is None or not link.delete()[0]:
        return None
    link.user.backend = "django.contrib.auth.backends.ModelBackend"
    return link.user


def _active_user(name: str) -> User:
    if user := User.objects.filter(username=name, is_active=True).first():
        return user
    raise ValidationError(f"There is no user {name!r}.")


def _role(user: User) -> dict[str, object]:
    grants = Grant.objects.filter(user=user).values_list("cluster__name", "queue")
    return {"admin": user.is_superuser, "operates": sorted(map("/".join, grants))}


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
