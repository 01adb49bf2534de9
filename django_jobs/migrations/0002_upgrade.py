from itertools import groupby

from django.apps.registry import Apps
from django.db import migrations, models, router
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import ProjectState

POSTGRESQL = """DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('django_jobs_claim') AND indpred IS NOT NULL)
    THEN
        DROP INDEX IF EXISTS django_jobs_claim;
        CREATE INDEX django_jobs_claim ON django_jobs_queuedjob (connection, queue, state, until, rank, id)
            WHERE connection IS NOT NULL;
    END IF;
    IF (SELECT reloptions IS NULL FROM pg_class WHERE oid = 'django_jobs_queuedjob'::regclass) THEN
        ALTER TABLE django_jobs_queuedjob SET (
            autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 1,
            autovacuum_vacuum_cost_limit = 2000, vacuum_index_cleanup = on, vacuum_truncate = off
        );
    END IF;
END $$"""


class TuneUntunedTables(migrations.operations.base.Operation):
    """Apply the tuning of 0001 to each table that lacks it, and leave the others untouched.

    The sqlmigrate output of version 0.1 omitted the tuning. The conditions are in SQL, so this operation's own
    sqlmigrate output is right for any database.
    """

    def describe(self) -> str:
        return "Tune the tables that are not yet tuned"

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
                schema_editor.execute(POSTGRESQL)
            elif connection.vendor == "mysql":
                self._tune_on_mysql(schema_editor, table)

    def _tune_on_mysql(self, editor: BaseDatabaseSchemaEditor, table: str) -> None:
        exact = "utf8mb4_nopad_bin" if editor.connection.display_name == "MariaDB" else "utf8mb4_0900_bin"
        changes = [f"ENGINE = InnoDB, CONVERT TO CHARACTER SET utf8mb4 COLLATE {exact}"]
        if table == "django_jobs_failedjob":
            searched = ("name varchar(255)", "exception longtext")
            changes += [f"MODIFY {column} COLLATE utf8mb4_general_ci NOT NULL" for column in searched]
        editor.execute(
            f"SET @is_tuned = (SELECT engine = 'InnoDB' AND table_collation = '{exact}' "
            f"FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = '{table}')"
        )
        for change in changes:  # Outside a stored program, MySQL can only choose a statement by preparing it.
            editor.execute(f"SET @tuning = IF(@is_tuned, 'DO 0', 'ALTER TABLE `{table}` {change}')")
            editor.execute("PREPARE tuning FROM @tuning")
            editor.execute("EXECUTE tuning")

    def database_backwards(self, *args: object, **kwargs: object) -> None:
        pass


