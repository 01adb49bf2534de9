"""The store, and the workers and producers around it, each behind proxies of its own."""

import json
import sqlite3
import threading
from collections import defaultdict
from contextlib import closing, suppress

import psutil
from django.core.management import call_command

from chaos import databases
from tests.support import stores
from tests.support.processes import Process, is_alive
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.servers import wait_until

WORKERS = {
    "w1": ["--processes=2"],
    "w2": ["--processes=1:3"],
    "w3": ["--processes=1", "--threads=4"],
}
PRODUCERS = ("p1", "p2")
# What a server needs so that a SIGKILL loses nothing that it has confirmed.
DURABLE = {"redis": {"appendonly": "yes", "appendfsync": "always"}, "beanstalkd": {"f": 0}}


class Node(Process):
    """One life of a worker or a producer."""

    name = None
    is_doomed = False  # A fault is ending it.
    exit_status = None  # What it must exit with, if it is doomed to a particular status.


class Slot:
    """Keeps one worker or producer running, as a process manager does."""

    def __init__(self, name, arguments, cluster):
        self.name = name
        self.nodes = []
        self.locks = defaultdict(threading.Lock)  # By kind of fault, so that one does not end another early.
        self._arguments = arguments
        self._cluster = cluster
        stack = cluster.project.stack
        self.proxies = [stack.enter_context(Proxy(server.port)) for server in cluster.servers]

    def start(self):
        project, name = self._cluster.project, f"{self.name}.{len(self.nodes)}"
        text = json.dumps({"DATABASES": {"default": self._cluster.database}, "JOBS": project.settings["JOBS"]})
        for proxy in self.proxies:
            for before in (":", '"PORT": '):
                text = text.replace(f"{before}{proxy.target_port}", f"{before}{proxy.port}")
        environment = project.environment(**json.loads(text), CHAOS_NODE=name, CHAOS_WITHOUT=self._cluster.without)
        environment["DJANGO_SETTINGS_MODULE"] = "chaos.project.settings"
        node = Node(self._arguments, environment, project.folder / name.replace(".", "-"))
        node.name = name
        self.nodes.append(node)

    def booted_node(self):
        def find():
            node = self.nodes[-1]
            return node if node.is_running and not node.is_doomed and node.stdout else None

        return wait_until(find, timeout=90, message=f"{self.name} to start", interval=0.05)


class Cluster:
    def __init__(self, options, folder, stack):
        self.lease, self.without = options.lease, options.without
        self.orphans = []  # The children of killed supervisors, which must end by themselves.
        self.server_lock = threading.Lock()
        running = stores.Servers()
        stack.enter_context(running.stack)
        kinds = [kind for kind in stores.STORES[options.store] if kind in stores.SERVERS]
        self.servers = [running.shared(kind) for kind in kinds]  # The database, then any broker.
        for kind in DURABLE.keys() & kinds:
            running.shared(kind).settings |= DURABLE[kind]
            running.shared(kind).restart()
        self.project = stack.enter_context(closing(Project(options.store, running, folder)))
        self.project.open(folder)
        self.project.configure(LEASE=options.lease, OPTIONS={"track": True} if options.flush else {})
        call_command("migrate", run_syncdb=True, verbosity=0)
        self.database = dict(self.project.databases["default"])
        if self.servers:
            databases.administer("create user")
            self.database["USER"] = databases.USER
        produce = "import django; django.setup(); from chaos.project.producer import produce; "
        produce += f"produce({options.seed}, {options.workloads})"
        self.workers = [Slot(name, ["-m", "django", "queue_work", *flags], self) for name, flags in WORKERS.items()]
        self.producers = [Slot(name, ["-c", produce], self) for name in PRODUCERS]
        self.slots = self.workers + self.producers
        stack.callback(self._kill_everything)

    def revive(self, slots):
        for slot in slots:
            if not slot.nodes or not slot.nodes[-1].is_running:
                slot.start()

    def is_locked(self):
        """Whether nobody can write, as when a frozen process holds SQLite's one lock."""
        if self.servers:
            return False
        with closing(sqlite3.connect(self.database["NAME"], timeout=1, isolation_level=None)) as probe:
            try:
                probe.execute("BEGIN IMMEDIATE")
                probe.execute("PRAGMA user_version = 1")
                probe.execute("COMMIT")
            except sqlite3.OperationalError:
                return True
        return False

    def mishaps(self):
        for slot in self.slots:
            for node in slot.nodes:
                status = node.popen.poll()
                if not node.is_doomed or node.exit_status not in (None, status):
                    yield f"{node.name} ended with status {status}: {node.stderr[-300:]}"
        for process in self.orphans:
            if process.is_running() and is_alive(process.pid):
                yield f"process {process.pid} outlived its supervisor"

    def _kill_everything(self):
        for slot in self.slots:
            for node in slot.nodes:
                node.kill()
        for process in self.orphans:
            with suppress(psutil.NoSuchProcess):
                process.kill()
