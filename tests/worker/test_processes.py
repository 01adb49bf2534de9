"""A job behaves as it does in manage.py shell, whatever the job before it did."""

import json
import multiprocessing
import os
import subprocess
import time
from importlib import import_module
from pathlib import Path

import psutil
import pytest

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from tests.sample.jobs.basic import held, nap
from tests.sample.jobs.faults import Die
from tests.support.processes import ROOT, is_alive
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("sqlite")
both_start_methods = pytest.mark.parametrize("method", ["--start-method=spawn", "--start-method=fork"])

PROGRAMS = ROOT / "tests" / "sample" / "programs"


@pytest.fixture
def jobs(project):
    project.configure(MODULES=["tests.sample.programs.process_jobs"])
    return import_module("tests.sample.programs.process_jobs")


def test_each_executor_loads_the_project_through_manage_py(project, journal, jobs):
    (project.folder / "extra").mkdir()
    (project.folder / "extra" / "flavoured.py").write_text("from tests.settings import *\nFLAVOUR = 'mint'")
    dispatch_many([jobs.describe_process.job(), Die.options(max_crashes=0).job("exit"), jobs.describe_process.job()])
    flags = ["--stop-when-empty", "--settings=flavoured", "--pythonpath", project.folder / "extra"]

    assert project.python(PROGRAMS / "manage.py", "its own option", "queue_work", *flags).wait() == 0

    first, second = journal.entries("process")
    assert first["pid"] != second["pid"]
    for seen in (first, second):
        assert seen["imported_by"] == seen["pid"]
        assert seen["set_up_by"] == "its own option"
        assert seen["flavour"] == "mint"
        assert seen["start_method"] == multiprocessing.get_start_method()


@pytest.mark.parametrize("settings_from", ["module", "configure"])
def test_under_call_command_executors_have_the_callers_settings(project, journal, jobs, settings_from):
    jobs.describe_process.dispatch()

    assert project.python(PROGRAMS / "embedded_worker.py", settings_from).wait() == 0

    [seen] = journal.entries("process")
    assert seen["flavour"] == "overridden"


@both_start_methods
def test_an_executor_exits_as_python_does_and_runs_only_its_own_exit_hooks(project, journal, jobs, method):
    dispatch_many([jobs.leave_work_for_the_exit.job(), jobs.describe_process.job()])

    worker = project.drain(method, "--memory", 1)  # Each job gets a new executor.

    [pool] = journal.entries("pool")
    assert worker.stderr == ""
    assert journal.entries("thread")[0]["at"] < journal.entries("job hook")[0]["at"]
    assert (project.folder / "unclosed").read_text() == "buffered"
    assert not is_alive(pool["child"])
    assert journal.entries("process")[0]["has_folder"]
    assert {hook["imported_by"] - hook["pid"] for hook in journal.entries("import hook")} == {0}


@pytest.mark.stores("postgresql")
@both_start_methods
def test_a_jobs_pool_does_not_inherit_the_last_jobs_connection(project, journal, jobs, method):
    dispatch_many([jobs.query_here.job(), jobs.query_in_a_pool.job(), jobs.query_here.job()])

    project.drain(method, settings=project.with_database(CONN_MAX_AGE=None))

    before, after = journal.entries("session")
    assert before["session"] not in journal.entries("pool sessions")[0]["sessions"]
    assert after["session"] == before["session"]


@pytest.mark.stores("postgresql")
def test_a_pool_that_does_not_fork_can_set_django_up(project, journal, jobs):
    jobs.query_in_a_new_process.dispatch()

    project.drain()

    [session] = journal.entries("pool sessions")[0]["sessions"]
    assert session != jobs.backend_pid()


@both_start_methods
def test_a_printed_line_shows_while_the_job_runs(project, jobs, method):
    jobs.print_and_wait.dispatch()

    worker = project.worker(method, env={"PYTHONUNBUFFERED": ""})

    wait_until(lambda: "half way" in worker.stdout, timeout=30)


def test_a_debugger_suspends_the_timeout_until_the_job_continues(project, journal, jobs):
    os.mkfifo(keyboard_path := project.folder / "keyboard")
    jobs.debug_then_hang.dispatch()

    with open(keyboard_path, "r+b", buffering=0) as keyboard:
        worker = project.worker(prefix=["sh", "-c", f'exec "$@" < "{keyboard_path}"', "sh"])
        worker.wait_for_output("(Pdb)")
        time.sleep(4)  # Longer than the timeout and the wait before a kill.
        keyboard.write(b"p answer * 1000\ncontinue\n")
        failed = wait_until(FailedJob.objects.first, timeout=30)

    assert "42000" in worker.stdout
    assert len(journal.entries("continued")) == 1
    assert failed.exception_type == "JobTimeout"


