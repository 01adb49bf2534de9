"""Changes the settings of the run's database server, as its administrator."""

from contextlib import closing

from django.db import connections

USER = "chaos"  # Workers and producers connect as this user, because a superuser is exempt from limits.

_STATEMENTS = {
    "postgresql": {
        "create user": [f"CREATE ROLE {USER} LOGIN IN ROLE postgres"],
        "refuse writes": ["ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"],
        "accept writes": ["ALTER SYSTEM RESET default_transaction_read_only", "SELECT pg_reload_conf()"],
        "limit connections": [f"ALTER ROLE {USER} CONNECTION LIMIT 6"],
        "allow connections": [f"ALTER ROLE {USER} CONNECTION LIMIT -1"],
    },
    "mysql": {
        "create user": [f"CREATE USER {USER}", f"GRANT ALL ON project.* TO {USER}"],
        "refuse writes": ["SET GLOBAL read_only = ON"],
        "accept writes": ["SET GLOBAL read_only = OFF"],
        "limit connections": [f"ALTER USER {USER} WITH MAX_USER_CONNECTIONS 6"],
        "allow connections": [f"ALTER USER {USER} WITH MAX_USER_CONNECTIONS 0"],
    },
}


def administer(action):
    with closing(connections.create_connection("default")) as connection, connection.cursor() as cursor:
        for statement in _STATEMENTS[connection.vendor][action]:
            cursor.execute(statement)
