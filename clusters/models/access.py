from django.conf import settings
from django.db import models
from django.utils import timezone

from clusters.models.cluster import Cluster


class Grant(models.Model):
    """Makes a user the operator of a queue. Every user is a viewer, and a superuser is an admin."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="grants")
    queue = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "cluster", "queue"], name="one_grant")]

    def __str__(self) -> str:
        return f"{self.user} operates {self.queue}"


class SignInLink(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    expires = models.DateTimeField()

    def __str__(self) -> str:
        return f"A link for {self.user}"


class AuditEntry(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="audit", null=True)
    at = models.DateTimeField(default=timezone.now)
    actor = models.TextField(blank=True, help_text="A name, to outlast its user. Empty for the command line.")
    action = models.TextField()
    kind = models.TextField()
    target = models.TextField()
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.kind} {self.target}"
