import sys
from types import ModuleType, SimpleNamespace

import pytest
from django.core.checks import run_checks
from django.db import connections, transaction

from django_jobs import Debounce, dispatch_many, job
from django_jobs.core import registry
from django_jobs.db.access import is_supported
from django_jobs.exceptions import NotMigrated
from tests.sample.jobs.basic import mark
from tests.support.stores import STORES


def connection(**keys):
    return {"CONNECTIONS": {"main": keys}}


def problems():
    found = run_checks(tags=["django_jobs"])
    assert all(problem.is_serious() for problem in found)
    return [f"{problem.id} {problem.msg}" for problem in found]


@pytest.mark.parametrize("jobs", [{}, {"DEFAULT": "sync", "LEASE": "10"}, connection(DRIVER="redis", QUEUE="mail")])
def test_right_settings_pass(settings, jobs):
    settings.JOBS = jobs
    assert problems() == []


@pytest.mark.parametrize(
    ("jobs", "code", "text"),
    [
        (None, "E001", "JOBS must be a dict"),
        ({"default": "sync"}, "E001", "Did you mean 'DEFAULT'"),
        ({"DEFAULT": "redis"}, "E001", "not defined"),
        ({"DATABASE": "queue"}, "E001", "JOBS['DATABASE']"),
        ({"LEASE": 0}, "E001", "1 second or more"),
        ({"UNKNOWN_JOB_WAIT": "long"}, "E001", "number of seconds"),
        ({"OPTIONS": []}, "E001", "a dict"),
        ({"MODULES": "shop.tasks"}, "E001", "a list of dotted paths"),
        ({"MODULES": [".tasks"]}, "E001", "a list of dotted paths"),
        ({"CONTEXT": [object]}, "E001", "a list of dotted paths"),
        ({"CONNECTIONS": {"main": "redis://:secret@localhost"}}, "E001", "a dict"),
        ({"CONNECTIONS": {"a b": {}}}, "E001", "A key of"),
        (connection(), "E001", "needs a 'DRIVER'"),
        (connection(DRIVER="sync", QUEUE="a,b"), "E001", "['QUEUE']"),
        (connection(DRIVER="reddis"), "E002", "Did you mean 'redis'"),
        (connection(DRIVER="no.such.Driver"), "E002", "cannot be imported"),
        (connection(DRIVER="pathlib.Path"), "E002", "not a subclass"),
        (connection(DRIVER="redis", url="x"), "E002", "Did you mean 'URL'"),
        (connection(DRIVER="redis", URL="http://:secret@localhost"), "E002", "redis://host"),
        (connection(DRIVER="redis", URL=None), "E002", "redis://host"),
        (connection(DRIVER="redis", TIMEOUT=0), "E002", "['TIMEOUT']"),
        (connection(DRIVER="sync", OPTIONS={"tries": 0}), "E003", "['main']['OPTIONS']: tries"),
        ({"OPTIONS": {"TRIES": 1}}, "E003", "Did you mean 'tries'"),
        ({"OPTIONS": {"queue": "mail"}}, "E003", "'QUEUE'"),
        ({"CONTEXT": ["no.such"]}, "E004", "cannot be imported"),
        ({"CONTEXT": ["json"]}, "E004", "capture() and restore(value)"),
        ({"MODULES": ["no.such"]}, "E005", "no such module"),
    ],
)
def test_a_wrong_setting_is_one_error_that_names_it(settings, jobs, code, text):
    settings.JOBS = jobs

    [problem] = problems()
    assert problem.startswith(f"django_jobs.{code}")
    assert text in problem
    assert "secret" not in problem


def test_a_job_on_an_unknown_connection_is_an_error(monkeypatch):
    monkeypatch.setattr(registry, "_by_name", {})
    job(lambda: None, connection="databse")

    [problem] = problems()
    assert problem.startswith("django_jobs.E006")
    assert "Did you mean 'database'" in problem


class RequestId:
    def capture(self): ...

    def restore(self, value): ...


@pytest.mark.parametrize(
    ("options", "code"), [({"unique": True}, "E010"), ({"debounce": Debounce(1)}, "E010"), ({}, "W010")]
)
def test_a_carrier_must_say_whether_it_scopes_keys(settings, monkeypatch, options, code):
    monkeypatch.setattr(registry, "_by_name", {})
    settings.JOBS = {"CONTEXT": [f"{__name__}.RequestId"]}
    job(lambda: None, **options)

    [problem] = run_checks(tags=["django_jobs"])
    assert problem.id == f"django_jobs.{code}"
    assert "RequestId" in problem.msg

    monkeypatch.setattr(RequestId, "scopes_keys", False, raising=False)
    assert problems() == []


