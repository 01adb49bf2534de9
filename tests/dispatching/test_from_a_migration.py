"""A data migration dispatches a job before this app's own migrations have all been applied."""

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from django_jobs import dispatch_many
from django_jobs.exceptions import NotMigrated
from django_jobs.models import JobRecord
from tests.sample.jobs.basic import mark
from tests.support.stores import STORES


@pytest.mark.stores("sqlite", "postgresql")
def test_the_error_names_the_dependency_when_a_table_or_a_column_is_missing(project, servers):
    in_file = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.folder / "new.sqlite3")}
    new = in_file if project.store == "sqlite" else servers.shared(STORES[project.store][0]).create_database("new")
    project.use_database(new, migrate=False)
    [latest] = MigrationLoader(None).graph.leaf_nodes("django_jobs")

    with pytest.raises(NotMigrated, match="dependencies") as no_table, transaction.atomic():
        mark.dispatch()
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TABLE {JobRecord._meta.db_table} (id TEXT)")
    MigrationRecorder(connection).record_applied("django_jobs", "0001_initial")
    with pytest.raises(NotMigrated, match="dependencies") as no_column, transaction.atomic():
        mark.options(track=True).dispatch()

    assert str(latest) in str(no_table.value)
    assert str(latest) in str(no_column.value)


@pytest.mark.stores("sqlite", "mariadb", "redis")
def test_plain_jobs_need_only_the_first_migration(project, servers, journal):
    in_file = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.folder / "first.sqlite3")}
    server = "mariadb" if project.store == "mariadb" else "postgresql"
    first = in_file if project.store == "sqlite" else servers.shared(server).create_database("first")
    project.use_database(first, migrate=False)
    call_command("migrate", "django_jobs", "0001", verbosity=0)

    with transaction.atomic():
        mark.dispatch(1)
        dispatch_many([mark.job(2), mark.job(3)])
    with pytest.raises(NotMigrated), transaction.atomic():
        mark.options(delay=60).dispatch("delayed")
    call_command("migrate", verbosity=0)
    project.drain()

    assert sorted(journal.labels()) == [1, 2, 3]
