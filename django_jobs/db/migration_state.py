"""Explains the errors that occur before this app's migrations have been applied."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import DatabaseError, Error, connections
from django.db.migrations.recorder import MigrationRecorder

from django_jobs import migrations
from django_jobs.conf import get_settings
from django_jobs.exceptions import NotMigrated, StoreUnavailable


def not_migrated() -> NotMigrated:
    alias = get_settings().database
    flag = "" if alias == "default" else f" --database {alias}"
    return NotMigrated(
        f"The tables of django_jobs are missing or out of date. Run: python manage.py migrate django_jobs{flag}. "
        f"If a migration dispatched this job, add ('django_jobs', {_latest_migration()!r}) to its dependencies."
    )


@contextmanager
def explain_old_tables() -> Iterator[None]:
    """Raise NotMigrated if a statement fails and a migration is unapplied. A missing column has no portable error."""
    try:
        yield
    except (DatabaseError, StoreUnavailable) as error:
        connection = connections[get_settings().database]
        if connection.connection is not None:  # Otherwise the database is down, and asking it would wait again.
            with suppress(Error):
                applied = MigrationRecorder(connection).migration_qs.filter(app="django_jobs")
                if applied.exists() and not applied.filter(name=_latest_migration()).exists():
                    raise not_migrated() from error
        raise


def _latest_migration() -> str:
    return max(module.name for module in pkgutil.iter_modules(migrations.__path__))
