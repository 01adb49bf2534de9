"""Private servers for tests and benchmarks. Standard library only."""

from tests.support.servers.base import HOST, Server, ServerMissing, free_port, kill_tree, process_tree, wait_until
from tests.support.servers.beanstalkd import Beanstalkd
from tests.support.servers.mariadb import MariaDB
from tests.support.servers.mysql import MySQL
from tests.support.servers.postgres import PgBouncer, Postgres
from tests.support.servers.redis import Redis
from tests.support.servers.sqs import Sqs

__all__ = [
    "HOST",
    "Beanstalkd",
    "MariaDB",
    "MySQL",
    "PgBouncer",
    "Postgres",
    "Redis",
    "Server",
    "ServerMissing",
    "Sqs",
    "free_port",
    "kill_tree",
    "process_tree",
    "wait_until",
]
