import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import clusters.models.cluster
import clusters.models.results


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Cluster",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=63, unique=True)),
                (
                    "mode",
                    models.CharField(
                        choices=[("sandbox", "Sandbox"), ("observe", "Observe"), ("schedule", "Schedule")],
                        default="sandbox",
                        max_length=16,
                    ),
                ),
                ("stored_policy", models.JSONField(default=dict)),
                ("revision", models.BigIntegerField(default=0)),
                ("planned_revision", models.BigIntegerField(default=-1, help_text="What the stored results rest on.")),
                ("pruned_revision", models.BigIntegerField(default=0, help_text="Tombstones up to here are gone.")),
                ("lease_holder", models.CharField(blank=True, max_length=255)),
                ("lease_expires", models.DateTimeField(null=True)),
                ("fence", models.BigIntegerField(default=0, help_text="Rises whenever the lease changes hands.")),
                ("clock", models.FloatField(help_text="The cluster's time at `ticked_at`.")),
                ("ticked_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "paused",
                    models.BooleanField(default=False, help_text="A sandbox's clock, or a real cluster's scheduling."),
                ),
                ("speed", models.PositiveIntegerField(default=1)),
                ("wake_at", models.BigIntegerField(help_text="When time alone next changes something.", null=True)),
                ("demo", models.BooleanField(default=False, help_text="Jobs arrive by themselves.")),
                ("as_of", models.DateTimeField(help_text="When the last cycle was stored.", null=True)),
                ("pool", models.JSONField(default=dict)),
                ("allocated", models.JSONField(default=dict)),
                ("warnings", models.JSONField(default=list)),
                ("last_metered_eviction", models.BigIntegerField(default=0)),
                ("counters", models.JSONField(default=dict)),
                (
                    "kubeconfig",
                    models.TextField(blank=True, help_text="An absolute path. Empty for the pod's service account."),
                ),
                ("context", models.TextField(blank=True)),
                ("autoscaled", models.BooleanField(default=False)),
                (
                    "identity",
                    models.TextField(
                        default=clusters.models.cluster.new_identity,
                        help_text="Under which it holds the Kubernetes Lease.",
                    ),
                ),
                ("cycle_alerts", models.JSONField(default=list)),
                (
                    "foreseen",
                    models.JSONField(default=list, help_text="The first of the evictions that are held back."),
                ),
                ("foreseen_count", models.IntegerField(default=0)),
                ("sync_holder", models.CharField(blank=True, max_length=255)),
                ("sync_expires", models.DateTimeField(null=True)),
                (
                    "mirror_ready",
                    models.BooleanField(default=False, help_text="Every kind is listed, and its watch is open."),
                ),
                ("synced_at", models.DateTimeField(help_text="When the mirror was last known to be ready.", null=True)),
                ("sync_alerts", models.JSONField(default=list)),
                ("sync_warnings", models.JSONField(default=list)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("clock", models.BigIntegerField(help_text="The cluster's own time.", null=True)),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("user", "User"),
                            ("command_line", "Command Line"),
                            ("proxy", "Proxy"),
                            ("cluster", "Cluster"),
                        ],
                        default="user",
                        max_length=16,
                    ),
                ),
                (
                    "actor",
                    models.TextField(
                        blank=True, help_text="A user's name, to outlast them, or a cluster's field manager."
                    ),
                ),
                ("action", models.TextField()),
                ("kind", models.TextField()),
                ("target", models.TextField()),
                ("before", models.JSONField(null=True)),
                ("after", models.JSONField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="audit",
                        to="clusters.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="AnnouncedEdit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("queue", models.TextField()),
                ("field", models.TextField()),
                ("value", models.JSONField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="announced", to="clusters.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="EvictionRecord",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.BigIntegerField()),
                ("pod", models.TextField()),
                ("node", models.TextField()),
                ("job", models.TextField()),
                ("queue", models.TextField()),
                ("reason", models.TextField()),
                ("for_job", models.TextField(blank=True)),
                ("run_time_lost", models.BigIntegerField()),
                ("requests", models.JSONField(default=dict)),
                ("cpu_hours_lost", models.FloatField(default=0.0)),
                ("gpu_hours_lost", models.FloatField(default=0.0)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="evictions", to="clusters.cluster"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="KeptSnapshot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("chain", models.UUIDField(db_index=True)),
                ("at", models.BigIntegerField()),
                (
                    "cause",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("planned", "Planned"),
                            ("evicted", "Evicted pods"),
                            ("dropped", "Its plan was dropped"),
                        ],
                        help_text="Empty for a cycle that an edit overtook.",
                    ),
                ),
                ("bound", models.IntegerField(default=0, help_text="The pods that its plan binds.")),
                ("evicted", models.IntegerField(default=0, help_text="The pods that its plan evicts.")),
                ("size", models.IntegerField()),
                ("body", models.BinaryField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="snapshots", to="clusters.cluster"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Meter",
            fields=[
                (
                    "id",
                    models.BigIntegerField(
                        help_text="A hash of the cluster, path, namespace and leaf.", primary_key=True, serialize=False
                    ),
                ),
                ("queue", models.TextField()),
                ("path", models.JSONField(help_text="The names from the root down to the queue.")),
                ("namespace", models.TextField(help_text="Null for the queue's share.", null=True)),
                ("leaf", models.BooleanField()),
                ("began", models.BigIntegerField()),
                ("stopped", models.BigIntegerField(help_text="Null while it runs.", null=True)),
                ("dial", models.BinaryField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="meters",
                        to="clusters.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MirroredObject",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=32)),
                ("key", models.TextField()),
                ("namespace", models.TextField(blank=True)),
                ("revision", models.BigIntegerField()),
                (
                    "body",
                    models.BinaryField(
                        help_text="One of the engine's objects, as JSON. Null in a tombstone.", null=True
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="mirror",
                        to="clusters.cluster",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="NodeRow",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[("Ready", "Ready"), ("Cordoned", "Cordoned"), ("NotReady", "Not Ready")], max_length=16
                    ),
                ),
                ("labels", clusters.models.results.QuickJSONField(default=dict)),
                ("taints", clusters.models.results.QuickJSONField(default=list, help_text="Each as key=value:effect.")),
                ("allocatable", clusters.models.results.QuickJSONField(default=dict)),
                (
                    "allocated",
                    clusters.models.results.QuickJSONField(
                        default=dict, help_text="To all pods, whoever scheduled them."
                    ),
                ),
                (
                    "held_by",
                    clusters.models.results.QuickJSONField(
                        default=dict, help_text="Amounts by queue; other schedulers' pods under the empty name."
                    ),
                ),
                ("pod_count", models.IntegerField(default=0)),
                ("max_pods", models.BigIntegerField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="nodes",
                        to="clusters.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="PodRow",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField(help_text="namespace/name")),
                ("namespace", models.TextField()),
                ("job", models.TextField(blank=True, help_text="Empty for another scheduler's pod.")),
                ("queue", models.TextField(blank=True)),
                ("role", models.TextField(blank=True, help_text="Its task, or Spark's driver or executor.")),
                ("phase", models.TextField(help_text="Kubernetes' phase, or Terminating.")),
                ("ready", models.BooleanField(default=False)),
                ("node", models.TextField(blank=True)),
                ("nominated_node", models.TextField(blank=True)),
                ("requests", clusters.models.results.QuickJSONField(default=dict)),
                ("started", models.BigIntegerField(null=True)),
                ("finished", models.BigIntegerField(null=True)),
                ("exit_code", models.BigIntegerField(null=True)),
                ("restarts", models.BigIntegerField(default=0)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="pods",
                        to="clusters.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["key"],
            },
        ),
        migrations.CreateModel(
            name="ProxyUser",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("groups", models.JSONField(default=list, help_text="As of their last request through the proxy.")),
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="proxy", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Question",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("kind", models.CharField(max_length=16)),
                (
                    "subject",
                    models.TextField(blank=True, help_text="Shared by the questions that follow on from one another."),
                ),
                ("body", models.BinaryField()),
                ("asked", models.DateTimeField(default=django.utils.timezone.now)),
                ("deadline", models.DateTimeField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("done", "Done"),
                            ("refused", "Refused"),
                            ("failed", "Failed"),
                            ("superseded", "Superseded"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("answer", models.BinaryField(null=True)),
                ("cause", models.TextField(blank=True, help_text="Why it was refused, or failed.")),
                ("answered", models.DateTimeField(null=True)),
                ("revision", models.BigIntegerField(help_text="What the answer rests on.", null=True)),
                (
                    "asker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="questions",
                        to="clusters.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["-asked"],
            },
        ),
        migrations.CreateModel(
            name="QueueRow",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("stored_spec", clusters.models.results.QuickJSONField()),
                ("parent", models.TextField(blank=True, help_text="Empty for the root.")),
                ("leaf", models.BooleanField(default=True)),
                ("weight", models.BigIntegerField(default=1)),
                ("priority", models.BigIntegerField(default=0)),
                (
                    "state",
                    models.TextField(
                        help_text="Its own; Closed under a queue that is not Open; Invalid outside the tree."
                    ),
                ),
                ("cause", models.TextField(blank=True, help_text="Why it is invalid.")),
                ("paused", models.BooleanField(default=False)),
                ("demand", clusters.models.results.QuickJSONField(default=dict)),
                ("entitlement", clusters.models.results.QuickJSONField(default=dict)),
                ("deserved", clusters.models.results.QuickJSONField(default=dict)),
                ("guaranteed", clusters.models.results.QuickJSONField(default=dict)),
                ("allocated", clusters.models.results.QuickJSONField(default=dict)),
                ("reserved", clusters.models.results.QuickJSONField(default=dict)),
                ("available", clusters.models.results.QuickJSONField(default=dict)),
                ("share", models.FloatField(default=0.0, null=True)),
                ("decided_by", clusters.models.results.QuickJSONField(default=dict)),
                ("running_jobs", models.IntegerField(default=0)),
                ("waiting_jobs", models.IntegerField(default=0)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="queues",
                        to="clusters.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Reading",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("until", models.BigIntegerField()),
                ("expires", models.BigIntegerField(db_index=True)),
                ("dial", models.BinaryField()),
                (
                    "meter",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="readings",
                        to="clusters.meter",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SignInLink",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("expires", models.DateTimeField()),
                ("user", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name="StoredIntent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("body", models.BinaryField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="intents", to="clusters.cluster"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("digest", models.CharField(max_length=128, primary_key=True, serialize=False)),
                ("token_key", models.CharField(db_index=True, max_length=25)),
                ("created", models.DateTimeField(auto_now_add=True)),
                ("expiry", models.DateTimeField(blank=True, null=True)),
                ("name", models.TextField(blank=True)),
                ("last_used", models.DateTimeField(help_text="To the minute.", null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="auth_token_set",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["-created"],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.BigIntegerField()),
                ("job", models.TextField()),
                ("queue", models.TextField(blank=True)),
                ("pod", models.TextField(blank=True)),
                ("type", models.TextField()),
                ("message", models.TextField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="events", to="clusters.cluster"
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
                "indexes": [models.Index(fields=["cluster", "job"], name="events_by_job")],
            },
        ),
        migrations.CreateModel(
            name="Grant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("group", models.TextField(blank=True, help_text="As the sign-in proxy names it.")),
                ("queue", models.TextField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="grants", to="clusters.cluster"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="grants",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["cluster__name", "queue"],
                "constraints": [models.UniqueConstraint(fields=("user", "cluster", "queue"), name="one_grant")],
            },
        ),
        migrations.CreateModel(
            name="JobRow",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField(help_text="namespace/name")),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("uid", models.TextField(blank=True)),
                ("kind", models.TextField(help_text="Job, Spark, PodGroup or Pod.")),
                ("queue", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("running", "Running"),
                            ("suspended", "Suspended"),
                            ("finished", "Finished"),
                        ],
                        max_length=16,
                    ),
                ),
                ("phase", models.TextField()),
                ("priority", models.BigIntegerField(default=0)),
                ("min_member", models.BigIntegerField(default=1)),
                (
                    "commands",
                    clusters.models.results.QuickJSONField(
                        default=dict, help_text="Those it takes now, delete included, with what each costs."
                    ),
                ),
                ("position", models.IntegerField(help_text="From 1, among its queue's waiting jobs.", null=True)),
                ("reason", models.TextField(blank=True)),
                ("message", models.TextField(blank=True)),
                (
                    "scheduler_message",
                    models.TextField(blank=True, help_text="What the scheduler of an observed cluster says."),
                ),
                ("blocked", models.BooleanField(default=False)),
                ("pods", clusters.models.results.QuickJSONField(default=dict, help_text="Counts by phase.")),
                (
                    "requests",
                    clusters.models.results.QuickJSONField(
                        default=dict, help_text="What its live pods ask for, and at least its minResources."
                    ),
                ),
                ("allocated", clusters.models.results.QuickJSONField(default=dict)),
                ("submitted", models.BigIntegerField(null=True)),
                ("started", models.BigIntegerField(help_text="Its first start.", null=True)),
                ("finished", models.BigIntegerField(null=True)),
                ("run_time", models.BigIntegerField(help_text="As expected.", null=True)),
                ("retries", models.BigIntegerField(default=0)),
                ("max_retry", models.BigIntegerField(help_text="Only a Volcano Job has one.", null=True)),
                ("requeues", models.BigIntegerField(default=0)),
                ("retry_at", models.BigIntegerField(null=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="jobs",
                        to="clusters.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["key"],
                "indexes": [models.Index(fields=["cluster", "queue", "state", "reason"], name="jobs_by_queue")],
                "constraints": [models.UniqueConstraint(fields=("cluster", "key"), name="one_job_row")],
            },
        ),
        migrations.AddIndex(
            model_name="meter",
            index=models.Index(fields=["cluster", "queue"], name="meters_by_queue"),
        ),
        migrations.AddIndex(
            model_name="mirroredobject",
            index=models.Index(fields=["cluster", "revision"], name="mirror_changes"),
        ),
        migrations.AddIndex(
            model_name="mirroredobject",
            index=models.Index(fields=["cluster", "namespace"], name="mirror_by_namespace"),
        ),
        migrations.AddConstraint(
            model_name="mirroredobject",
            constraint=models.UniqueConstraint(fields=("cluster", "kind", "key"), name="one_mirrored_object"),
        ),
        migrations.AddConstraint(
            model_name="noderow",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_node_row"),
        ),
        migrations.AddIndex(
            model_name="podrow",
            index=models.Index(fields=["cluster", "job"], name="pods_by_job"),
        ),
        migrations.AddIndex(
            model_name="podrow",
            index=models.Index(fields=["cluster", "node"], name="pods_by_node"),
        ),
        migrations.AddConstraint(
            model_name="podrow",
            constraint=models.UniqueConstraint(fields=("cluster", "key"), name="one_pod_row"),
        ),
        migrations.AddIndex(
            model_name="question",
            index=models.Index(fields=["cluster", "kind", "subject"], name="questions_by_subject"),
        ),
        migrations.AddConstraint(
            model_name="queuerow",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_queue_row"),
        ),
        migrations.AddConstraint(
            model_name="reading",
            constraint=models.UniqueConstraint(fields=("meter", "until"), name="one_reading"),
        ),
    ]
