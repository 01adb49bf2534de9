import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Chord",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("written_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("size", models.PositiveIntegerField(null=True)),
                ("finished", models.PositiveIntegerField(default=0)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Result",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("written_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("value", models.BinaryField(default=b"")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Revocation",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("written_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("terminate", models.BooleanField(default=False)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
            },
        ),
    ]
