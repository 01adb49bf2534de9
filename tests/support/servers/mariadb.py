import socket
from importlib.util import find_spec

from tests.support.servers.base import HOST, Server, ServerMissing


class MariaDB(Server):
    package = "mariadb-server"
    account = "mysql"

    def initialize(self):
        if not find_spec("MySQLdb"):
            raise ServerMissing(
                "mysqlclient is not installed. Install it with: "
                "apt-get install gcc libmariadb-dev pkg-config python3-dev && pip install mysqlclient"
            )
        options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
        self._run("mariadb-install-db", *self._storage, *options, "--innodb-flush-method=nosync")

    def command(self):
        return [self.program("mariadbd"), *self._storage, *self._options]

    def ready(self):
        try:
            with socket.create_connection((HOST, self.port), timeout=1) as connection:
                return b"MariaDB" in connection.recv(128)
        except OSError:
            return False

    def create_database(self, name):
        """Create a database with Debian's defaults, which ignore case, and return its entry for DATABASES."""
        statement = f"CREATE DATABASE {name} CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci"
        self._run("mariadb", "--no-defaults", f"--host={HOST}", f"--port={self.port}", "--user=root", "-e", statement)
        return {"ENGINE": "django.db.backends.mysql", "NAME": name, "USER": "root", "HOST": HOST, "PORT": self.port}

    @property
    def _options(self):
        settings = {"bind_address": HOST, "port": self.port, "socket": self.directory / "socket"}
        return [f"--{name}={value}" for name, value in (settings | self.settings).items()]

    @property
    def _storage(self):
        # Servers that share a tmpdir delete each other's temporary tables as they start.
        folders = [f"--datadir={self.directory / 'data'}", f"--tmpdir={self.directory}"]
        return ["--no-defaults", *folders, "--innodb-log-file-size=32M"]
