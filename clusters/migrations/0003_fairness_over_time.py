from typing import Any

from django.apps.registry import Apps
from django.db import migrations, models

from clusters.models.results import QuickJSONField


def note_that_past_use_is_missing(apps: Apps, _schema_editor: object) -> None:
    apps.get_model("clusters", "Cluster").objects.update(has_past_use=False)


def added(model: str, **fields: "models.Field[Any, Any]") -> list[migrations.AddField]:
    return [migrations.AddField(model, name, field) for name, field in fields.items()]


class Migration(migrations.Migration):
    dependencies = [
        ("clusters", "0002_abandoned_cycles"),
    ]

    operations = [
        *added(
            "cluster",
            turns=models.JSONField(default=list, help_text="The leaves with jobs waiting, in the last plan's order."),
            has_past_use=models.BooleanField(default=True, help_text="False where it must be seeded from the meters."),
        ),
        *added(
            "jobrow",
            deferred_until=models.BigIntegerField(
                null=True, help_text="When it evicts its victims, or with none, starts."
            ),
            victims=QuickJSONField(default=list, help_text="The jobs that its deferred reclaim will evict."),
            at_risk_at=models.BigIntegerField(null=True, help_text="When the first deferred reclaim will evict it."),
            at_risk_for=models.TextField(blank=True, default=""),
            run_began=models.BigIntegerField(null=True, help_text="When the oldest of its running pods was bound."),
            checkpoint_every=models.BigIntegerField(null=True, help_text="That pod's."),
            respite=models.BigIntegerField(default=0),
        ),
        migrations.RunPython(note_that_past_use_is_missing, migrations.RunPython.noop),
    ]