@both_start_methods
def test_coverage_measures_executors(project, jobs, method):
    jobs.covered.dispatch()
    worker = ["-m", "django", "queue_work", "--stop-when-empty", method]

    for arguments in (["run", "-p", "--branch", f"--source={PROGRAMS}", *worker], ["combine"], ["json"]):
        assert project.python("-m", "coverage", *arguments, cwd=project.folder).wait() == 0

    lines = Path(jobs.__file__).read_text().splitlines()
    measured = json.loads((project.folder / "coverage.json").read_text())["files"][jobs.__file__]["executed_lines"]
    assert lines.index('    return "this line is measured"') + 1 in measured


def test_what_a_job_leaves_in_its_process_is_undone(project, journal, jobs):
    jobs.describe_state.dispatch()
    for name in jobs.MESSES:
        dispatch_many([jobs.make_a_mess.job(name), jobs.describe_state.job()])

    worker = project.drain()

    first, *later = [entry["state"] for entry in journal.entries("state")]
    assert dict(zip(jobs.MESSES, later, strict=True)) == dict.fromkeys(jobs.MESSES, first)
    assert worker.stdout.count("state described") == 1 + len(jobs.MESSES)
    assert set(FailedJob.objects.values_list("exception", flat=True)) == {f"ValueError: {name}" for name in jobs.MESSES}


def test_with_threads_new_jobs_avoid_a_process_whose_directory_has_changed(project, journal, jobs):
    held.dispatch()
    worker = project.worker("--threads", 2)
    journal.wait_for("started")
    jobs.make_a_mess.dispatch("directory")
    worker.wait_for_output(" failed ")

    jobs.describe_state.dispatch()

    assert journal.wait_for("state")[0]["state"][0] == str(ROOT)


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_a_connection_is_reused_until_a_job_changes_its_session(project, journal, jobs):
    dispatch_many([jobs.use_a_temporary_table.job()] * 2 + [jobs.note_connection.job()] * 2)

    project.drain()

    assert len(journal.entries("finished")) == 2
    assert len({entry["id"] for entry in journal.entries("connection")}) == 1


@pytest.mark.stores("postgresql")
def test_a_changed_session_does_not_return_to_the_pool(project, journal, jobs):
    dispatch_many([jobs.use_a_temporary_table.job()] * 3)

    project.drain(settings=project.with_database(OPTIONS={"pool": {"min_size": 1, "max_size": 1}}))

    assert len(journal.entries("finished")) == 3


def test_jobs_and_timeouts_work_after_a_job_applies_gevents_patch(project, journal, jobs):
    dispatch_many([jobs.patch_with_gevent.job(), nap.job(0.1), nap.options(timeout=1, tries=1).job(600), nap.job(0)])

    project.drain()

    assert len(journal.entries("finished")) == 2
    assert FailedJob.objects.get().exception_type == "JobTimeout"


@pytest.mark.parametrize("kind", ["lock", "semaphore"])
def test_a_job_that_waits_for_a_leaked_lock_is_not_blamed_unless_it_does_so_alone(project, journal, jobs, kind):
    dispatch_many([jobs.leak_the_lock.job(kind), jobs.take_the_lock.job(kind, 1), jobs.take_the_lock.job(kind, 2)])

    project.drain()

    assert journal.labels("finished") == [1]
    assert FailedJob.objects.get().exception_type == "JobTimeout"


def test_gevents_monkey_patch_is_refused(project):
    worker = project.python(PROGRAMS / "manage.py", "gevent", "queue_work")

    assert worker.wait() == 1
    assert "cannot run with gevent's monkey patch" in worker.stderr


@both_start_methods
def test_gevents_monkey_patch_is_refused_when_a_view_applies_it(project, method):
    settings = {"ROOT_URLCONF": "tests.sample.programs.gevent_urls"}

    worker = project.python("-m", "django", "queue_work", "--stop-when-empty", method, settings=settings)

    assert worker.wait() == 1
    assert "cannot run with gevent's monkey patch" in worker.stderr


def test_the_worker_runs_as_process_one_without_dev_shm(project, journal, jobs):
    container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    container += ["sh", "-c", 'mount -t tmpfs -o ro none /dev/shm && exec "$@"', "sh"]
    if not psutil.LINUX or subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("This user cannot create namespaces.")
    dispatch_many(jobs.leave_an_orphan.job() for _ in range(5))

    outside = project.worker(prefix=container)
    journal.wait_for("orphan", 5)

    [supervisor] = psutil.Process(outside.pid).children()
    wait_until(lambda: len(supervisor.children()) == 1, message="the fork server to be the only child")
    supervisor.terminate()
    assert outside.wait() == 0
