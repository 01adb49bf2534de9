from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("board", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="PaidListing",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("title", models.CharField(max_length=120)),
                ("company", models.CharField(max_length=120)),
                ("description", models.TextField(max_length=2000)),
                ("workflow_id", models.CharField(editable=False, max_length=32)),
            ],
        ),
        migrations.CreateModel(
            name="Payment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("idempotency_key", models.CharField(max_length=32, unique=True)),
                ("cents", models.PositiveIntegerField()),
                ("refunded", models.BooleanField(default=False)),
            ],
        ),
    ]
