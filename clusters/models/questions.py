import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone

from clusters.models.cluster import Cluster


class Question(models.Model):
    """Something that the engine works out on a copy of the cluster, off the cycle's path: see `clusters.questions`."""

    class Status(models.TextChoices):
        PENDING = "pending"
        DONE = "done"
        REFUSED = "refused"  # The cluster would not accept what was asked about.
        FAILED = "failed"
        SUPERSEDED = "superseded"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="questions", db_index=False)
    asker = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=16)
    subject = models.TextField(blank=True, help_text="Shared by the questions that follow on from one another.")
    body = models.BinaryField()
    asked = models.DateTimeField(default=timezone.now)
    deadline = models.DateTimeField()

    status = models.CharField(max_length=16, choices=Status, default=Status.PENDING)
    answer = models.BinaryField(null=True)
    cause = models.TextField(blank=True, help_text="Why it was refused, or failed.")
    answered = models.DateTimeField(null=True)
    revision = models.BigIntegerField(null=True, help_text="What the answer rests on.")

    class Meta:
        ordering = ["-asked"]
        indexes = [models.Index(fields=["cluster", "kind", "subject"], name="questions_by_subject")]

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"
