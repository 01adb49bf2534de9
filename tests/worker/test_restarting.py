import shutil
import signal
import sys

import pytest
from django.db import connections

from django_jobs.worker.controls import request_restart
from django_jobs.worker.reloading import restarting
from django_jobs.worker.reloading.releases import ReleaseLinks
from tests.sample.jobs.basic import held, mark
from tests.support.processes import python_path
from tests.support.proxy import Proxy
from tests.support.servers import wait_until
from tests.worker.releases import Site

pytestmark = pytest.mark.stores("sqlite")


def wait_for_starts(worker, count):
    wait_until(lambda: worker.stdout.count(f"as process {worker.pid}.") == count, timeout=60, message=f"start {count}")


@pytest.mark.parametrize("style", ["resolved", "named"])
def test_a_restart_follows_a_swapped_symlink_and_keeps_the_process_id(project, journal, style):
    site = Site(project)
    first = site.release(1, helper_in="lib")
    # Under a process manager, only full paths can show the link.
    base, cwd = (first, first) if style == "resolved" else (site.current, site.root)
    swap_python = ["sh", "-c", f'shift; unset PWD; exec {base}/venv/bin/python "$@"', "sh"]
    script = "manage.py" if style == "resolved" else base / "manage.py"
    environment = {"PYTHONPATH": python_path(base / "lib")}
    worker = site.start(script, "queue_work", "--grace", 0, cwd=cwd, prefix=swap_python, env=environment)
    site.dispatch()
    held.dispatch()
    journal.wait_for("started")

    site.release(2, helper_in="lib")
    request_restart()
    worker.wait_for_output("Stopping (restart)")
    site.dispatch()
    journal.open_gate()
    journal.wait_for("ran", 2)
    third = site.release(3, helper_in="lib")
    for old in "12":
        shutil.rmtree(site.root / "releases" / old)
    request_restart()
    wait_for_starts(worker, 3)
    site.dispatch()

    runs = journal.wait_for("ran", 3)
    assert [(run["label"], run["dotenv"]) for run in runs] == [(1, "1"), (2, "2"), (3, "3")]
    assert runs[2]["cwd"] == str(third if style == "resolved" else site.root)
    assert runs[2]["prefix"] == str(third / "venv") or sys.prefix == sys.base_prefix
    assert len(journal.entries("started")) == 1
    assert worker.stop() == 0
    assert worker.stdout.count("Working on") == 3


def test_a_signal_during_a_restart_stops_the_worker_for_good(project, journal):
    held.dispatch()
    worker = project.worker()
    journal.wait_for("started")
    request_restart()
    worker.wait_for_output("Stopping (restart)")

    worker.signal(signal.SIGINT)
    journal.open_gate()

    assert worker.wait() == 0
    assert worker.stdout.count("Working on") == 1
    assert len(journal.entries("finished")) == 1


def test_a_restart_that_cannot_happen_says_why(project):
    site = Site(project)
    site.release(1)
    worker = site.start("manage.py", "queue_work")
    wait_for_starts(worker, 1)

    site.current.unlink()
    request_restart()

    assert worker.wait() == 1
    assert f"in {site.current}: No such file" in worker.stderr


@pytest.mark.stores("postgresql", "mariadb")
def test_a_worker_that_starts_without_its_database_restarts_only_for_a_new_request(project, servers, journal):
    def start_cut_off():
        proxy = project.stack.enter_context(Proxy(connections["default"].settings_dict["PORT"]))
        proxy.stall()
        health = project.folder / f"health-{proxy.port}"
        database = project.databases["default"] | {"PORT": proxy.port}
        flags = ("queue_work", "--skip-checks", "--health-file", health)
        worker = project.python("-m", "django", *flags, settings={"DATABASES": {"default": database}})
        wait_until(health.exists, timeout=60)
        return worker, proxy

    early, early_proxy = start_cut_off()
    request_restart()
    late, late_proxy = start_cut_off()
    early_proxy.resume()
    late_proxy.resume()

    wait_for_starts(early, 2)
    wait_for_starts(late, 1)
    mark.dispatch()
    journal.wait_for("ran")
    assert early.stop() == 0
    assert late.stop() == 0
    assert early.stdout.count("(restart)") == 1
    assert late.stdout.count("(restart)") == 0


@pytest.mark.parametrize(
    ("links", "named", "mode", "expected"),
    [
        (["live"], None, 0o755, "live"),
        (["previous", "current"], None, 0o755, "current"),
        (["blue", "current"], "blue", 0o755, "blue"),
        (["blue", "green"], None, 0o755, "releases/1"),
        (["current"], None, 0o777, "releases/1"),
    ],
)
def test_a_link_is_followed_only_if_it_is_clearly_the_one(tmp_path, links, named, mode, expected):
    release = tmp_path / "releases" / "1"
    (release / "src").mkdir(parents=True)
    for name in links:
        (tmp_path / name).symlink_to(release)
    tmp_path.chmod(mode)

    found = ReleaseLinks(release / "src", [f"{tmp_path}/{named}/manage.py"] if named else [])

    assert found.unresolve(f"--x={release}/lib:{release}0") == f"--x={tmp_path}/{expected}/lib:{release}0"
    assert bool(found.warnings) == (links == ["blue", "green"])


@pytest.mark.parametrize(("requested_at", "is_new"), [(99.9, False), (100.1, True)])
def test_a_slow_answer_does_not_make_an_old_request_look_new(monkeypatch, requested_at, is_new):
    now, delays = [101], [2]

    def restart_age():
        age = now[0] - requested_at
        now[0] += delays.pop() if delays else 0.001
        return age

    monkeypatch.setattr(restarting, "restart_age", restart_age)
    monkeypatch.setattr(restarting, "monotonic", lambda: now[0])

    assert restarting.RestartWatch(code_loaded_at=100).is_new(1) is is_new
