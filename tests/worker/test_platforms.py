"""What macOS and Windows would run, as far as Linux can show it."""

import signal

import pytest
from django.core.management import CommandError, call_command

from django_jobs import dispatch_many
from django_jobs.models import FailedJob
from tests.sample.factories import NoteFactory
from tests.sample.jobs.basic import held, mark
from tests.sample.jobs.faults import Die, Hang, hang_async
from tests.sample.jobs.flows import deposit
from tests.sample.jobs.workers import meet, meet_async
from tests.sample.models import Note
from tests.support.processes import is_alive
from tests.support.servers import wait_until

pytestmark = pytest.mark.stores("sqlite")

WITHOUT_UNIX = """
import os, signal, socket, sys

for module, names in {
    os: "fork forkpty setsid setpgid getpgid killpg register_at_fork getuid geteuid wait3 wait4",
    signal: "SIGKILL SIGUSR1 SIGUSR2 SIGCHLD SIGCONT SIGSTOP SIGHUP SIGQUIT SIGALRM SIGPIPE "
            "alarm setitimer pthread_kill pthread_sigmask",
    socket: "send_fds recv_fds MSG_DONTWAIT",
}.items():
    for name in names.split():
        delattr(module, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios"]))

# On Windows os.kill() ends a process outright, and so does multiprocessing's kill().
kill = os.kill
os.kill = lambda pid, number: kill(pid, 9 if number == signal.SIGTERM else number)
from multiprocessing import popen_fork
popen_fork.Popen.kill = popen_fork.Popen.terminate
"""
WITHOUT_A_FORK_SERVER = "from django_jobs.worker import config; config.CAN_FORK_SAFELY = False"
HANGING_BOOT = """
import os, time
from tests.support.journal import record
if os.environ.setdefault("SUPERVISOR", str(os.getpid())) != str(os.getpid()):
    record("booting")
    time.sleep(600)
"""


def failures():
    return sorted(FailedJob.objects.values_list("exception_type", flat=True))


@pytest.mark.stores("postgresql")
def test_as_on_macos_executors_time_out_crash_use_threads_and_stop_gracefully(project, journal):
    (project.folder / "sitecustomize.py").write_text(WITHOUT_A_FORK_SERVER)
    dispatch_many([meet.job(2), meet_async.job(2)])
    worker = project.worker("--start-method", "spawn", "--threads", 2)
    project.wait_until_empty()
    for job, how in ((Hang, "native"), (Die, "segfault")):
        job.options(max_crashes=0).dispatch(how)
        project.wait_until_empty(timeout=60)
    held.dispatch()
    journal.wait_for("started", label="gate")
    family = worker.descendants()

    worker.signal(signal.SIGTERM, everyone=True)
    worker.wait_for_output("Stopping")
    journal.open_gate()

    assert worker.wait() == 0
    assert journal.labels("finished") == ["gate"]
    assert failures() == ["JobCrashed", "JobTimeout"]
    wait_until(lambda: not any(is_alive(member.pid) for member in family))


def test_an_executor_that_hangs_as_it_loads_does_not_hold_up_a_stop(project, journal):
    (project.folder / "hanging_boot.py").write_text(HANGING_BOOT)
    worker = project.worker("--start-method", "spawn", settings={"JOBS": {"MODULES": ["hanging_boot"]}})
    [executor] = journal.wait_for("booting")

    assert worker.stop() == 0
    assert not is_alive(executor["pid"])


@pytest.mark.stores("redis")
def test_dispatch_and_work_need_no_unix_only_name(project, journal):
    (project.folder / "sitecustomize.py").write_text(WITHOUT_UNIX)
    source = """
import os, pkgutil, importlib, django_jobs
assert not hasattr(os, "fork")
for module in pkgutil.walk_packages(django_jobs.worker.__path__, "django_jobs.worker."):
    importlib.import_module(module.name)
from tests.sample.jobs.basic import mark
mark.dispatch("before")
"""
    assert project.script(f"import django_jobs.worker\n{source}").wait() == 0
    dispatch_many([Hang("sleep"), Hang("spin"), hang_async.job(), mark.job("after")])

    project.drain("--memory", 1000, "--health-file", project.folder / "health")

    assert journal.labels() == ["before", "after"]
    assert failures() == ["JobTimeout"] * 3
    assert "cannot fork" in project.manage("queue_work", "--start-method", "fork").stderr


@pytest.mark.stores("sqlite")
def test_a_spawned_executor_uses_the_database_that_a_test_runner_has_put_in_place(project):
    NoteFactory(count=0)
    deposit.dispatch()
    real = project.databases["default"] | {"NAME": str(project.folder / "real.sqlite3")}
    (project.folder / "runner.py").write_text(
        "import django, django.conf, django.core.management\n"
        "if __name__ == '__main__':\n"
        f"    django.conf.settings.DATABASES['default']['NAME'] = {project.databases['default']['NAME']!r}\n"
        "    django.setup()\n"
        "    django.core.management.call_command('queue_work', '--stop-when-empty', '--start-method=spawn')\n"
    )

    runner = project.python(project.folder / "runner.py", settings={"DATABASES": {"default": real}})

    assert runner.wait() == 0
    assert Note.objects.get().count == 1


def test_a_worker_in_a_tests_own_transaction_is_refused(db):
    with pytest.raises(CommandError, match=r"fake\(\)"):
        call_command("queue_work", "--stop-when-empty")
