import pytest

from django_jobs import chain, dispatch, dispatch_many
from tests.sample.jobs.basic import held, mark
from tests.sample.jobs.fair import serve


@pytest.mark.stores("postgresql", "redis")
def test_a_busy_worker_gives_later_keys_their_turn_and_stops_when_all_have_run(project, journal):
    held.options(priority=1, fair_by="gate").dispatch()
    dispatch_many(serve.job("big", f"big {number:03}") for number in range(200))
    worker = project.worker("--processes", 1, "--stop-when-empty")
    journal.wait_for("started")
    serve.dispatch("small", "small")
    mark.dispatch("plain")
    dispatch(chain(serve.job("chain", f"link {number}") for number in range(3)))

    journal.open_gate()

    assert worker.wait() == 0
    labels = journal.labels()
    assert len(labels) == 205
    assert {"small", "plain", "link 0"} <= set(labels[:50])
    assert [label for label in labels if "big" in label] == [f"big {number:03}" for number in range(200)]
