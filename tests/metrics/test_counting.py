import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from django.db import connection
from django.test import RequestFactory
from django.urls import reverse
from hypothesis import given
from hypothesis import strategies as st

from django_jobs import prometheus
from django_jobs.conf import get_settings
from django_jobs.exceptions import InvalidSetting, NotMigrated
from django_jobs.lifecycle.outcome import Ending, Outcome
from django_jobs.metrics import counts, histogram, rollup
from django_jobs.metrics.header_scan import due_of, group_by_name, name_of
from django_jobs.metrics.queries import by_job, rates, series
from django_jobs.metrics.recorder import Recorder
from django_jobs.models import JobMetric, MetricReport, QueueMetric
from tests.metrics.runs import message, store_runs

times = st.lists(st.floats(1e-6, 1e5), min_size=1, max_size=50)


@given(times, times)
def test_merged_histograms_give_percentiles_within_a_tenth(some, more):
    merged = sum(histogram.from_bytes(histogram.to_bytes(histogram.of(part))) for part in (some, more))
    ordered = sorted(some + more)
    exact = [ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.95)]
    assert histogram.quantiles(merged, 0.5, 0.95) == pytest.approx(exact, rel=0.1)
    edges = [1 / 256, 1, 4096]
    assert histogram.counts_up_to(merged, edges) == [sum(each <= edge for each in ordered) for edge in edges]


bodies = st.builds(
    lambda name, more: message(name, **more).body,
    st.sampled_from(["a", "ab", "shop.jobs.b", 'q"x', "é", "x" * 300]),
    st.sampled_from([{}, {}, {"careful": True}, {"id": "short"}, {"args": {"a": "b", "job": "decoy"}}]),
) | st.sampled_from(["", "junk"])


@given(st.lists(bodies, min_size=1, max_size=5))
def test_the_header_scan_finds_the_same_names_as_parsing(batch):
    found = group_by_name(batch, [1.0] * len(batch))
    assert {name: len(group) for name, group in found.items()} == Counter(map(name_of, batch))


def test_a_wait_starts_when_the_job_was_last_due():
    assert due_of(message(due=5, due_again=7).body) == 7
    assert due_of(message(due=5, args={"due_again": 9, "due": 8}).body) == 5
    assert due_of("junk") is None


@pytest.mark.django_db
def test_runs_are_counted_by_queue_and_by_job(django_assert_num_queries):
    recorder = Recorder("database")
    recorder.succeeded([message(waited=10.5)] * 100 + [message("b", "mail", waited=100)], [0.5] * 100 + [2])
    for ending in Ending:
        recorder.ended(message("b", "mail", waited=4), Outcome(ending), 2)
    recorder.flush()

    with django_assert_num_queries(4):
        [default], [mail] = ([p for p in series("hour", "database", q) if p.succeeded] for q in ("default", "mail"))
        a, b = by_job("week")
        assert rates()["database", "mail"] == 3 / 60
    assert (default.succeeded, default.wait_mean) == (100, pytest.approx(10, abs=1))
    assert mail[2:] == (2, 1, 1, pytest.approx(21, abs=1), pytest.approx(98, abs=1), 1)
    assert a == ("a", 100, 0, 0, pytest.approx(0.5, rel=0.1), pytest.approx(0.5, rel=0.1), 0)
    assert b[:4] == ("b", 4, 1, 0.5)
    with django_assert_num_queries(0):
        recorder.flush()


@pytest.mark.django_db
def test_a_job_type_that_only_expired_is_counted_everywhere(admin_client):
    recorder = Recorder("database")
    for _ in range(3):
        recorder.ended(message("late"), Outcome(Ending.EXPIRED), 0.001)
    recorder.flush()

    assert by_job("hour") == [("late", 0, 0, 0, None, None, 3)]
    assert "0 failed, 0 retried, 3 expired" in admin_client.get(reverse("admin:django_jobs_overview_changelist")).text
    scraped = prometheus.metrics(RequestFactory().get("/")).text
    assert 'django_jobs_job_runs_total{name="late",outcome="expired"} 3.0' in scraped
    assert 'django_jobs_job_run_seconds_count{name="late"} 0.0' in scraped


