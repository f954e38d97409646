from django.db import migrations, models

import clusters.models.results


class Migration(migrations.Migration):
    dependencies = [
        ("clusters", "0003_fairness_over_time"),
    ]

    operations = [
        migrations.AddField(
            model_name="cluster",
            name="pool_changes",
            field=models.JSONField(default=list, help_text="See clusters.pool_changes."),
        ),
        migrations.AddField(
            model_name="cluster",
            name="stored_node_pools",
            field=models.JSONField(default=list, help_text="Each one's name, pool, allocated and demand, in order."),
        ),
        migrations.AddField(
            model_name="jobrow",
            name="node_pools",
            field=clusters.models.results.QuickJSONField(
                default=list, help_text="Those that could take its waiting pods."
            ),
        ),
        migrations.AddField(
            model_name="noderow",
            name="node_pool",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="queuerow",
            name="node_pools",
            field=clusters.models.results.QuickJSONField(default=dict, help_text="A PoolFigures for each."),
        ),
    ]
