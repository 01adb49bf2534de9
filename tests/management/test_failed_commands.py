import json
import tracemalloc
from datetime import timedelta

import pytest
from django.db.models.signals import post_delete
from django.utils import timezone

from django_jobs.core import envelope
from django_jobs.dispatching.outbox import get_outbox
from django_jobs.models import FailedJob, QueuedJob
from tests.sample.jobs.basic import explode, mark
from tests.sample.jobs.operated import interrupted, takes, until_fixed
from tests.support.failures import Terminal, make_failed, make_many_failed, run
from tests.support.servers import wait_until


def remaining():
    return set(FailedJob.objects.all())


def test_a_failed_job_is_listed_and_runs_afresh_when_retried_past_its_deadline(project, journal):
    ticket = until_fixed.options(retry_until=timezone.now() - timedelta(hours=1)).dispatch("late")
    project.worker()
    wait_until(FailedJob.objects.exists, timeout=30, message="the failure")
    assert ticket.id in run("queue_failed").out

    journal.open_gate("fix")
    assert run("queue_retry", ticket.id) == (0, "Requeued 1 job.\n", "")

    assert journal.wait_for("ran", id=ticket.id)[0]["attempt"] == 1
    assert run("queue_failed").out == "No failed jobs.\n"


@pytest.mark.stores("sqlite")
def test_an_error_is_listed_on_a_stream_that_lacks_its_characters(project):
    explode.options(tries=1).dispatch("Zürich")
    project.drain()

    listing = project.manage("queue_failed", env={"PYTHONIOENCODING": "ascii"})

    assert listing.wait() == 0
    assert r"Z\xfcrich" in listing.stdout


RETRY_AT_THE_GATE = """
from django.core.management import call_command
from tests.support.journal import record, wait_at_gate
record("ready")
wait_at_gate("go")
call_command("queue_retry", "all")
"""


@pytest.mark.needs("shows_messages")
def test_two_people_retrying_at_once_requeue_each_job_once(project, journal):
    make_many_failed(3000)
    ids = sorted(FailedJob.objects.values_list("job_id", flat=True))
    people = [project.script(RETRY_AT_THE_GATE) for _ in range(2)]
    journal.wait_for("ready", 2)

    journal.open_gate("go")

    assert [person.wait() for person in people] == [0, 0]
    assert sum(int(person.stdout.split()[1].replace(",", "")) for person in people) == 3000
    assert sorted(envelope.identify(body)[0] for body in project.driver.peek("default")) == ids
    assert not FailedJob.objects.exists()
    unsent = QueuedJob.objects.exclude(state=QueuedJob.State.SENDING)
    assert unsent.count() == (3000 if project.driver.joins_transactions else 0)


@pytest.mark.stores("postgresql")
def test_retrying_ends_and_requeues_once_while_jobs_fail_again(project, journal):
    make_many_failed(
        1200, lambda number: explode.options(tries=1).job(number) if number % 20 == 0 else mark.job(number)
    )
    project.worker()

    assert run("queue_retry", "all").out == "Requeued 1,200 jobs.\n"

    project.wait_until_empty(timeout=90)
    assert sorted(journal.labels()) == list(range(1200))
    assert FailedJob.objects.count() == 60


@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("command", [("queue_retry", "all"), ("queue_flush", "--force")])
def test_memory_does_not_grow_with_the_number_of_jobs(project, command):
    def peak(count):
        make_many_failed(count)
        tracemalloc.start()
        try:
            assert f"{count:,}" in run(*command).out
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) * 2 > peak(6000)


@pytest.mark.stores("redis")
def test_retrying_with_the_broker_down_keeps_the_job_in_the_outbox(project):
    server = project.own_server()
    make_failed()
    server.stop()

    assert run("queue_retry", "all").code == 0
    assert get_outbox("redis").rows.stats("default").ready == 1


@pytest.mark.stores("sqlite")
def test_interrupting_a_retry_on_the_sync_connection_keeps_the_jobs_not_yet_run(project, journal):
    make_failed(mark.job("first"), connection="sync")
    make_failed(interrupted.job(), connection="sync")
    waiting = make_failed(connection="sync")

    with pytest.raises(KeyboardInterrupt):
        run("queue_retry", "all")

    assert (journal.labels(), remaining()) == (["first"], {waiting})


