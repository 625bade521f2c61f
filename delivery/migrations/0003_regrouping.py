import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("delivery", "0002_triggers"),
        ("routes_app", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Regrouping",
            fields=[
                (
                    "route",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="routes_app.route",
                    ),
                ),
                ("due_at", models.DateTimeField()),
                ("after", models.UUIDField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
