import pytest
from celery import bootsteps, signals
from django.conf import settings
from django.core import checks

from django_jobs.contrib.unbridged_celery import check_celery_tasks
from tests.celery_bridge.conftest import BRIDGE, OTHER_APPS

pytestmark = pytest.mark.stores("sqlite")


def found():
    messages = checks.run_checks(tags=["django_jobs"])
    return [f"{each.id.removeprefix('django_jobs.')} {each.msg}" for each in messages if each.id[-3:-1] == "07"]


def test_a_plain_set_up_has_no_problem(app):
    assert found() == []


@pytest.mark.parametrize(
    ("setting", "value", "expected"),
    [
        ("BROKER_URL", "memory://", "W070 Celery's broker is not django-jobs://"),
        ("BROKER_URL", "django-jobs://typo", "E071 Celery's broker is django-jobs://typo"),
        ("RESULT_BACKEND", "rpc://", "E071 The result backend rpc://"),
        ("TASK_PROTOCOL", 1, "E071 Workers read only"),
        ("TASK_SEND_SENT_EVENT", True, "E071 task_send_sent_event is on"),
        ("BEAT_SCHEDULER", "own:Scheduler", "W073 Workers send no periodic task"),
        ("WORKER_MAX_TASKS_PER_CHILD", 100, "W072 Celery's setting worker_max_tasks_per_child"),
    ],
)
def test_a_setting_that_does_not_carry_over_is_reported(project, app, setting, value, expected):
    project.override(**{f"CELERY_{setting}": value})

    [message] = found()
    assert message.startswith(expected)


def test_a_receiver_that_is_never_called_is_reported(app, monkeypatch):
    def warm_up(**kwargs): ...

    monkeypatch.setattr(signals.worker_ready, "receivers", [])
    signals.worker_ready.connect(warm_up)

    [message] = found()
    assert message.startswith("W072 queue_work does not send Celery's signal worker_ready")
    assert "warm_up" in message


def test_a_custom_consumer_and_a_request_class_are_reported(app, tasks, monkeypatch):
    class Orders(bootsteps.ConsumerStep): ...

    monkeypatch.setitem(app.steps, "consumer", {Orders})
    monkeypatch.setattr(type(app.tasks["shop.add"]), "Request", "shop:Request")

    consumer, request = found()
    assert "Orders" in consumer
    assert "the Request class of the task shop.add" in request


def test_an_entry_that_needs_celery_beat_is_reported(project, app):
    project.override(CELERY_BEAT_SCHEDULE={"fast": {"task": "shop.routed", "schedule": 0.1}})

    assert "(django_jobs.W073) Workers cannot compute the times of" in project.manage("check").stderr


def test_a_project_whose_celery_app_is_not_imported_is_told_so(project):
    apps = [*OTHER_APPS, "django_jobs.contrib.celery"]

    assert "(django_jobs.E070)" in project.manage("check", settings=BRIDGE | {"INSTALLED_APPS": apps}).stderr


class TestWithoutTheBridge:
    def test_other_tasks_modules_are_not_reported(self):
        assert "tests.sample" in settings.INSTALLED_APPS
        assert check_celery_tasks() == []

    def test_celery_tasks_are_noted(self, settings):
        settings.INSTALLED_APPS = [*OTHER_APPS, "tests.celery_bridge.shop"]

        [message] = check_celery_tasks()
        assert message.id == "django_jobs.I070"
        assert "tests.celery_bridge.shop" in message.msg

    def test_the_url_alone_is_an_error(self, settings):
        settings.CELERY_BROKER_URL = "django-jobs://"

        assert [message.id for message in check_celery_tasks()] == ["django_jobs.E070"]
