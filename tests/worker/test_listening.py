import os
import signal

import pytest

from tests.sample.jobs.basic import held
from tests.support.processes import is_alive
from tests.support.servers import wait_until
from tests.worker.releases import JOBS, Site

pytestmark = pytest.mark.stores("sqlite")


@pytest.fixture
def site(project):
    site = Site(project)
    site.release(1)
    return site


def test_edits_are_picked_up_between_jobs_and_syntax_errors_are_survived(site, journal):
    jobs, helper = site.current / "shop" / "jobs.py", site.current / "shop_helper.py"
    jobs.write_text("def (")
    site.dispatch()
    held.dispatch()
    listener = site.start("manage.py", "queue_listen", env={"PYTHONDONTWRITEBYTECODE": ""})
    listener.wait_for_output("The worker has failed")
    jobs.write_text(JOBS)
    journal.wait_for("started")

    # This edit keeps the file's size and second, so Python's bytecode cache sees no change.
    written = helper.stat().st_mtime_ns
    helper.write_text("VERSION = 2\n")
    os.utime(helper, ns=(written, written ^ 1))
    listener.wait_for_output("Stopping")
    site.dispatch()
    journal.open_gate()
    journal.wait_for("ran", 2)

    helper.write_text("VERSION = (")
    wait_until(lambda: listener.stdout.count("The worker has failed") > 1, timeout=30)
    site.dispatch()
    helper.write_text("VERSION = 3\n")

    assert [run["label"] for run in journal.wait_for("ran", 3)] == [1, 2, 3]
    assert len(journal.entries("started")) == 1
    assert len(journal.entries("finished")) == 1
    assert "SyntaxError" in listener.stderr
    assert listener.stop() == 0


def test_a_new_jobs_module_is_found_and_flags_reach_the_worker(site, journal):
    (site.current / "shop" / "jobs.py").unlink()
    listener = site.start("manage.py", "queue_listen", "--max-jobs", 1, "--json")
    listener.wait_for_output('"started"')

    (site.current / "shop" / "jobs.py").write_text(JOBS)
    listener.wait_for_output('"stopped"')
    site.dispatch()

    assert listener.wait() == 0
    assert journal.labels() == [1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_lets_the_job_finish_and_leaves_no_process(site, journal, number):
    held.dispatch()
    listener = site.start("manage.py", "queue_listen")
    journal.wait_for("started")
    family = listener.descendants()

    os.killpg(listener.pid, number)
    listener.wait_for_output("Stopping")
    journal.open_gate()

    assert listener.wait() == (-number if number == signal.SIGKILL else 0)
    wait_until(lambda: not any(is_alive(member.pid) for member in family), timeout=30)
    assert len(journal.entries("finished")) == 1
    assert site.project.stats() == (0, 0, 0)
    assert listener.stderr == ""


def test_a_bad_flag_ends_it_at_once(project):
    listener = project.manage("queue_listen", "--threads", "many")

    assert listener.wait() == 2
    assert "--threads must be" in listener.stderr
