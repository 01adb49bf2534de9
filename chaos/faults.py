"""The faults. Each is injected from a thread of its own, and gives a record of what it could reach."""

import signal
import time
from contextlib import suppress
from functools import partial

import psutil

from chaos.databases import administer
from chaos.history import Effect, Fault
from tests.support.processes import is_alive
from tests.support.servers import wait_until


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _executors(node):
    """Return the children of the supervisor's fork server, which is its only child under either start method."""
    found = []
    for process in node.descendants():
        with suppress(psutil.NoSuchProcess):
            if process.ppid() != node.pid and is_alive(process.pid):
                found.append(process)
    return found


def kill_executor(cluster, dice):
    slot = dice.choice(cluster.workers)

    def find():
        node = slot.booted_node()
        return [(node, executor) for executor in _executors(node)]

    node, executor = dice.choice(wait_until(find, timeout=90, message="an executor", interval=0.05))
    began = time.time()
    _signal([executor], signal.SIGKILL)
    return Fault("kill-executor", Effect.EXECUTOR_DIES, began, time.time(), node.name, executor.pid)


def _kill(kind, cluster, node, *, everyone):
    node.is_doomed, node.exit_status = True, None
    cluster.orphans += node.descendants()
    began = time.time()
    node.signal(signal.SIGKILL, everyone=everyone)
    return Fault(kind, Effect.NODE_DIES, began, time.time(), node.name)


def kill_supervisor(cluster, dice):
    return _kill("kill-supervisor", cluster, dice.choice(cluster.workers).booted_node(), everyone=False)


def kill_worker(cluster, dice):
    return _kill("kill-worker", cluster, dice.choice(cluster.workers).booted_node(), everyone=True)


def kill_producer(cluster, dice):
    return _kill("kill-producer", cluster, dice.choice(cluster.producers).booted_node(), everyone=True)


def kill_at_commit(cluster, dice):
    """The producer kills itself in its next commit's first callback, which comes before the push."""
    node = dice.choice(cluster.producers).booted_node()
    node.is_doomed = True
    began = time.time()
    (cluster.project.folder / f"{node.name}.trap").touch()
    wait_until(lambda: not node.is_running, timeout=90, message=f"{node.name} to commit")
    return Fault("kill-at-commit", Effect.NODE_DIES, began, time.time(), node.name)


def stop_worker(cluster, dice):
    """A deploy, which excuses nothing."""
    node = dice.choice(cluster.workers).booted_node()
    node.is_doomed, node.exit_status = True, 0
    began = time.time()
    node.signal(signal.SIGTERM, everyone=True)
    return Fault("stop-worker", Effect.NONE, began, time.time(), node.name)


def freeze(cluster, dice):
    """For long enough that the others rescue its jobs."""
    slot = dice.choice(cluster.workers)
    with slot.locks["freeze"]:
        node = slot.booted_node()
        began = time.time()
        thaw_at = began + cluster.lease * dice.uniform(1.6, 2.2)
        node.signal(signal.SIGSTOP)
        children = node.descendants()
        _signal(children, signal.SIGSTOP)
        try:
            target = None if cluster.is_locked() else node.name
            time.sleep(max(0, thaw_at - time.time()))
        finally:
            _signal(children, signal.SIGCONT)
            node.signal(signal.SIGCONT)
        return Fault("freeze", Effect.OUT_OF_TOUCH, began, time.time(), target)


def cut(cluster, dice):
    slot = dice.choice(cluster.slots)
    began = time.time()
    dice.choice(slot.proxies).cut()
    return Fault("cut", Effect.OUT_OF_TOUCH, began, time.time(), slot.name)


def stall(cluster, dice):
    """Silence. Then what was sent arrives late or, half the time, never."""
    slot = dice.choice(cluster.slots)
    proxy = dice.choice(slot.proxies)
    with slot.locks["stall"]:
        began = time.time()
        proxy.stall()
        time.sleep(cluster.lease * dice.uniform(0.1, 2.2))
        if dice.random() < 0.5:
            proxy.cut()
        proxy.resume()
        return Fault("stall", Effect.OUT_OF_TOUCH, began, time.time(), slot.name)


def restart_store(cluster, dice):
    """Half are crashes."""
    server = dice.choice(cluster.servers)
    with cluster.server_lock:
        began = time.time()
        dice.choice([server.stop, server.kill])()
        server.start()
        return Fault("restart-store", Effect.OUT_OF_TOUCH, began, time.time())


def _database_fault(kind, cluster, dice, begin, end):
    """Keep the database in trouble for up to one and a half leases. A broker stays up."""
    with cluster.server_lock:
        began = time.time()
        begin()
        time.sleep(cluster.lease * dice.uniform(0.2, 1.5))
        end()
        return Fault(kind, Effect.OUT_OF_TOUCH, began, time.time())


def database_down(cluster, dice):
    return _database_fault("database-down", cluster, dice, cluster.servers[0].stop, cluster.servers[0].start)


def database_read_only(cluster, dice):
    begin, end = partial(administer, "refuse writes"), partial(administer, "accept writes")
    return _database_fault("database-read-only", cluster, dice, begin, end)


def database_full(cluster, dice):
    def begin():
        administer("limit connections")
        for slot in cluster.slots:
            slot.proxies[0].cut()  # The limit applies only to new connections.

    return _database_fault("database-full", cluster, dice, begin, partial(administer, "allow connections"))


def flush(cluster, dice):
    """The broker loses every message."""
    with cluster.server_lock:
        began = time.time()
        cluster.servers[1].lose_data()
        return Fault("flush", Effect.MESSAGES_LOST, began, time.time())


# Each fault, its share of the deck, and whether it needs a server.
FAULTS = {
    "kill-executor": (kill_executor, 10, False),
    "kill-supervisor": (kill_supervisor, 2, False),
    "kill-worker": (kill_worker, 2, False),
    "kill-producer": (kill_producer, 2, False),
    "kill-at-commit": (kill_at_commit, 2, False),
    "stop-worker": (stop_worker, 2, False),
    "freeze": (freeze, 2, False),
    "cut": (cut, 12, True),
    "stall": (stall, 4, True),
    "restart-store": (restart_store, 2, True),
    "database-down": (database_down, 1, True),
    "database-read-only": (database_read_only, 1, True),
    "database-full": (database_full, 1, True),
    "flush": (flush, 2, True),
}


def deal(dice, kinds, count):
    """One of each kind first, so that even a short run has them all."""
    dealt, deck = [], list(kinds)
    while deck and len(dealt) < count:
        dice.shuffle(deck)
        dealt += deck
        deck = [kind for kind in kinds for _ in range(FAULTS[kind][1])]
    return [FAULTS[kind][0] for kind in dealt[:count]]
