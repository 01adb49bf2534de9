"""Runs test_canvas.py and test_tasks.py from Celery's source distribution on both workers, and compares them."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tarfile
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

from tests.support.servers import Postgres, Redis
from tests.support.servers.base import HOST

TESTS = ["t/integration/test_canvas.py", "t/integration/test_tasks.py"]
WORKERS = {
    "celery": "-m celery --app celery_suite.app worker --concurrency 4 --without-gossip --without-mingle",
    "queue_work": "-m django queue_work --processes 4",
}
TARGET = 0.95
ONLY_FOR_REDIS = "requires redis"  # The reason for which Celery's tests skip themselves.
TESTS_FAILED = 1  # Any higher exit status of pytest means that it did not run all the tests.


def parse_arguments():
    parser = argparse.ArgumentParser(prog="bin/celery-suite", description=__doc__)
    parser.add_argument("--store", choices=["redis", "postgresql"], default="redis", help="queue_work's store")
    parser.add_argument("--results", choices=["redis", "tables"], default="redis", help="queue_work's result backend")
    parser.add_argument("--only", choices=WORKERS, help="run one worker, and compare with the other's last report")
    parser.add_argument("--folder", type=Path, default=Path(sys.prefix) / "suite", help="for sources, logs and reports")
    parser.add_argument("-k", default="", help="select tests, as in pytest")
    return parser.parse_args()


def download(folder):
    """Return the folder of the tests of the installed Celery. Only `t/` is unpacked, so that Celery stays in use."""
    name = f"celery-{version('celery')}"
    if not (folder / name).exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary=celery"]
        subprocess.run([*pip, f"--dest={folder}", f"celery=={version('celery')}"], check=True)
        with tarfile.open(folder / f"{name}.tar.gz") as archive:
            wanted = [each for each in archive if each.name.startswith((f"{name}/t/", f"{name}/pyproject.toml"))]
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.4 added the filters.
            archive.extractall(folder, wanted)
    return folder / name


def start_servers(worker, arguments, source, stack):
    """Return the environment for the worker and the tests."""
    redis = stack.enter_context(Redis(save=""))
    settings = {"CELERY_BROKER_URL": redis.url, "CELERY_RESULT_BACKEND": redis.url}
    if worker == "queue_work":
        settings["CELERY_BROKER_URL"] = "django-jobs://"
        settings["INSTALLED_APPS"] = ["django_jobs", "django_jobs.contrib.celery"]
        settings["DATABASES"] = {"default": stack.enter_context(Postgres(fsync="off")).create_database("suite")}
        if arguments.store == "redis":
            settings["JOBS"] = {"DEFAULT": "redis", "CONNECTIONS": {"redis": {"DRIVER": "redis", "URL": redis.url}}}
        if arguments.results == "tables":
            settings["CELERY_RESULT_BACKEND"] = "django-jobs://"
    # Celery prefers its environment variables to its settings, and they may name a real broker.
    return {name: value for name, value in os.environ.items() if not name.startswith("CELERY_")} | {
        "DJANGO_SETTINGS_MODULE": "celery_suite.settings",
        "SUITE_SETTINGS": json.dumps(settings),
        "TEST_BROKER": settings["CELERY_BROKER_URL"],
        "TEST_BACKEND": settings["CELERY_RESULT_BACKEND"],
        "REDIS_HOST": HOST,
        "REDIS_PORT": str(redis.port),
        "PYTHONPATH": os.pathsep.join([str(source), os.environ["PYTHONPATH"]]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.STDOUT, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def run_suite(worker, arguments, source):
    with ExitStack() as stack:
        options = {"env": start_servers(worker, arguments, source, stack), "cwd": source}
        if worker == "queue_work":
            subprocess.run([sys.executable, "-m", "django", "migrate", "--verbosity=0"], check=True, **options)
        log = stack.enter_context((source / f"{worker}.log").open("w"))
        process = stack.enter_context(running([sys.executable, *WORKERS[worker].split()], stdout=log, **options))
        plugins = ["-p", "celery_suite.plugin", "-p", "celery.contrib.pytest", "-p", "pytest_timeout"]
        report = source / f"{worker}.xml"
        output = ["-q", "--tb=no", "--disable-warnings", f"--junit-xml={report}"]
        command = [sys.executable, "-m", "pytest", *plugins, *output, "-k", arguments.k, *TESTS]
        status = subprocess.run(command, **options).returncode
        if status > TESTS_FAILED or process.poll() is not None:
            if report.exists():
                print(*(error.text for error in ElementTree.parse(report).iter("error")), sep="\n")
                report.unlink()  # A later run must not compare with half a report.
            cause = f"pytest's status is {status}" if status > TESTS_FAILED else f"the worker exited. See {log.name}"
            sys.exit(f"The tests on {worker} did not run to their end: {cause}.")


def problems_in(report):
    """Return each test's name with what went wrong, or with "" if it passed."""
    problems = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname').removeprefix('t.integration.')}.{case.get('name')}"
        found = (each.get("message") or each.tag for each in case if each.tag in ("failure", "error", "skipped"))
        problems[name] = problems.get(name) or next(found, "")
    return problems


def compare(source):
    theirs, ours = (problems_in(source / f"{worker}.xml") for worker in WORKERS)
    expected = [name for name in ours if theirs.get(name) == ""]
    if skipped := [name for name in expected if ours[name].lower().startswith(ONLY_FOR_REDIS)]:
        print(f"{len(skipped)} tests run only with Redis as the result backend, and are left out.")
        expected = [name for name in expected if name not in skipped]
    missed = [name for name in expected if ours[name]]
    for name in missed:
        print(f"{name}\n    {ours[name].splitlines()[0][:200]}")
    passed = len(expected) - len(missed)
    total = len(ours) - len(skipped)
    print(f"Of {total} tests, {len(expected)} pass on celery worker. {passed} of those pass on queue_work.")
    return passed > 0 and passed >= TARGET * len(expected)


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # This stops the servers too.
    source = download(arguments.folder.resolve())
    for worker in [arguments.only] if arguments.only else WORKERS:
        run_suite(worker, arguments, source)
    if all((source / f"{worker}.xml").exists() for worker in WORKERS) and not compare(source):
        sys.exit(f"That is under {TARGET:.0%}. The workers' logs are in {source}.")


main()