def test_retry_on_under_a_project_default_of_one_try_is_a_warning(settings, monkeypatch):
    monkeypatch.setattr(registry, "_by_name", {})
    settings.JOBS = {"OPTIONS": {"tries": 1}}
    job(lambda: None, name="idle", retry_on=OSError)
    job(lambda: None, name="retried", retry_on=OSError, tries=2)

    assert [problem.id for problem in run_checks(tags=["django_jobs"])] == ["django_jobs.W011"]


def test_a_missing_extra_names_the_install_command(settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    for name in [name for name in sys.modules if name.startswith(("redis.", "django_jobs.drivers.redis."))]:
        monkeypatch.delitem(sys.modules, name)
    settings.JOBS = connection(DRIVER="redis")

    [problem] = problems()
    assert "pip install '.[redis]'" in problem


@pytest.mark.stores("sqlite")
def test_a_project_with_a_missing_module_starts_far_enough_to_report_it(project):
    check = project.manage("check", settings={"JOBS": {"MODULES": ["no.such"]}})

    assert "django_jobs.E005" in check.stderr
    assert "Traceback" not in check.stderr


def test_a_missing_table_says_to_migrate(project, servers):
    in_file = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.folder / "empty.sqlite3")}
    name = f"unmigrated_{project.store}"
    empty = in_file if project.store == "sqlite" else servers.shared(STORES[project.store][0]).create_database(name)
    project.use_database(empty, migrate=False)

    with pytest.raises(NotMigrated, match=r"manage\.py migrate"), transaction.atomic():
        mark.dispatch()
    with pytest.raises(NotMigrated, match=r"manage\.py migrate"), transaction.atomic():
        dispatch_many([mark.job(), mark.job()])


def test_a_project_with_no_time_zone_is_told_to_set_one(settings):
    settings.TIME_ZONE, settings.JOBS = None, {}
    assert ["TIME_ZONE" in problem for problem in problems()] == [True]


@pytest.mark.parametrize(
    ("driver", "other", "errors"),
    [
        ("redis", {"QUEUE": "long", "TIMEOUT": 9}, 1),
        ("redis", {"PREFIX": "django_jobs", "URL": "redis://:secret@localhost"}, 1),
        ("redis", {"PREFIX": "long"}, 0),
        ("redis", {"URL": "redis://localhost/1"}, 0),
        ("beanstalkd", {"URL": "beanstalk://localhost"}, 1),
        ("beanstalkd", {"PREFIX": "long"}, 0),
        ("sqs", {"PREFIX": "de", "QUEUE": "fault"}, 1),
        ("sqs", {"QUEUE": "long"}, 0),
        ("database", {}, 0),
    ],
)
def test_two_connections_may_not_share_a_brokers_queues(settings, driver, other, errors):
    settings.JOBS = {"CONNECTIONS": {"first": {"DRIVER": driver}, "long": {"DRIVER": driver, **other}}}
    assert sum("'PREFIX' of its own" in problem for problem in problems()) == errors


@pytest.mark.stores("sqlite")
def test_an_unsupported_database_is_a_check_error(project):
    engine = "tests.sample.unknown_database"

    check = project.manage("check", settings=project.with_database(ENGINE=engine))

    assert f"(django_jobs.E007) The database 'default' uses {engine}" in check.stderr


@pytest.mark.stores("mariadb")
def test_a_server_without_skip_locked_is_a_check_error(project, monkeypatch):
    assert run_checks(tags=["database"], databases=["default"]) == []
    monkeypatch.setattr(connections["default"].features, "has_select_for_update_skip_locked", False)

    assert [problem.id for problem in run_checks(tags=["database"], databases=["default"])] == ["django_jobs.E007"]


def test_mysql_connector_is_unsupported():
    assert is_supported(SimpleNamespace(vendor="mysql", Database=ModuleType("MySQLdb")))
    assert not is_supported(SimpleNamespace(vendor="mysql", Database=ModuleType("mysql.connector")))


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize(
    ("queue_database", "atomic_requests", "warned_of"),
    [
        ("default", [], []),
        ("default", ["default", "other"], []),
        ("default", ["other"], ["other"]),
        ("other", [], ["default"]),
    ],
)
def test_transactions_that_cannot_include_a_job_get_a_warning(
    project, monkeypatch, queue_database, atomic_requests, warned_of
):
    project.use_database(project.databases["default"], "other", migrate=False)
    project.configure(DATABASE=queue_database)
    for alias in atomic_requests:
        monkeypatch.setitem(connections.settings[alias], "ATOMIC_REQUESTS", True)

    found = run_checks(tags=["django_jobs"])

    assert [each.msg.split("'")[1] for each in found if each.id == "django_jobs.W001"] == warned_of
