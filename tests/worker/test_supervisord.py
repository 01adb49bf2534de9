"""The Supervisor file in docs/deployment.md, under a real supervisord."""

import getpass
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from django_jobs.worker.controls import live_workers, request_restart
from tests.sample.jobs.basic import held
from tests.support.processes import ROOT, is_alive
from tests.support.servers import wait_until
from tests.support.stores import unavailable
from tests.worker.releases import Site

DAEMON = """
[supervisord]
nodaemon=true
logfile=%(here)s/supervisord.log
pidfile=%(here)s/supervisord.pid
childlogdir=%(here)s
[unix_http_server]
file=%(here)s/s
[supervisorctl]
serverurl=unix://%(here)s/s
[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
"""


def documented_program(site):
    text = re.search(r"```ini\n(\[program:.*?)```", (ROOT / "docs" / "deployment.md").read_text(), re.DOTALL)[1]
    text = text.replace("/srv/shop/venv/bin/python", sys.executable).replace("user=shop", f"user={getpass.getuser()}")
    return text.replace("/srv/shop", str(site.root)).replace("/var/log/shop", str(site.root))


@pytest.mark.stores("redis")
def test_restarts_kills_and_stops_lose_no_job_and_leave_no_process(project, journal, tmp_path_factory):
    if not shutil.which("supervisord"):
        unavailable("supervisord was not found. Install it with: apt-get install supervisor")
    project.configure(LEASE=3)
    site = Site(project)
    site.release(1)
    file = tmp_path_factory.mktemp("s") / "supervisord.conf"  # A socket's path must be short.
    file.write_text(DAEMON + documented_program(site))
    own_python = ["sh", "-c", 'shift; exec "$@"', "sh"]
    daemon = site.start("supervisord", "-c", file, prefix=own_python, cwd=site.root)
    seen = set()

    def occupy_all(gate):
        dispatch_many([held.job(gate)] * 4)
        journal.wait_for("started", 4, timeout=60, label=gate)
        seen.update(member.pid for member in daemon.descendants())
        return {child.pid for child in psutil.Process(daemon.pid).children()}

    def finish_when_all_are_stopping(gate, times):
        logs = list(site.root.glob("jobs_*.log"))
        wait_until(lambda: sum(log.read_text().count("Stopping") for log in logs) == 4 * times, timeout=30)
        journal.open_gate(gate)

    def control(action, gate, times):
        with subprocess.Popen(["supervisorctl", "-c", file, action, "jobs:*"]) as command:
            try:
                finish_when_all_are_stopping(gate, times)
            finally:
                journal.open_gate(gate)
        assert command.returncode == 0

    pids = occupy_all("deploy")
    site.release(2)
    request_restart()
    finish_when_all_are_stopping("deploy", 1)
    site.dispatch()
    assert occupy_all("restart") == pids
    assert journal.labels() == [2]

    control("restart", "restart", 2)
    assert occupy_all("kill").isdisjoint(pids)

    victim = psutil.Process(live_workers()[0].pid)
    family = victim.children(recursive=True)
    victim.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(is_alive(member.pid) for member in family))
    journal.open_gate("kill")
    project.wait_until_empty()

    occupy_all("stop")
    control("stop", "stop", 3)

    gates = ["deploy", "restart", "kill", "stop"] * 4
    assert sorted(journal.labels("finished")) == sorted(gates)
    assert sorted(journal.labels("started")) == sorted([*gates, "kill"])
    assert project.stats() == (0, 0, 0)
    assert FailedJob.objects.count() == 0
    assert list(filter(is_alive, seen)) == []
    assert daemon.stop() == 0
