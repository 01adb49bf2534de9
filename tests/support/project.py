"""A Django project on a real store, shared by the test process and the processes that it starts."""

import json
import os
import secrets
import signal
from contextlib import ExitStack, contextmanager, suppress

import psutil
from django.apps import apps
from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import OperationalError, connections, transaction
from django.db.utils import ConnectionHandler
from django.test import override_settings

from django_jobs.conf import get_settings
from django_jobs.db import prepare_for_a_second_writer
from django_jobs.db.access import get_dialect
from django_jobs.db.sessions import close_before_fork
from django_jobs.drivers import get_driver
from django_jobs.models import QueuedJob
from tests.support import stores
from tests.support.journal import Journal
from tests.support.processes import Process, python_path
from tests.support.servers import wait_until

_migrated = {}  # The shared databases' settings, by kind.
# How to list the other sessions of a database with their clients' ports, and how to end one.
_SESSIONS = {
    "postgresql": (
        "SELECT pid, client_port FROM pg_stat_activity "
        "WHERE datname = current_database() AND client_port > 0 AND pid <> pg_backend_pid()",
        "SELECT pg_terminate_backend(%s)",
    ),
    "mysql": (
        "SELECT id, SUBSTRING_INDEX(host, ':', -1) FROM information_schema.processlist "
        "WHERE db = DATABASE() AND id <> CONNECTION_ID()",
        "KILL %s",
    ),
}


class Project:
    def __init__(self, store, servers, folder):
        self.store = store
        self.folder = folder
        self.journal = Journal(folder)
        self.stack = ExitStack()
        self.processes = []
        self.databases = {}
        self.settings = {"JOBS": {}}
        self._servers = servers
        self._database_kind, self._broker_kind = stores.STORES[store]

    def open(self, shared_folder):
        kind = self._database_kind
        if kind in _migrated:
            self.use_database(_migrated[kind], migrate=False)
            _end_orphaned_sessions()
            _empty_tables()
        else:
            in_file = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(shared_folder / "db.sqlite3")}
            database = in_file if kind == "sqlite" else self._servers.shared(kind).create_database("project")
            self.use_database(database)
            _migrated[kind] = database
        self.configure()
        if self._broker_kind:
            self.use_broker(self._servers.shared(self._broker_kind))

    def use_database(self, database, alias="default", *, migrate=True):
        """Point an alias at another database, here and in processes that start from now on."""
        self.databases[alias] = database
        self.stack.enter_context(_swapped_connection(alias, database))
        if migrate:
            call_command("migrate", database=alias, verbosity=0)

    def use_broker(self, server, **params):
        broker = stores.broker_settings(self._broker_kind, server, f"t{secrets.token_hex(4)}") | params
        self.configure(DEFAULT=self._broker_kind, CONNECTIONS={self._broker_kind: broker})

    def own_server(self, make_server=None):
        """Move the queue to a server that this test may stop, restart or set up in its own way."""
        kind = self._broker_kind or self._database_kind
        server = stores.start(make_server or stores.SERVERS[kind], self.stack)
        if self._broker_kind:
            self.use_broker(server)
        else:
            self.use_database(server.create_database("project"))
        return server

    def configure(self, **jobs):
        """Set keys of JOBS."""
        self.override(JOBS=self.settings["JOBS"] | jobs)

    def override(self, **settings):
        """Set Django settings, here and in processes that start from now on."""
        self.settings |= settings
        self.stack.enter_context(override_settings(**settings))

    @property
    def driver(self):
        return get_driver(get_settings().default)

    def stats(self, queue="default"):
        return self.driver.stats(queue)

    def wait_until_empty(self, queue="default", timeout=60):
        wait_until(lambda: not any(self.stats(queue)), timeout=timeout, message=f"{queue} to be empty")

    def environment(self, **settings):
        """For a process that is to be part of this project. `settings` apply to it alone."""
        file = self.folder / f"settings-{secrets.token_hex(4)}.json"
        file.write_text(json.dumps({"DATABASES": self.databases, **self.settings, **settings}))
        return os.environ | {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_SETTINGS_FILE": str(file),
            "PYTHONPATH": python_path(self.folder),
        }

    def with_module(self, source):
        """Settings for a process that is to import this source as it starts."""
        name = f"module_{secrets.token_hex(4)}"
        (self.folder / f"{name}.py").write_text(source)
        return {"JOBS": self.settings["JOBS"] | {"MODULES": [name]}}

    def with_database(self, **changes):
        """Settings for a process that is to reach the database in its own way."""
        return {"DATABASES": {"default": self.databases["default"] | changes}}

    def python(self, *arguments, settings=None, env=None, **options):
        environment = self.environment(**settings or {}) | (env or {})
        process = Process(arguments, environment, self.folder / f"process-{len(self.processes)}", **options)
        self.processes.append(process)
        return process

    def script(self, source, **options):
        """Start a process that sets Django up and runs the source."""
        return self.python("-c", f"import django; django.setup()\n{source}", **options)

    def manage(self, *arguments, **options):
        """Run a management command to its end."""
        process = self.python("-m", "django", *arguments, **options)
        process.wait()
        return process

    def worker(self, *flags, **options):
        """Start a worker, and wait until it says so."""
        worker = self.python("-m", "django", "queue_work", *flags, **options)
        wait_until(lambda: worker.stdout or not worker.is_running, timeout=60, message="the worker to start")
        return worker

    def drain(self, *flags, **options):
        """Run a worker until nothing is due or running."""
        worker = self.manage("queue_work", "--stop-when-empty", *flags, **options)
        assert worker.wait() == 0, worker.stderr
        return worker

    def freeze(self, worker):
        """SIGSTOP all of a worker, at a moment when it holds no lock that would stop the others."""
        with get_dialect().transaction():
            list(QueuedJob.objects.select_for_update())
            # Again and again, since it may fork a process just as it is signalled.
            wait_until(lambda: worker.signal(signal.SIGSTOP, everyone=True) or worker.has_stopped())

    def close(self):
        self._end_processes()
        self.stack.close()

    def _end_processes(self):
        while self.processes:
            process = self.processes.pop()
            process.kill()
            # pytest shows this when the test fails.
            print(f"--- {process.popen.args[1:]}\n{process.stdout[-4000:]}{process.stderr[-6000:]}")


