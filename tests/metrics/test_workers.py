import json
import signal
import time
from datetime import datetime

import pytest

from django_jobs import dispatch_many
from django_jobs.core.envelope import timestamp
from django_jobs.metrics.queries import by_job, series
from django_jobs.models import Marker, MetricReport, QueueMetric, Worker
from django_jobs.worker.controls import request_restart
from tests.sample.jobs.basic import explode, held, mark, nothing
from tests.sample.jobs.monitored import bide, die_after
from tests.support.servers import wait_until


@pytest.mark.stores("postgresql", "redis")
def test_a_worker_counts_every_run_by_the_time_it_exits(project):
    dispatch_many(nothing.job(number) for number in range(2000))
    explode.dispatch()
    bide.dispatch()
    project.drain("--processes", "2")

    assert [each[:4] for each in by_job("hour")] == [
        ("tests.sample.jobs.basic.nothing", 2000, 0, 0),
        ("tests.sample.jobs.basic.explode", 3, 1, 1),
    ]
    assert [sum(column) for column in zip(*(point[2:5] for point in series("hour")), strict=True)] == [2000, 2, 1]
    assert 0 < max(point.wait_max or 0 for point in series("hour")) < 120


@pytest.mark.stores("sqlite")
def test_metrics_can_be_turned_off(project):
    project.configure(METRICS=False)
    mark.dispatch("it")
    project.drain()

    assert project.journal.labels() == ["it"]
    assert not QueueMetric.objects.exists()
    assert not MetricReport.objects.exists()


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_a_worker_tells_what_it_is_running(project):
    ticket = held.dispatch()
    worker = project.worker("--threads", "2")
    [started] = project.journal.wait_for("started")

    details = wait_until(lambda: next((w.details for w in Worker.objects.all() if w.details["running"]), None))
    began = pytest.approx(started["at"] * 1000, abs=3000)
    name = "tests.sample.jobs.basic.held"
    assert details.pop("running") == [{"id": ticket.id, "name": name, "queue": "default", "started_at": began}]
    assert details.pop("memory") > 20
    assert details == {"processes": 1, "threads": 2, "stopping": False, "lease": 30}

    worker.signal(signal.SIGTERM)
    wait_until(lambda: Worker.objects.get().details["stopping"])
    project.journal.open_gate()
    assert worker.wait() == 0


@pytest.mark.stores("sqlite")
def test_one_worker_can_be_restarted_and_counts_arrive_meanwhile(project):
    chosen, other = project.worker(), project.worker()
    ids = dict(Worker.objects.values_list("pid", "id"))
    request_restart(ids[chosen.pid])
    wait_until(lambda: chosen.stdout.count("Working on") == 2, timeout=60)
    mark.dispatch()
    wait_until(lambda: by_job("hour"))

    assert Worker.objects.get(pid=chosen.pid).id != ids[chosen.pid]
    assert Worker.objects.get(pid=other.pid).id == ids[other.pid]
    assert chosen.stdout.count("Working on") == 2
    request_restart("gone")
    assert not Marker.objects.filter(kind=Marker.Kind.RESTART).exists()


@pytest.mark.stores("postgresql", "redis")
def test_a_long_wait_is_signalled_once_for_each_spell(project):
    project.configure(LONG_WAIT={"*": 1, "patient": None})
    for _ in range(2):
        project.worker(env={"TEST_MONITOR": "waits"})
    for queue in ("unserved", "patient"):
        mark.options(queue=queue).dispatch()
    mark.options(queue="later", delay=3600).dispatch()

    [first] = project.journal.wait_for("long wait")
    assert (first["connection"], first["queue"], first["threshold"]) == (project.driver.name, "unserved", 1)
    assert first["wait"] > 1
    several_looks_later = timestamp(1.5)
    wait_until(Marker.objects.filter(key="waits", value__gt=several_looks_later).exists)
    assert len(project.journal.entries("long wait")) == 1

    project.driver.clear("unserved")
    wait_until(lambda: not Marker.objects.filter(kind=Marker.Kind.LONG_WAIT).exists())
    again = time.time()
    mark.options(queue="unserved").dispatch()
    assert project.journal.wait_for("long wait", 2)[1]["at"] > again + 0.9


@pytest.mark.stores("sqlite")
def test_a_failure_reaches_sentry_before_the_executor_exits(project):
    ticket = explode.dispatch()
    project.drain(env={"TEST_MONITOR": "sentry"})

    [event] = [entry["report"] for entry in project.journal.entries("sentry")]
    assert event["extra"]["job_id"] == ticket.id
    [error] = event["exception"]["values"]
    assert (error["type"], error["stacktrace"]["frames"][-1]["function"]) == ("ValueError", "explode")
    assert not any(frame.get("vars") for frame in error["stacktrace"]["frames"])


REQUEST = """
from opentelemetry import trace
from tests.sample.jobs.monitored import bide, only_once, sign_in
with trace.get_tracer("web").start_as_current_span("request"):
    sign_in.dispatch("hunter2")
    bide.dispatch()
    assert [only_once.dispatch().duplicate for _ in range(2)] == [False, True]
"""


@pytest.mark.stores("sqlite")
def test_spans_lead_from_the_request_to_each_run(project):
    project.configure(TRACING=True)
    assert project.script(REQUEST, env={"TEST_MONITOR": "spans"}).wait() == 0
    project.drain(env={"TEST_MONITOR": "spans"})

    spans = [entry["span"] for entry in project.journal.entries("span")]

    def of(job, kind):
        return [s for s in spans if s["attributes"].get("django_jobs.job", "").endswith(job) and kind in s["kind"]]

    [request] = [span for span in spans if span["name"] == "request"]
    [created], [failed, passed] = of("sign_in", "PRODUCER"), of("sign_in", "CONSUMER")
    assert {span["context"]["trace_id"] for span in spans} == {request["context"]["trace_id"]}
    assert (created["name"], created["parent_id"]) == ("create default", request["context"]["span_id"])
    for run in (failed, passed):
        assert run["parent_id"] == run["links"][0]["context"]["span_id"] == created["context"]["span_id"]
    assert (failed["status"], failed["attributes"]["error.type"]) == ({"status_code": "ERROR"}, "ValueError")
    assert passed["status"] == of("bide", "CONSUMER")[0]["status"] == {"status_code": "UNSET"}
    assert of("mark", "PRODUCER")[0]["parent_id"] == passed["context"]["span_id"]
    assert "hunter2" not in json.dumps(spans)


@pytest.mark.stores("sqlite")
def test_a_run_whose_process_died_has_a_span_and_a_time(project):
    project.configure(TRACING=True)
    die_after.dispatch(0.3)
    project.drain(env={"TEST_MONITOR": "spans"})

    [span] = [entry["span"] for entry in project.journal.entries("span")]
    began, ended = (datetime.fromisoformat(span[moment]) for moment in ("start_time", "end_time"))
    assert (span["status"], span["attributes"]["error.type"]) == ({"status_code": "ERROR"}, "JobCrashed")
    assert (ended - began).total_seconds() >= 0.3
    [counts] = by_job("hour")
    assert counts.median >= 0.25


@pytest.mark.stores("sqlite")
def test_a_worker_without_tracing_runs_traced_jobs(project):
    mark.dispatch("plain")
    project.configure(TRACING=True)
    mark.dispatch("traced")
    assert ['"trace"' in body for body in project.driver.peek("default")] == [False, True]

    project.drain(settings={"JOBS": {}})
    assert project.journal.labels() == ["plain", "traced"]