def drop_pattern_indexes(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """PostgreSQL gets a second index on each text key, for LIKE. Nothing reads these, and they slow every write."""
    record = apps.get_model("django_jobs", "JobRecord")
    if editor.connection.vendor == "postgresql" and router.allow_migrate_model(editor.connection.alias, record):
        for index in ("jobrecord_id_13452b76", "hold_job_id_c4469ddf", "hold_sole_key_9568b42c"):
            editor.execute(f"DROP INDEX IF EXISTS django_jobs_{index}_like")


SPENT, NEVER = 3, 2**62
RETRIED_AFTER_CANCEL = "It was retried after its batch was cancelled."


def convert_rows(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Version 0.1 kept times in Hold.rank, and used Hold.until and JobRecord.outcome as flags."""
    alias = editor.connection.alias
    hold, record, marker = (apps.get_model("django_jobs", name) for name in ("Hold", "JobRecord", "Marker"))
    if not router.allow_migrate_model(alias, hold):
        return
    holds = hold.objects.using(alias)
    holds.filter(kind="concurrency", until=0).update(until=None)
    holds.filter(kind="debounce", rank__lt=NEVER).update(until=models.F("rank"))
    holds.filter(kind="debounce").update(rank=0)
    starts = holds.filter(kind="rate_limit", state=SPENT)
    starts.update(until=models.F("rank"))
    in_order = list(starts.order_by("key", "until", "id").values_list("key", "id"))
    numbered = [(n, pk) for _, same in groupby(in_order, lambda row: row[0]) for n, (_, pk) in enumerate(same, 1)]
    holds.bulk_update([hold(id=pk, rank=number) for number, pk in numbered], ["rank"], batch_size=200)
    retried = record.objects.using(alias).filter(state__lt=4, outcome=RETRIED_AFTER_CANCEL)
    exempt = [marker(kind="exempt", key=job_id) for job_id in retried.values_list("id", flat=True)]
    marker.objects.using(alias).bulk_create(exempt, batch_size=200, ignore_conflicts=True)
    retried.update(outcome="")


class Migration(migrations.Migration):
    dependencies = [("django_jobs", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="Duplicate",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("owner_id", models.CharField(db_index=True, max_length=64)),
                ("batch_id", models.CharField(blank=True, default="", max_length=32)),
                ("connection", models.CharField(max_length=80)),
                ("queue", models.CharField(max_length=80)),
                ("envelope", models.TextField()),
                ("key", models.CharField(blank=True, db_index=True, default="", max_length=40)),
                ("hold_id", models.BigIntegerField(null=True)),
                ("look_at", models.BigIntegerField(db_index=True, default=0, null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField(model_name="jobrecord", name="seen_at", field=models.BigIntegerField(null=True)),
        migrations.AddField("jobrecord", "successor_id", models.CharField(max_length=64, null=True)),
        migrations.AddIndex(
            model_name="jobrecord", index=models.Index(fields=["queue", "seen_at"], name="django_jobs_unseen")
        ),
        migrations.AddField("hold", "label", models.CharField(max_length=255, null=True)),
        migrations.AddField("hold", "due_at", models.BigIntegerField(null=True)),
        migrations.AlterField(
            model_name="hold",
            name="state",
            field=models.SmallIntegerField(
                choices=[
                    (0, "waiting"),
                    (1, "queued"),
                    (2, "holding"),
                    (3, "spent"),
                    (4, "released at its start"),
                    (5, "failed"),
                ],
                default=1,
                verbose_name="state",
            ),
        ),
        migrations.AlterField(
            model_name="queuedjob",
            name="state",
            field=models.SmallIntegerField(
                choices=[(0, "ready"), (1, "delayed"), (2, "reserved"), (3, "lease expired"), (4, "being sent")],
                default=0,
                verbose_name="state",
            ),
        ),
        migrations.AddField(model_name="queuedjob", name="delay", field=models.BigIntegerField(null=True)),
        migrations.AddField(model_name="queuedjob", name="fair_key", field=models.BigIntegerField(null=True)),
        migrations.CreateModel(
            name="WorkflowEvent",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("workflow_id", models.CharField(max_length=64)),
                ("name", models.CharField(max_length=200)),
                ("value", models.TextField()),
                ("sent_at", models.BigIntegerField()),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["workflow_id", "name", "id"], name="django_jobs_events")],
            },
        ),
        migrations.CreateModel(
            name="WorkflowStep",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("workflow_id", models.CharField(max_length=64)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("step", "step"),
                            ("sleep", "sleep"),
                            ("event", "event"),
                            ("child", "child job"),
                            ("flow", "child chain or batch"),
                            ("undo", "undo"),
                        ],
                        max_length=8,
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("number", models.IntegerField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "waiting"),
                            ("succeeded", "succeeded"),
                            ("retryable", "failed, and runs again with the workflow"),
                            ("failed", "failed, until someone retries the workflow"),
                            ("caught", "failed, and the workflow went on"),
                            ("cancelled", "cancelled"),
                            ("undone", "undone"),
                        ],
                        max_length=10,
                    ),
                ),
                ("result", models.TextField()),
                ("error", models.TextField()),
                ("has_undo", models.BooleanField()),
                ("times_undone", models.IntegerField()),
                ("started_at", models.BigIntegerField()),
                ("finished_at", models.BigIntegerField(null=True)),
                ("deadline", models.BigIntegerField(null=True)),
                ("child_id", models.CharField(max_length=64, null=True)),
                ("waiter_id", models.CharField(max_length=64, null=True)),
                ("wake_at", models.BigIntegerField(db_index=True, null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["child_id"], name="django_jobs_step_child"),
                    models.Index(fields=["waiter_id"], name="django_jobs_step_waiter"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("workflow_id", "kind", "name", "number"), name="django_jobs_step_key"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Workflow",
            fields=[
                (
                    "record",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=models.DO_NOTHING,
                        primary_key=True,
                        serialize=False,
                        to="django_jobs.jobrecord",
                    ),
                ),
                ("created_at", models.BigIntegerField(db_index=True)),
            ],
            options={
                "verbose_name": "workflow",
                "verbose_name_plural": "workflows",
                "permissions": [
                    ("cancel_workflow", "Can cancel workflow"),
                    ("wake_workflow", "Can end the sleep of a workflow"),
                    ("send_workflow_event", "Can send an event to a workflow"),
                ],
                "default_permissions": ("view",),
            },
        ),
        migrations.AlterField(
            model_name="jobrecord",
            name="state",
            field=models.SmallIntegerField(
                choices=[
                    (0, "waiting for its turn"),
                    (1, "blocked"),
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
        migrations.CreateModel(
            name="JobRun",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job_id", models.CharField(db_index=True, max_length=64)),
                ("name", models.CharField(max_length=255)),
                ("connection", models.CharField(max_length=80)),
                ("queue", models.CharField(max_length=80)),
                ("parent_id", models.CharField(blank=True, max_length=64)),
                ("attempt", models.IntegerField()),
                ("worker", models.CharField(max_length=80)),
                ("outcome", models.CharField(max_length=16)),
                ("detail", models.CharField(blank=True, max_length=255)),
                ("due_at", models.BigIntegerField()),
                ("finished_at", models.BigIntegerField()),
                ("seconds", models.FloatField()),
                ("subjects", models.TextField(blank=True)),
                ("search_text", models.TextField()),
                ("left_out", models.IntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Job",
            fields=[],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("django_jobs.jobrun",),
        ),
        migrations.CreateModel(
            name="BulkItem",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("job_id", models.CharField(max_length=64)),
                ("key", models.CharField(max_length=70)),
                ("size", models.IntegerField()),
                ("wait", models.BigIntegerField()),
                ("due_at", models.BigIntegerField()),
                ("leads_at", models.BigIntegerField(null=True)),
                ("needs_sweep", models.SmallIntegerField(default=0)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["key", "due_at", "id"], name="django_jobs_bulk_order"),
                    models.Index(fields=["needs_sweep"], name="django_jobs_bulk_sweep"),
                ],
                "constraints": [models.UniqueConstraint(fields=("job_id",), name="django_jobs_bulk_job")],
            },
        ),
        migrations.AddField(model_name="jobmetric", name="expired", field=models.BigIntegerField(default=0)),
        migrations.AddField(model_name="queuemetric", name="expired", field=models.BigIntegerField(default=0)),
        migrations.CreateModel(
            name="StoredSchedule",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255, unique=True, verbose_name="name")),
                ("job", models.CharField(max_length=255, verbose_name="job")),
                ("arguments", models.JSONField(blank=True, default=dict, verbose_name="arguments")),
                ("cron", models.CharField(blank=True, default="", max_length=255, verbose_name="cron")),
                ("every", models.DurationField(blank=True, null=True, verbose_name="every")),
                ("tz", models.CharField(blank=True, default="", max_length=64, verbose_name="time zone")),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                (
                    "look_at",
                    models.BigIntegerField(db_index=True, default=0, editable=False, null=True, serialize=False),
                ),
                ("changed_at", models.BigIntegerField(editable=False, null=True, serialize=False)),
            ],
            options={"verbose_name": "stored schedule", "verbose_name_plural": "stored schedules"},
        ),
        migrations.AddField("schedulestate", "paused_at", models.BigIntegerField(null=True)),
        migrations.AddField("schedulestate", "run_status", models.CharField(max_length=16, null=True)),
        migrations.AddField(
            model_name="schedulestate",
            name="stored",
            field=models.OneToOneField(
                db_constraint=False,
                null=True,
                on_delete=models.DO_NOTHING,
                related_name="state",
                to="django_jobs.storedschedule",
            ),
        ),
        migrations.AddIndex("schedulestate", models.Index(fields=["run_id"], name="django_jobs_last_run")),
        migrations.AlterModelOptions(
            name="schedule",
            options={
                "default_permissions": ("view",),
                "permissions": [
                    ("run_schedule", "Can run schedule now"),
                    ("pause_schedule", "Can pause and resume schedule"),
                ],
                "verbose_name": "schedule",
                "verbose_name_plural": "schedules",
            },
        ),
        TuneUntunedTables(),  # After the last CreateModel, so that new tables get their collation on MySQL.
        migrations.RunPython(drop_pattern_indexes, migrations.RunPython.noop),
        migrations.RunPython(convert_rows, migrations.RunPython.noop),
    ]