def test_a_report_without_the_count_of_expired_jobs_opens():
    report = counts.Report.loads('[{"q":[1,2,3,4,5,6]},{"a":[1,2,3,4,""]}]')
    assert report.queues["q"] == counts.QueueCounts(1, 2, 3, 4, 5, 6)
    assert report.jobs["a"] == counts.JobCounts(1, 2, 3, 4, 0)


@pytest.mark.django_db
def test_each_span_has_even_points_and_only_its_own_runs():
    for count, ago in ((1, 0), (10, 2 * 3600), (100, 3 * 86400), (1000, 8 * 86400)):
        store_runs(count, ago=ago)

    for span, length, runs in (("hour", 60, 1), ("day", 96, 11), ("week", 168, 111)):
        points = series(span)
        assert len(points) == length
        assert {later.at - earlier.at for earlier, later in pairwise(points)} == {points[0].seconds * 1000}
        assert sum(point.succeeded for point in points) == by_job(span)[0].runs == runs
    assert series("week", "redis")[-1][2:] == (0, 0, 0, None, None, 0)
    assert not QueueMetric.objects.filter(succeeded=1000).exists()
    with pytest.raises(ValueError, match="Did you mean 'hour'"):
        series("hours")


@pytest.mark.django_db
def test_names_past_the_limit_share_one_row(monkeypatch):
    monkeypatch.setattr(counts, "MOST_NAMES", 3)
    for worker in "xy":
        recorder = Recorder("database")
        recorder.succeeded([message(f"{worker}{number}") for number in range(10)], [1] * 10)
        recorder.flush(is_last=True)

    assert {each.name: each.runs for each in by_job("week")} == {"(other)": 17, "x0": 1, "x1": 1, "x2": 1}


@pytest.mark.stores("sqlite")
def test_counts_outlast_a_flush_that_fails(project):
    recorder = Recorder("database")
    with connection.schema_editor() as editor:
        editor.delete_model(MetricReport)
    try:
        for _ in range(3):
            recorder.succeeded([message()] * 2, [1, 1])
            with pytest.raises(NotMigrated):
                recorder.flush()
    finally:
        with connection.schema_editor() as editor:
            editor.create_model(MetricReport)
    recorder.flush()

    assert by_job("hour")[0][:2] == ("a", 6)


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_workers_that_flush_together_lose_nothing(project):
    def work(_):
        recorder = Recorder("database")
        try:
            for number in range(6):
                recorder.succeeded([message("a"), message("A")], [1, 1])
                recorder.flush(is_last=number % 2 == 1)
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))

    assert sum(point.succeeded for point in series("day")) == 48
    assert [each[:2] for each in by_job("hour")] == [("A", 24), ("a", 24)]
    assert rates()["database", "default"] > 0
    assert JobMetric.objects.filter(seconds=0).count() == 2
    assert not MetricReport.objects.exists()


@pytest.mark.django_db
def test_a_report_that_waited_for_its_turn_is_added_later(monkeypatch):
    store_runs(1)
    monkeypatch.setattr(rollup, "_ROLL_UP_EVERY", 600)
    recorder = Recorder("database")
    recorder.succeeded([message()], [1])
    recorder.flush()
    assert by_job("hour")[0].runs == 1

    monkeypatch.setattr(rollup, "_ROLL_UP_EVERY", 0)
    recorder.flush()
    assert by_job("hour")[0].runs == 2


@pytest.mark.parametrize("wrong", [{"METRICS": "no"}, {"LONG_WAIT": 0}, {"LONG_WAIT": {"a b": 1}}, {"TRACING": 1}])
def test_a_wrong_setting_is_named(settings, wrong):
    settings.JOBS = wrong
    with pytest.raises(InvalidSetting, match=next(iter(wrong))):
        get_settings()
