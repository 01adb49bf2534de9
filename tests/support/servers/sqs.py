import http.client
import json
import os
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from tests.support.servers.base import HOST, Server, ServerMissing


def keep_away_from_aws():
    """For this process and those that it starts: dummy keys, no profile and no metadata lookup."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_ENDPOINT_URL=f"http://{HOST}:1",  # For a client that names no endpoint.
    )


class Sqs(Server):
    """Moto behind strict_sqs.py. SQS keeps its messages through an outage, so stop() and kill() only cut it off."""

    package = "moto"

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def command(self):
        if not find_spec("moto"):
            raise ServerMissing("moto was not found. Install it with: pip install --group sqs-server")
        keep_away_from_aws()
        return [sys.executable, "-P", Path(__file__).with_name("strict_sqs.py"), HOST, str(self.port)]

    def control(self, **changes):
        """Set attributes of the layer's `Quirks`, or `reset` them. Gives how often each action has been called."""
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=30)) as connection:
            connection.request("PUT", "/", json.dumps(changes))
            return json.load(connection.getresponse())

    def ready(self):
        try:
            return self.control() is not None
        except OSError:
            return False

    def start(self):
        super().start()
        self.control(is_down=False)

    def stop(self):
        if self.running:
            self.control(is_down=True)

    kill = stop

    def lose_data(self):
        super().kill()  # The stand-in keeps its messages in memory.
        self.start()

    def close(self):
        super().kill()
        super().close()
