import pytest
from django.core.checks import run_checks

from django_jobs import Concurrency, current_job, dispatch, job
from django_jobs.core import registry
from django_jobs.core.routes import routed_options
from django_jobs.models import FailedJob, Hold, QueuedJob
from django_jobs.testing import fake

HERE = "tests.core.test_routes"


@job(name="routed.plain")
def plain():
    raise ValueError(current_job().attempt)


@job(name="routed.own", queue="own", tries=2)
def own():
    raise ValueError(current_job().attempt)


def undeclared():
    pass


def messages():
    return [f"{each.id} {each.msg} {each.hint}" for each in run_checks(tags=["django_jobs"])]


@pytest.mark.django_db
def test_a_route_yields_to_the_job_and_the_dispatch(settings):
    settings.JOBS = {"ROUTES": {"routed.*": {"queue": "routed"}, f"call:{HERE}.*": {"queue": "calls"}}}

    plain.dispatch()
    own.dispatch()
    plain.options(queue="given").dispatch()
    dispatch(undeclared)

    queues = QueuedJob.objects.order_by("id").values_list("queue", flat=True)
    assert list(queues) == ["routed", "own", "given", "calls"]


@pytest.mark.django_db
def test_a_worker_reads_routes_over_the_project_options(settings):
    settings.JOBS = {"OPTIONS": {"tries": 1}, "ROUTES": {"routed.*": {"tries": 4}}}

    with fake() as jobs:
        plain.dispatch()
        own.dispatch()
        jobs.drain(wait=True, raises=ValueError)

    assert dict(FailedJob.objects.values_list("name", "exception")) == {
        "routed.plain": "ValueError: 4",
        "routed.own": "ValueError: 2",
    }


@pytest.mark.django_db
def test_a_route_chooses_a_connection_with_its_options_and_sets_a_limit(settings):
    other = {"DRIVER": "database", "QUEUE": "its-own"}
    route = {"connection": "other", "concurrency": Concurrency(1)}
    settings.JOBS = {"CONNECTIONS": {"other": other}, "ROUTES": {"routed.plain": route}}

    plain.dispatch()
    plain.dispatch()

    assert list(QueuedJob.objects.values_list("queue", flat=True)) == ["its-own"]
    assert Hold.objects.count() == 2


@pytest.mark.parametrize("order", [list, reversed])
def test_the_most_specific_pattern_wins_for_each_option(settings, order):
    routes = [
        ("*", {"queue": "all", "tries": 9, "priority": 1}),
        ("a.*", {"queue": "app", "tries": 5}),
        ("a.b*", {"queue": "prefix"}),
        ("a.b", {"queue": "exact"}),
    ]
    settings.JOBS = {"ROUTES": dict(order(routes))}

    assert routed_options("a.b") == {"queue": "exact", "tries": 5, "priority": 1}
    assert routed_options("a.b.c")["queue"] == "prefix"
    assert routed_options("A.b")["queue"] == "all"


def test_the_first_of_two_equal_patterns_wins(settings):
    settings.JOBS = {"ROUTES": {"*.b": {"queue": "first"}, "a.*": {"queue": "second"}}}
    assert routed_options("a.b") == {"queue": "first"}


@pytest.mark.parametrize(
    ("routes", "code", "text"),
    [
        ([], "E001", "must be a dict"),
        ({"routed.*": "mail"}, "E001", "such as {'queue': 'mail'}"),
        ({plain: {}}, "E001", "A key of JOBS['ROUTES']"),
        ({"routed.*": {"QUEUE": "mail"}}, "E008", "Did you mean 'queue'"),
        ({"routed.*": {"tries": 0}}, "E008", "JOBS['ROUTES']['routed.*']: tries must be"),
        ({"routed.*": {"name": "other"}}, "E008", "cannot be set here"),
        ({"routed.*": {"connection": "databse"}}, "E008", "Did you mean 'database'"),
        ({"routed.plian": {}}, "W008", "The closest name is 'routed.plain'"),
        ({"routed": {}}, "W008", "whole name"),
        ({"tests.sample.jbos.*": {}}, "W008", "matches no job"),
        ({f"{HERE}.gone": {}}, "W008", "matches no job"),
    ],
)
def test_a_wrong_route_is_reported(settings, routes, code, text):
    settings.JOBS = {"ROUTES": routes}

    [message] = messages()

    assert code in message
    assert text in message


@pytest.mark.parametrize("pattern", ["routed.*", "*", "call:*", "listed.*", "this.*", "json.*"])
def test_a_pattern_for_jobs_that_may_be_declared_later_is_not_reported(settings, monkeypatch, pattern):
    monkeypatch.setattr(registry, "name_sources", [lambda: ["listed.task"]])
    settings.JOBS = {"ROUTES": {pattern: {"queue": "mail"}}}
    assert messages() == []
