from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("clusters", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="keptsnapshot",
            name="cause",
            field=models.TextField(
                blank=True,
                choices=[
                    ("planned", "Planned"),
                    ("evicted", "Evicted pods"),
                    ("dropped", "Its plan was dropped"),
                    ("abandoned", "It did not end, and was abandoned"),
                ],
                help_text="Empty for a cycle that an edit overtook.",
            ),
        ),
    ]
