import socket

from tests.support.servers.base import HOST
from tests.support.servers.mariadb import MariaDB


class MySQL(MariaDB):
    package = "mysql-server"

    def initialize(self):
        self._run("mysqld", *self._storage, "--initialize-insecure", "--innodb-flush-method=nosync")

    def command(self):
        return [self.program("mysqld"), *self._storage, *self._options, "--mysqlx=OFF"]

    def ready(self):
        try:
            with socket.create_connection((HOST, self.port), timeout=1) as connection:
                return b"password" in connection.recv(128)  # The greeting names an authentication plugin.
        except OSError:
            return False

    @property
    def _storage(self):
        folders = [f"--datadir={self.directory / 'data'}", f"--tmpdir={self.directory}"]
        return ["--no-defaults", *folders, "--secure-file-priv=NULL"]