@pytest.mark.django_db
class TestChoosing:
    def test_retry_takes_only_what_meets_every_flag(self):
        make_failed(queue="mail")
        others = {make_failed(), make_failed(takes.job(), queue="mail")}

        assert run("queue_retry", "--queue", "mail,sms", "--name", mark.job().name).out == "Requeued 1 job.\n"
        assert remaining() == others
        assert QueuedJob.objects.get().queue == "mail"

    @pytest.mark.parametrize(
        "command",
        [
            ("queue_retry",),
            ("queue_retry", ""),
            ("queue_retry", "all", "abc"),
            ("queue_retry", "--queue", ""),
            ("queue_forget",),
            ("queue_forget", ""),
            ("queue_forget", "all"),
            ("queue_flush", "--force", "--name", ""),
            ("queue_flush", "--force", "--connection", ""),
            ("queue_flush", "--force", "--older-than", "0"),
            ("queue_failed", "--limit", "many"),
        ],
    )
    def test_an_unclear_choice_changes_nothing(self, command):
        failed = make_failed()

        assert run(*command).code == 2
        assert remaining() == {failed}

    @pytest.mark.parametrize("command", ["queue_retry", "queue_forget"])
    def test_an_unknown_id_is_reported_and_the_others_are_done(self, command):
        first, second, kept = make_failed(), make_failed(), make_failed()

        result = run(command, f"{first.job_id},nonesuch", second.job_id)

        assert result.code == 1
        assert "'nonesuch'" in result.err
        assert remaining() == {kept}

    def test_a_job_of_a_removed_connection_stays_and_holds_up_no_other(self):
        stranded = make_failed(connection="old")
        make_failed()
        make_failed(envelope="{broken")

        result = run("queue_retry", "all")

        assert result[:2] == (1, "Requeued 2 jobs.\n")
        assert "'old'" in result.err
        assert remaining() == {stranded}

    def test_flush_asks_first_and_spares_what_fails_while_it_waits(self, monkeypatch):
        make_failed()
        monkeypatch.setattr("builtins.input", lambda question: "")
        assert run("queue_flush").code == 1
        assert len(remaining()) == 1

        late = []
        monkeypatch.setattr("builtins.input", lambda question: late.append(make_failed()) or "y")
        assert run("queue_flush").out == "Deleted 1 failed job.\n"
        assert remaining() == set(late)

    def test_flush_by_age_loads_no_row_for_delete_receivers(self, request):
        def receiver(instance, **details):
            loaded.append(instance)

        loaded = []
        post_delete.connect(receiver)
        request.addfinalizer(lambda: post_delete.disconnect(receiver))
        make_failed(failed_at=timezone.now() - timedelta(days=8))
        recent = make_failed(failed_at=timezone.now() - timedelta(days=6))

        run("queue_flush", "--older-than", "7d", "--no-input")

        assert (remaining(), loaded) == ({recent}, [])


@pytest.mark.django_db
class TestOutput:
    def test_the_list_has_a_line_a_job_with_no_arguments_or_control_characters(self):
        make_failed(takes.job("marker-secret"), exception="ValueError: one\ntwo\x1b[2J")

        out = run("queue_failed").out

        assert len(out.splitlines()) == 2
        assert r"one\ntwo\x1b[2J" in out
        assert "marker-secret" not in out + run("queue_failed", "--json").out

    def test_the_list_is_newest_first_and_says_when_there_is_more(self):
        make_many_failed(600)
        newest_first = list(FailedJob.objects.order_by("-id").values_list("job_id", flat=True))

        assert "--limit 0" in run("queue_failed").out.splitlines()[51]
        lines = run("queue_failed", "--json", "--limit", "0").out.splitlines()
        assert [json.loads(line)["job_id"] for line in lines] == newest_first

    def test_progress_shows_on_a_terminal_only(self):
        make_many_failed(600)
        assert "\rRetrying 500 of 600" in run("queue_retry", "all", stderr=Terminal()).err

        make_many_failed(600)
        assert run("queue_retry", "all").err == ""