@contextmanager
def _swapped_connection(alias, database):
    complete = ConnectionHandler({"default": json.loads(json.dumps(database))}).settings["default"]
    previous = (connections.settings[alias], connections[alias]) if alias in connections else None
    connections.settings[alias] = complete
    prepare_for_a_second_writer(alias)  # As at start-up.
    connections[alias] = connections.create_connection(alias)
    ContentType.objects.clear_cache()
    try:
        yield
    finally:
        close_before_fork()
        ContentType.objects.clear_cache()
        if previous:
            connections.settings[alias], connections[alias] = previous
        else:
            del connections[alias], connections.settings[alias]


def _end_orphaned_sessions():
    """An earlier test's worker may have sent a statement as it was killed, which must not touch this test's rows."""
    connection = connections["default"]
    if connection.vendor not in _SESSIONS:
        return
    listing, ending = _SESSIONS[connection.vendor]

    def end_them():
        with connection.cursor() as cursor:
            cursor.execute(listing)
            ports = dict(cursor.fetchall())
            ours = {each.laddr.port for each in psutil.Process().net_connections("tcp")} if ports else ()
            orphans = [session for session, port in ports.items() if int(port) not in ours]
            for session in orphans:
                with suppress(OperationalError):  # It has ended by itself.
                    cursor.execute(ending, [session])
        return not orphans

    wait_until(end_them, message="earlier tests' sessions to end")


def _empty_tables():
    connection = connections["default"]
    kept = ("auth_permission", "django_content_type")
    tables = {model._meta.db_table for model in apps.get_models(include_auto_created=True)} - set(kept)
    with connection.constraint_checks_disabled(), transaction.atomic(), connection.cursor() as cursor:
        for table in tables & set(connection.introspection.table_names()):
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")
