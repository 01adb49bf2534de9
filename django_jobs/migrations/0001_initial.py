import django.utils.timezone
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import ProjectState

POSTGRESQL = [
    # If the planner last saw the table empty, it takes a scan of the whole index to be free. Every row meets this
    # condition, but only a query that names a connection can prove it, so no other query can use the index.
    "DROP INDEX django_jobs_claim",
    'CREATE INDEX "django_jobs_claim" ON "django_jobs_queuedjob" ("connection", "queue", "state", "until", "rank", '
    '"id") WHERE connection IS NOT NULL',
    # Each job leaves two dead rows, so vacuum goes by their number, not by the size of the table. It does not
    # truncate the file, because that takes a lock that blocks every dispatch.
    "ALTER TABLE django_jobs_queuedjob SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, "
    "autovacuum_vacuum_cost_delay = 1, autovacuum_vacuum_cost_limit = 2000, vacuum_index_cleanup = on, "
    "vacuum_truncate = off)",
]


class TuneTables(migrations.operations.base.Operation):
    """Set what a model cannot express. Unlike RunPython, this shows in the output of sqlmigrate."""

    def describe(self) -> str:
        return "Tune the tables for the database's vendor"

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        pass

    def database_forwards(
        self, app_label: str, schema_editor: BaseDatabaseSchemaEditor, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        connection = schema_editor.connection
        for model in to_state.apps.get_app_config(app_label).get_models():
            table = model._meta.db_table
            if not self.allow_migrate_model(connection.alias, model):
                continue
            if connection.vendor == "postgresql" and table == "django_jobs_queuedjob":
                schema_editor.deferred_sql += POSTGRESQL  # The index that it replaces is deferred too.
            elif connection.vendor == "mysql":
                # The server's defaults may lack transactions or emoji, and treat "Mail" and "mail " as "mail".
                exact = "utf8mb4_nopad_bin" if connection.display_name == "MariaDB" else "utf8mb4_0900_bin"
                schema_editor.execute(
                    f"ALTER TABLE `{table}` ENGINE = InnoDB, CONVERT TO CHARACTER SET utf8mb4 COLLATE {exact}"
                )
                if table == "django_jobs_failedjob":  # People search these columns, so they ignore case.
                    for column in ("name varchar(255)", "exception longtext"):
                        schema_editor.execute(
                            f"ALTER TABLE `{table}` MODIFY {column} COLLATE utf8mb4_general_ci NOT NULL"
                        )

    def database_backwards(self, *args: object, **kwargs: object) -> None:
        pass


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Attachment",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("connection", models.CharField(max_length=80)),
                ("queue", models.CharField(max_length=80)),
                ("body", models.TextField(default="")),
                ("starts", models.IntegerField(default=0)),
                ("written_at", models.BigIntegerField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Batch",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False, verbose_name="id")),
                ("name", models.CharField(blank=True, max_length=255, verbose_name="name")),
                ("sequential", models.BooleanField(default=False, verbose_name="chain")),
                ("allow_failures", models.BooleanField(default=False, verbose_name="allow failures")),
                ("cancel_on_failure", models.BooleanField(default=False, verbose_name="cancel on failure")),
                ("root_id", models.CharField(db_index=True, max_length=32)),
                ("path", models.TextField()),
                ("options", models.TextField(blank=True)),
                ("total", models.BigIntegerField(default=0, verbose_name="total")),
                ("succeeded", models.BigIntegerField(default=0, verbose_name="succeeded")),
                ("failed", models.BigIntegerField(default=0, verbose_name="failed")),
                ("skipped", models.BigIntegerField(default=0, verbose_name="skipped")),
                ("error", models.TextField(blank=True, verbose_name="first error")),
                (
                    "created_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, verbose_name="created at"),
                ),
                ("started", models.BooleanField(default=True)),
                ("cancelled_at", models.DateTimeField(blank=True, null=True, verbose_name="cancelled at")),
                ("finished_at", models.DateTimeField(blank=True, null=True, verbose_name="finished at")),
                ("prune_at", models.BigIntegerField(db_index=True, null=True)),
            ],
            options={
                "verbose_name": "batch",
                "verbose_name_plural": "batches",
                "permissions": [("cancel_batch", "Can cancel batch")],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="JobNote",
            fields=[
                ("key", models.CharField(max_length=200, primary_key=True, serialize=False)),
                ("value", models.TextField()),
                ("prune_at", models.BigIntegerField(db_index=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="MetricReport",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.BigIntegerField()),
                ("connection", models.CharField(max_length=80)),
                ("counts", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ScheduleState",
            fields=[
                ("key", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255)),
                ("timing", models.CharField(max_length=32)),
                ("former_timings", models.TextField(blank=True, default="")),
                ("seen_at", models.BigIntegerField(default=0)),
                ("done_until", models.BigIntegerField()),
                ("next_at", models.BigIntegerField(null=True)),
                ("run_id", models.CharField(blank=True, default="", max_length=64)),
                ("run_at", models.BigIntegerField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("host", models.CharField(max_length=255, verbose_name="host")),
                ("pid", models.IntegerField(verbose_name="process id")),
                ("connection", models.CharField(max_length=80, verbose_name="connection")),
                ("queues", models.JSONField(default=list, verbose_name="queues")),
                ("started_at", models.BigIntegerField()),
                ("alive_until", models.BigIntegerField()),
                ("details", models.JSONField(default=dict)),
            ],
            options={
                "verbose_name": "worker",
                "verbose_name_plural": "workers",
                "permissions": [("restart_worker", "Can restart worker")],
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="FailedJob",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job_id", models.CharField(max_length=64, unique=True, verbose_name="job id")),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("connection", models.CharField(max_length=80, verbose_name="connection")),
                ("queue", models.CharField(max_length=80, verbose_name="queue")),
                (
                    "batch_id",
                    models.CharField(blank=True, db_index=True, default="", max_length=32, verbose_name="batch"),
                ),
                (
                    "failed_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now, verbose_name="failed at"),
                ),
                ("exception_type", models.CharField(max_length=255, verbose_name="exception type")),
                ("exception", models.TextField(verbose_name="exception")),
                ("location", models.CharField(blank=True, max_length=255, verbose_name="location")),
                ("fingerprint", models.CharField(editable=False, max_length=16, verbose_name="group")),
                ("traceback", models.TextField(blank=True, verbose_name="traceback")),
                ("envelope", models.TextField(verbose_name="envelope")),
            ],
            options={
                "verbose_name": "failed job",
                "verbose_name_plural": "failed jobs",
                "permissions": [("retry_failedjob", "Can retry failed job")],
                "default_permissions": ("view", "delete"),
                "indexes": [
                    models.Index(fields=["name", "id"], name="django_jobs_failed_name"),
                    models.Index(fields=["queue", "id"], name="django_jobs_failed_queue"),
                    models.Index(fields=["exception_type", "id"], name="django_jobs_failed_type"),
                    models.Index(fields=["fingerprint", "id"], name="django_jobs_failed_group"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Hold",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("unique", "unique"),
                            ("debounce", "debounce"),
                            ("concurrency", "concurrency"),
                            ("rate_limit", "rate limit"),
                        ],
                        max_length=16,
                        verbose_name="kind",
                    ),
                ),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("key", models.CharField(max_length=40, verbose_name="key")),
                ("sole_key", models.CharField(max_length=40, null=True, unique=True)),
                ("job_id", models.CharField(blank=True, db_index=True, max_length=64, verbose_name="job id")),
                (
                    "state",
                    models.SmallIntegerField(
                        choices=[(0, "waiting"), (1, "queued"), (2, "running"), (3, "spent")],
                        default=1,
                        verbose_name="state",
                    ),
                ),
                ("rank", models.BigIntegerField(default=0)),
                ("size", models.IntegerField(default=1)),
                ("period", models.BigIntegerField(default=0)),
                ("until", models.BigIntegerField(null=True)),
                ("look_at", models.BigIntegerField(db_index=True, null=True)),
            ],
            options={
                "verbose_name": "limit hold",
                "verbose_name_plural": "limit holds",
                "default_permissions": ("view", "delete"),
                "indexes": [models.Index(fields=["key", "state", "rank", "id"], name="django_jobs_holds")],
            },
        ),
        migrations.CreateModel(
            name="JobMetric",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("seconds", models.IntegerField()),
                ("at", models.BigIntegerField()),
                ("prune_at", models.BigIntegerField(db_index=True)),
                ("succeeded", models.BigIntegerField(default=0)),
                ("retried", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                ("name", models.CharField(max_length=255)),
                ("run_sum", models.FloatField(default=0)),
                ("histogram", models.BinaryField(default=b"")),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["seconds", "at"], name="django_jobs_jobmetric_at")],
            },
        ),
        migrations.CreateModel(
            name="JobRecord",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("connection", models.CharField(max_length=80, verbose_name="connection")),
                ("queue", models.CharField(max_length=80, verbose_name="queue")),
                ("features", models.CharField(max_length=255)),
                (
                    "state",
                    models.SmallIntegerField(
                        choices=[
                            (0, "waiting for its turn"),
                            (1, "held by a limit"),
                            (2, "queued"),
                            (3, "running"),
                            (4, "succeeded"),
                            (5, "failed"),
                            (6, "skipped"),
                            (7, "cancelled"),
                        ],
                        verbose_name="state",
                    ),
                ),
                ("batch_id", models.CharField(blank=True, default="", max_length=32)),
                (
                    "role",
                    models.SmallIntegerField(
                        choices=[(0, "member"), (1, "catch"), (2, "then"), (3, "finally")], default=0
                    ),
                ),
                ("position", models.BigIntegerField(default=0)),
                ("envelope", models.TextField(blank=True, default="")),
                ("delay", models.FloatField(default=0, null=True)),
                ("round", models.IntegerField(default=0)),
                ("outcome", models.TextField(blank=True, default="")),
                ("prune_at", models.BigIntegerField(db_index=True, null=True)),
                ("finished_at", models.BigIntegerField(null=True)),
                ("starts", models.TextField(null=True)),
                ("last_start", models.CharField(max_length=100, null=True)),
                ("copy", models.TextField(null=True)),
            ],
            options={
                "verbose_name": "job record",
                "verbose_name_plural": "job records",
                "default_permissions": ("view",),
                "indexes": [models.Index(fields=["batch_id", "role", "state", "position"], name="django_jobs_members")],
            },
        ),
        migrations.CreateModel(
            name="JobSubject",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("subject", models.CharField(max_length=32)),
                ("job_id", models.CharField(max_length=64)),
                ("prune_at", models.BigIntegerField(db_index=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("subject", "job_id"), name="django_jobs_subject_job")],
            },
        ),
        migrations.CreateModel(
            name="Marker",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=16)),
                ("key", models.CharField(max_length=255)),
                ("value", models.BigIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("kind", "key"), name="django_jobs_marker_key")],
            },
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
                "permissions": [("pause_queue", "Can pause queue"), ("resume_queue", "Can resume queue")],
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_jobs.marker",),
        ),
        migrations.CreateModel(
            name="QueuedJob",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("connection", models.CharField(max_length=80, verbose_name="connection")),
                ("queue", models.CharField(max_length=80, verbose_name="queue")),
                (
                    "state",
                    models.SmallIntegerField(
                        choices=[(0, "ready"), (1, "delayed"), (2, "reserved"), (3, "lease expired")],
                        default=0,
                        verbose_name="state",
                    ),
                ),
                ("until", models.BigIntegerField(default=0)),
                ("rank", models.SmallIntegerField(default=0)),
                ("due_at", models.BigIntegerField(default=0)),
                ("token", models.BigIntegerField(null=True)),
                ("starts", models.IntegerField(null=True)),
                ("envelope", models.TextField()),
            ],
            options={
                "verbose_name": "queued job",
                "verbose_name_plural": "queued jobs",
                "permissions": [
                    ("run_queuedjob", "Can run queued job now"),
                    ("cancel_queuedjob", "Can cancel queued job"),
                ],
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(
                        fields=["connection", "queue", "state", "until", "rank", "id"], name="django_jobs_claim"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="QueueMetric",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("seconds", models.IntegerField()),
                ("at", models.BigIntegerField()),
                ("prune_at", models.BigIntegerField(db_index=True)),
                ("succeeded", models.BigIntegerField(default=0)),
                ("retried", models.BigIntegerField(default=0)),
                ("failed", models.BigIntegerField(default=0)),
                ("connection", models.CharField(max_length=80)),
                ("queue", models.CharField(max_length=80)),
                ("waits", models.BigIntegerField(default=0)),
                ("wait_sum", models.FloatField(default=0)),
                ("wait_max", models.FloatField(default=0)),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["seconds", "at"], name="django_jobs_queuemetric_at")],
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[],
            options={
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
                "permissions": [("run_schedule", "Can run schedule now")],
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_jobs.schedulestate",),
        ),
        TuneTables(),
    ]
