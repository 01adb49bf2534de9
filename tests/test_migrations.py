"""The migrations stand alone, and every way of applying them builds the same tables."""

import ast
import re
import secrets
from io import StringIO
from pathlib import Path

import pytest
from django.core.management import call_command
from django.db import connections
from django.db.migrations.loader import MigrationLoader

import django_jobs

MIGRATIONS = sorted(Path(django_jobs.__file__).parent.glob("**/migrations/0*.py"))
POSTGRESQL_TUNING = """
    SELECT relname, reloptions, pg_get_indexdef(oid) FROM pg_class
    WHERE relname IN ('django_jobs_queuedjob', 'django_jobs_claim') ORDER BY relname"""
MYSQL_TUNING = """
    SELECT table_name, engine, column_name, column_type, collation_name
    FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
    WHERE table_schema = DATABASE() AND table_name LIKE 'django_jobs%'
    AND table_name NOT REGEXP '^django_jobs_(notification|celery)'
    ORDER BY table_name, column_name"""


def run(alias, sql):
    with connections[alias].cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall() if cursor.description else None


def tuning(alias):
    return run(alias, POSTGRESQL_TUNING if connections[alias].vendor == "postgresql" else MYSQL_TUNING)


def statements(migration):
    script = call_command("sqlmigrate", "django_jobs", migration, stdout=StringIO(), no_color=True)
    return re.split(r";\n(?! |END)", re.sub(r"(?m)^--.*\n", "", script))


@pytest.fixture
def empty(project, servers):
    database = servers.shared(project.store).create_database(f"empty_{secrets.token_hex(4)}")
    project.use_database(database, "empty", migrate=False)
    return "empty"


@pytest.mark.parametrize("path", MIGRATIONS, ids=lambda path: f"{path.parents[1].name}.{path.stem}")
def test_a_migration_imports_nothing_from_the_app(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]

    assert [line for line in imports if "django_jobs" in line or line.startswith("from .")] == []


@pytest.mark.stores("postgresql", "mariadb")
def test_sqlmigrate_shows_all_that_the_first_migration_does(project, empty):
    call_command("migrate", "django_jobs", "0001", database=empty, verbosity=0)
    migrated = tuning(empty)
    call_command("migrate", "django_jobs", "zero", database=empty, verbosity=0)

    for statement in statements("0001"):
        run(empty, statement)

    assert tuning(empty) == migrated


@pytest.mark.stores("postgresql", "mariadb")
def test_tables_that_were_built_without_the_tuning_get_it(project, empty):
    for statement in statements("0001"):
        if not re.search("DROP INDEX|WHERE connection|autovacuum|COLLATE", statement):
            run(empty, statement)
    call_command("migrate", "django_jobs", "0001", database=empty, fake=True, verbosity=0)
    assert tuning(empty) != tuning("default")

    call_command("migrate", "django_jobs", database=empty, verbosity=0)

    assert tuning(empty) == tuning("default")


@pytest.mark.stores("postgresql")
def test_a_tuned_table_keeps_its_index_and_its_owners_settings(project, empty):
    call_command("migrate", "django_jobs", "0001", database=empty, verbosity=0)
    run(empty, "ALTER TABLE django_jobs_queuedjob SET (autovacuum_vacuum_threshold = 500)")
    index = run(empty, "SELECT 'django_jobs_claim'::regclass::oid")
    settings = tuning(empty)

    call_command("migrate", "django_jobs", database=empty, verbosity=0)

    assert run(empty, "SELECT 'django_jobs_claim'::regclass::oid") == index
    assert tuning(empty) == settings


@pytest.mark.stores("postgresql")
def test_the_second_migration_moves_times_and_flags_to_their_own_columns(project, empty):
    call_command("migrate", "django_jobs", "0001", database=empty, verbosity=0)
    old = MigrationLoader(None).project_state(("django_jobs", "0001_initial")).apps
    holds = old.get_model("django_jobs", "Hold").objects.using(empty)
    holds.create(kind="debounce", key="a", rank=5000)
    holds.create(kind="concurrency", key="b", until=0)
    for expiry in (9000, 8000):
        holds.create(kind="rate_limit", key="c", state=3, rank=expiry)

    call_command("migrate", "django_jobs", database=empty, verbosity=0)

    converted = list(holds.order_by("id").values_list("key", "rank", "until"))
    assert converted == [("a", 0, 5000), ("b", 0, None), ("c", 2, 9000), ("c", 1, 8000)]
