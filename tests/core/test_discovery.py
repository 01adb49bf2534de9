"""Jobs and schedules that are declared outside an app's jobs.py."""

import json
import logging
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.conf import settings

from django_jobs import schedule
from django_jobs.features.schedules.declaring import declared
from django_jobs.features.schedules.unimported import modules_with_unseen_schedules
from django_jobs.models import FailedJob, QueuedJob
from django_jobs.testing import fake
from tests.sample.jobs.basic import mark

pytestmark = pytest.mark.stores("sqlite")
needs_deferred_annotations = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


@pytest.fixture
def shop(project):
    """A project whose processes can import what is in tests/core/apps."""
    shutil.copytree(Path(__file__).parent / "apps", project.folder, dirs_exist_ok=True)
    project.configure(UNKNOWN_JOB_WAIT=0)
    return project


def run_script(project, name):
    script = project.python(str(project.folder / name))
    script.wait()
    return script


def test_a_job_in_any_importable_module_runs(shop, journal):
    assert run_script(shop, "dispatch_tasks.py").stderr == ""

    check = shop.manage("queue_check")
    assert check.wait() == 0, check.stdout
    shop.drain("--processes", 1, "--threads", 4)
    shop.drain("--queue", "closures")

    assert sorted(journal.labels()) == ["class", "sent closure", "sent first", "sent second", "wrapped"]
    assert not FailedJob.objects.exists()


def test_a_worker_imports_no_module_whose_name_was_signed_with_another_key(shop, journal):
    run_script(shop, "dispatch_tasks.py")
    other_key = {"SECRET_KEY": "another key"}

    assert "SECRET_KEY" in shop.manage("queue_check", settings=other_key).stdout
    shop.drain(settings=other_key)

    assert len(journal.entries("imported")) == 1
    assert ["SECRET_KEY" in failed.exception for failed in FailedJob.objects.all()] == [True] * 4


def test_no_job_runs_from_a_module_whose_import_failed_halfway(shop, journal):
    run_script(shop, "dispatch_tasks.py")
    with (shop.folder / "shop/tasks.py").open("a") as source:
        source.write("import no_such_package\n")

    shop.drain("--processes", 1)

    assert journal.labels() == []
    assert ["no_such_package" in failed.exception for failed in FailedJob.objects.all()] == [True] * 4


def test_a_job_that_every_process_declares_at_start_up_stores_no_module(project):
    mark.dispatch()

    assert "module" not in json.loads(QueuedJob.objects.get().envelope)


def test_a_job_in_a_script_runs_there_but_is_not_queued(shop):
    script = run_script(shop, "declares_in_main.py")

    assert script.stdout == "hello\n"
    assert "No worker can import __main__.greet" in script.stderr
    assert not QueuedJob.objects.exists()


def test_a_job_in_the_shell_is_not_queued(project):
    shell = project.manage("shell", "-c", "from django_jobs import job; job(lambda: None).dispatch()")

    assert "No worker can import" in shell.stderr
    assert not QueuedJob.objects.exists()


def test_a_job_inside_a_function_is_not_queued(shop):
    script = shop.script("from shop.services import view; view()")

    assert script.wait() == 1
    assert "No worker can import shop.services.view.<locals>.local" in script.stderr


def test_a_schedule_in_a_module_that_is_not_imported_is_reported(shop):
    installed = {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "shop"]}

    assert "W042) shop.periodic calls schedule()" in shop.manage("check", settings=installed).stderr
    assert shop.manage("check", settings=installed | {"JOBS": {"MODULES": ["shop.periodic"]}}).stderr == ""


@pytest.mark.parametrize(
    ("source", "is_reported"),
    [
        ("from django_jobs import schedule\nif True:\n    schedule('check', every=60)", True),
        ("from django_jobs import schedule as repeat\nfor name in ['check']:\n    repeat(name, every=60)", True),
        ("import django_jobs\nALL: list = [django_jobs.schedule('check', every=60)]", True),
        ("from django_jobs import schedule\ndef test_it():\n    schedule('check', every=60)", False),
        ("from django_jobs import job\nfrom planner import schedule\nschedule('lunch')", False),
        ("from django_jobs import schedule\nschedule(", False),
    ],
)
def test_a_schedule_beside_the_projects_urls_is_found_in_any_statement(
    source, is_reported, tmp_path, settings, monkeypatch
):
    (tmp_path / "periodic.py").write_text(source)
    monkeypatch.setitem(sys.modules, "config", SimpleNamespace(__path__=[str(tmp_path)]))
    settings.ROOT_URLCONF = "config.urls"

    assert ("config.periodic" in modules_with_unseen_schedules()) == is_reported


def test_a_schedule_that_is_declared_after_start_up_is_reported(caplog):
    declared.remove(schedule(mark, every=60, name="late"))

    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert "No worker will run the schedule 'late'" in record.message


@needs_deferred_annotations
def test_annotations_may_name_classes_that_exist_only_for_type_checkers(shop, journal):
    tasks = {"TASKS": {"default": {"BACKEND": "django_jobs.contrib.tasks.JobsBackend"}}}
    script = shop.script("import deferred_annotations as module; module.dispatch_all()", settings=tasks)
    assert script.wait() == 0, script.stderr

    shop.drain(settings=tasks)

    expected = {"function", "hook", "class", "dataclass", "partial", "closure", "task", "listener", "notification"}
    assert sorted(journal.labels()) == sorted(expected)


@needs_deferred_annotations
def test_fake_decorates_a_function_with_such_annotations():
    @fake()
    def test(queue: FakeQueue) -> Missing:  # noqa: F821
        return queue.dispatched

    assert test() == []
