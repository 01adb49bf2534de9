from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("django_jobs", "0002_upgrade")]

    operations = [migrations.AddField("queuedjob", "delay", models.BigIntegerField(null=True))]
