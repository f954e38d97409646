from django.conf import settings
from django.db import models
from django.utils import timezone
from knox.models import AbstractAuthToken

from clusters.models.cluster import Cluster


class Grant(models.Model):
    """Makes a user, or else a group, the operator of a queue. Every user is a viewer, and a superuser is an admin."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="grants", null=True)
    group = models.TextField(blank=True, help_text="As the sign-in proxy names it.")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="grants")
    queue = models.TextField()

    class Meta:
        ordering = ["cluster__name", "queue"]
        constraints = [models.UniqueConstraint(fields=["user", "cluster", "queue"], name="one_grant")]

    def __str__(self) -> str:
        return f"{self.cluster}/{self.queue}"


class ProxyUser(models.Model):
    """Marks a user whom the sign-in proxy named."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="proxy")
    groups = models.JSONField(default=list, help_text="As of their last request through the proxy.")

    def __str__(self) -> str:
        return str(self.user)


class Token(AbstractAuthToken):  # type: ignore[misc]
    name = models.TextField(blank=True)
    last_used = models.DateTimeField(null=True, help_text="To the minute.")

    class Meta:
        ordering = ["-created"]

    def __str__(self) -> str:
        return self.name or f"{self.token_key[:8]}\N{HORIZONTAL ELLIPSIS}"


class SignInLink(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    expires = models.DateTimeField()

    def __str__(self) -> str:
        return f"A link for {self.user}"


class AnnouncedEdit(models.Model):
    """A field that Apportion is about to write to a real cluster, so that sync does not take it for someone else's."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="announced")
    at = models.DateTimeField(default=timezone.now)
    queue = models.TextField()
    field = models.TextField()
    value = models.JSONField()

    def __str__(self) -> str:
        return f"{self.queue}: {self.field}"


class AuditEntry(models.Model):
    class Source(models.TextChoices):
        USER = "user"
        COMMAND_LINE = "command_line"
        PROXY = "proxy"
        CLUSTER = "cluster"  # Seen there, as kubectl or Argo CD made it.

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="audit", null=True)
    at = models.DateTimeField(default=timezone.now)
    clock = models.BigIntegerField(null=True, help_text="The cluster's own time.")
    source = models.CharField(max_length=16, choices=Source, default=Source.USER)
    actor = models.TextField(blank=True, help_text="A user's name, to outlast them, or a cluster's field manager.")
    action = models.TextField()
    kind = models.TextField()
    target = models.TextField()
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.kind} {self.target}"
