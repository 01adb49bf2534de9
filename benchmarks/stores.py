"""Gives each trial an empty store, with the durability that its server has by default."""

import contextlib
import functools
import shutil
import tempfile
import zlib
from pathlib import Path

import psycopg

from tests.support.servers import HOST, Beanstalkd, MariaDB, Postgres, Redis, Sqs


def _template_name(trial):
    """Trials that need the same tables get the same name."""
    apps = trial.adapter.apps(trial.work) if hasattr(trial.adapter, "apps") else ()
    return f"{trial.name}_{trial.store}_{zlib.crc32(repr(apps).encode())}"


class Stores(contextlib.ExitStack):
    """A method for each store: a context manager that yields its addresses, with the tables made."""

    def __init__(self):
        super().__init__()
        self.templates = {}  # Migrating takes as long as a measurement, so it is done once and copied.

    @contextlib.contextmanager
    def redis(self, trial):
        # The project's own tables are in PostgreSQL.
        with Redis() as server:
            addresses = {"redis_url": server.url}
            with self._database(trial, addresses) as database:
                yield addresses | database

    @contextlib.contextmanager
    def beanstalkd(self, trial):
        with Beanstalkd() as server, self._database(trial, addresses := {"beanstalkd_url": server.url}) as database:
            yield addresses | database

    @contextlib.contextmanager
    def sqs(self, trial):
        # A stand-in, which can count calls but says nothing of speed.
        with Sqs() as server, self._database(trial, addresses := {"sqs_url": server.url}) as database:
            self.sqs_server = server
            yield addresses | database

    def postgres(self, trial):
        return self._database(trial, {})

    @contextlib.contextmanager
    def mariadb(self, trial):
        import MySQLdb

        template = _template_name(trial)
        if template not in self.templates:
            self.templates[template] = self._mariadb.create_database(template)
            trial.migrate({"database": self.templates[template]})
        with MySQLdb.connect(host=HOST, port=self._mariadb.port, user="root", autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.execute("SET foreign_key_checks = 0")
            cursor.execute("DROP DATABASE IF EXISTS trial")
            entry = self._mariadb.create_database("trial")
            cursor.execute("USE trial")
            cursor.execute(f"SHOW TABLES FROM {template}")
            for (table,) in cursor.fetchall():
                cursor.execute(f"SHOW CREATE TABLE {template}.{table}")
                cursor.execute(cursor.fetchone()[1])
                cursor.execute(f"INSERT INTO {table} SELECT * FROM {template}.{table}")
        yield {"database": entry}

    @contextlib.contextmanager
    def sqlite(self, trial):
        def addresses(directory):
            # What Django advises for concurrent writers, and the journal that Huey picks for itself.
            options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"}
            path = str(directory / "project.sqlite3")
            return {"database": {"ENGINE": "django.db.backends.sqlite3", "NAME": path, "OPTIONS": options}}

        template = _template_name(trial)
        if template not in self.templates:
            directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="jobs-bench-")))
            trial.migrate(addresses(directory))
            self.templates[template] = directory
        shutil.copytree(self.templates[template], trial.directory, dirs_exist_ok=True)
        yield addresses(trial.directory)

    @functools.cached_property
    def _mariadb(self):
        return self.enter_context(MariaDB())

    @functools.cached_property
    def _server(self):
        return self.enter_context(Postgres())

    @contextlib.contextmanager
    def _database(self, trial, addresses):
        template = _template_name(trial)
        if template not in self.templates:
            self._execute(f"DROP DATABASE IF EXISTS {template}")
            entry = self._server.create_database(template)
            trial.migrate(addresses | {"database": entry, "postgres_url": self._url(template)})
            self.templates[template] = entry
        self._execute(f"CREATE DATABASE trial TEMPLATE {template}")
        try:
            yield {"database": self.templates[template] | {"NAME": "trial"}, "postgres_url": self._url("trial")}
        finally:
            # This also checkpoints, so the next trial inherits no dirty pages and no vacuum.
            with contextlib.suppress(psycopg.OperationalError):  # Ctrl-C stops the server too.
                self._execute("DROP DATABASE trial WITH (FORCE)")

    def _url(self, name):
        return f"postgresql://postgres@{HOST}:{self._server.port}/{name}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)
