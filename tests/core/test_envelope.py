import json
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from django_jobs import Ticket
from django_jobs.core import codec, envelope
from django_jobs.core.codec.decoding import _COMPOUNDS, _SCALARS
from django_jobs.core.environment import Environment
from django_jobs.drivers.base import Outgoing
from django_jobs.exceptions import MissingModel, UnknownJob, UnreadableEnvelope
from django_jobs.execution.history import History
from django_jobs.execution.runner import Runner
from django_jobs.lifecycle.outcome import Ending
from django_jobs.lifecycle.retrying import retry_failed
from django_jobs.models import FailedJob, Hold, JobRecord
from tests.sample.factories import NoteFactory
from tests.sample.jobs.arguments import EVERY_TYPE
from tests.sample.jobs.basic import mark


def fixture(name):
    """Written by the first release. Never regenerate one: users' queues hold the like."""
    return (Path(__file__).parent / "envelopes" / f"{name}.json").read_text().strip()


RETRIED = json.loads(fixture("v1-retried"))
ODD = [None, True, -5, 0, 70_000, 2**53 - 1, 10**400, 1.5, float("nan"), float("inf"), "", "x", "\0", "\ud800"]
ODD += ["America", "../x", "x" * 5000, [], [None], ["en", "Nowhere"], ["\0", 10**9], {}, {"$": 1}]
ODD += [{"$": ["int", "f" * 5000]}, {"$": ["datetime", "0001-01-01T00:00", 3600, 0]}, {"$": ["decimal", "sNaN"]}]


def test_stored_arguments_stay_readable():
    assert ascii(Runner("database", Environment()).call("default", fixture("v1-every-type"))) == ascii(EVERY_TYPE)


def test_a_stored_model_stays_readable(db):
    note = NoteFactory(pk=7)
    assert Runner("database", Environment()).call("default", fixture("v1-model")) == note


def test_stored_counters_and_options_stay_readable(db, journal):
    outcome = Runner("database", Environment()).run("default", fixture("v1-retried"))

    assert (outcome.ending, outcome.delay) == (Ending.RETRYING, 5)
    assert [error["attempt"] for error in envelope.loads(outcome.body)["errors"]] == [1, 2]


def test_stored_features_and_encrypted_arguments_stay_readable(db):
    body = fixture("v1-features")
    stored = envelope.loads(body)
    JobRecord.objects.create(
        id=stored["id"], features=" ".join(stored["features"]), state=JobRecord.State.QUEUED, round=1
    )

    assert Runner("database", Environment()).run("default", body).ending == Ending.SUCCEEDED
    assert Ticket(stored["id"]).result == "hidden"
    assert list(Hold.objects.values_list("kind", "state")) == [(Hold.Kind.RATE, Hold.State.SPENT)]


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(UnreadableEnvelope, match="Upgrade"):
        envelope.loads('{"v":2}')


def test_no_cut_or_foreign_text_is_taken_for_an_envelope():
    body = fixture("v1-retried")
    for text in [*(body[:end] for end in range(len(body))), body * 2, "[" * 100_000, *map(json.dumps, ODD)]:
        with pytest.raises(UnreadableEnvelope):
            envelope.loads(text)
        assert "".join(envelope.identify(text)).isprintable()


references = [f"tests.sample.jobs.arguments:{name}:x" for name in ("Colour", "Access", "Parcel")]
damaged = st.recursive(
    st.sampled_from([*ODD, *references, "sample.note", "default", "2030-01-01"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.builds(
            lambda tag, parts: {"$": [tag, *parts]},
            st.sampled_from([*_SCALARS, *_COMPOUNDS]),
            st.lists(inner, max_size=3),
        )
    ),
    max_leaves=6,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(damaged)
def test_a_damaged_value_raises_only_the_errors_that_a_worker_expects(db, value):
    with suppress(UnreadableEnvelope, UnknownJob):
        assert codec.decode_named({"value": value}).keys() == {"value"}


@pytest.mark.stores("sqlite", "postgresql")
def test_a_damaged_key_or_zone_raises_only_the_errors_that_a_worker_expects(project):
    for odd in ODD:
        rows = [{"$": ["model", label, odd, "default"]} for label in ("sample.note", "sessions.session")]
        for value in [*rows, *([row, row] for row in rows), {"$": ["time", "01:00", [odd], 0]}]:
            with pytest.raises((UnreadableEnvelope, MissingModel)):
                codec.decode_named({"value": value})
    for zone in ("America", "x" * 5000, "../x"):
        with pytest.raises(UnreadableEnvelope):
            codec.decode_named({"value": {"$": ["time", "01:00", zone, 0]}})


def damaged_envelopes():
    for odd in ODD:
        yield from ({key: odd} for key in envelope.Envelope.__annotations__)
        yield from ({"locale": locale} for locale in ([odd, "UTC"], ["en", odd]))
        for name in ("tries", "backoff", "retry_until", "timeout", "priority", "middleware", "retry_on"):
            yield {"options": {name: odd}}
        for key in envelope.ErrorRecord.__annotations__:
            yield {"verdict": "failed", "errors": [RETRIED["errors"][0] | {key: odd}]}


def test_no_damaged_field_escapes_the_run_path(db, journal, caplog):
    caplog.set_level("CRITICAL", "django_jobs")
    runner = Runner("database", Environment())
    for number, damage in enumerate(damaged_envelopes()):
        body = json.dumps(RETRIED | {"id": f"job{number}"} | damage)
        outcome = runner.run("default", body, History() if number % 2 else None)
        assert 0 <= outcome.delay < 10**12, damage
        assert "could not be stored" not in outcome.detail, damage


def test_nesting_at_the_edge_of_what_python_parses_still_becomes_a_failed_job(db, caplog):
    def body(depth):
        damaged = json.dumps(RETRIED | {"id": f"job{depth}", "args": {"message": "@"}})
        return damaged.replace('"@"', "[" * depth + "]" * depth)

    def is_too_deep(depth):
        with suppress(UnreadableEnvelope):
            return not envelope.loads(body(depth))
        return True

    caplog.set_level("CRITICAL", "django_jobs")
    edge = bisect_left(range(1_000_000), True, key=is_too_deep)
    runner = Runner("database", Environment())
    assert {runner.run("default", body(depth)).ending for depth in range(edge - 20, edge + 5)} == {Ending.FAILED}


@pytest.mark.needs("shows_messages")
def test_damaged_jobs_fail_block_nothing_and_can_be_retried(project, journal):
    damages = [{"priority": 10**6}, {"failures": -5}, {"due": 10**400}, {"id": "\0"}, {"errors": [{"type": 1}]}]
    bodies = [json.dumps(RETRIED | damage) for damage in damages]
    project.driver.push([Outgoing("default", body) for body in bodies])
    mark.dispatch("behind")

    project.drain()

    assert journal.labels() == ["behind"]
    assert retry_failed(FailedJob.objects.all()).requeued == len(bodies)
    assert sorted(project.driver.peek("default")) == sorted(bodies)
