import json
import textwrap
from functools import partial
from io import StringIO
from typing import NamedTuple

import pytest
from django.apps import apps
from django.core import mail
from django.core.management import CommandError, call_command

from django_jobs import batch, chain, dispatch
from django_jobs.models import FailedJob, QueuedJob
from django_jobs.testing import fake
from tests.sample.jobs import replayed as jobs
from tests.sample.models import Note

pytestmark = pytest.mark.stores("sqlite")
both_ways = pytest.mark.parametrize("flags", [(), ("--rollback",)], ids=["commits", "rollback"])


class Ran(NamedTuple):
    code: int
    out: str
    err: str


def manage(*arguments):
    out, err, code = StringIO(), StringIO(), 0
    try:
        call_command(*map(str, arguments), stdout=out, stderr=err)
    except CommandError as error:
        code = error.returncode
        err.write(str(error))
    return Ran(code, out.getvalue(), err.getvalue())


def fail(job):
    with fake() as queue:
        dispatch(job)
        queue.drain(raises=ValueError)
    return FailedJob.objects.get().job_id


def everything_stored():
    models = [model for model in apps.get_app_config("django_jobs").get_models() if model._meta.managed]
    rows = {model: model.objects.order_by("pk").values() for model in models}
    # A search of the queues sweeps away the rows of jobs that Redis already has.
    rows[QueuedJob] = rows[QueuedJob].exclude(state=QueuedJob.State.SENDING)
    return {model: list(its_rows) for model, its_rows in rows.items()}


@pytest.fixture
def export(tmp_path):
    def export(job_id, *flags, encoding="utf-8"):
        file = tmp_path / "job.json"
        file.write_text(manage("queue_export", job_id, *flags).out, encoding, newline="\r\n")
        return file

    return export


def test_a_failure_is_reproduced_in_two_commands_and_debugged(project, tmp_path):
    job_id, file = fail(jobs.write_and_fail.job()), tmp_path / "job.json"
    Note.objects.all().delete()
    exported = project.manage("queue_export", job_id)
    file.write_text(exported.stdout)
    FailedJob.objects.all().delete()
    typed = "p colour.upper(), Note.objects.count()\nquit\n"

    ran = project.manage("queue_run", "--file", file, "--pdb", "--rollback", stdin=typed)

    assert "holds secrets" in exported.stderr
    assert "holds secrets" in json.loads(exported.stdout)["warning"]
    assert ran.wait() == 3
    assert "ValueError: no red" in ran.stderr
    assert "('RED', 1)" in ran.stdout
    assert not Note.objects.exists()


@pytest.mark.stores("sqlite", "postgresql", "redis")
@pytest.mark.filterwarnings("ignore:The EMAIL_BACKEND setting")
@both_ways
def test_dispatches_are_printed_and_nothing_stored_changes(project, flags):
    ticket = jobs.fan_out.dispatch()
    before = everything_stored()

    ran = manage("queue_run", ticket.id, *flags)

    assert ran.code == 0, ran.err
    assert "a worker runs it too" in ran.out
    assert "follow_up(value=1, password=****" in ran.out
    assert ", in 60 s" in ran.out
    assert "'committed'" in ran.out
    assert "'on commit'" in ran.out
    assert "'rolled back'" not in ran.out
    assert "  batch both\n" in ran.out
    assert "    then: tests.sample.jobs.replayed.follow_up(value=4)" in ran.out
    assert ran.out.count("value=3") == 1
    assert "django_jobs.mail(" in ran.out
    assert ran.out.endswith("The job returned 'fanned'.\n")
    assert mail.outbox == []
    assert everything_stored() == before
    assert project.stats().ready == 1


@pytest.mark.stores("sqlite", "postgresql", "mariadb")
def test_rollback_covers_every_database(project, tmp_path):
    project.use_database({"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "other.db")}, "other")
    project.use_database({"ENGINE": "django.db.backends.sqlite3", "NAME": "/nowhere/db"}, "far", migrate=False)
    ticket = jobs.write_and_fail.dispatch(aliases=("default", "other"))

    assert "ValueError: no red" in manage("queue_run", ticket.id, "--rollback").err
    assert not Note.objects.exists()
    assert not Note.objects.using("other").exists()
    assert manage("queue_run", ticket.id).code == 3
    assert Note.objects.count() == 1
    assert Note.objects.using("other").count() == 1


def test_rollback_covers_an_async_job_and_refuses_another_threads_write(project):
    awaited = manage("queue_run", jobs.write_async.dispatch().id, "--rollback")
    threaded = manage("queue_run", jobs.write_in_a_thread.dispatch().id, "--rollback")

    assert "The job returned 1." in awaited.out
    assert "'async'" in awaited.out
    assert "the write was refused" in threaded.err
    assert not Note.objects.exists()


def test_an_atomic_job_that_fails_leaves_no_write_and_no_dispatch(project):
    ran = manage("queue_run", fail(jobs.write_atomically_and_fail.job()))

    assert ran.code == 3
    assert "never" not in ran.out
    assert not Note.objects.exists()


@pytest.mark.parametrize(
    ("how", "code", "text"), [("release", 5, "released itself"), ("skip", 0, "Not today."), ("exit", 3, "SystemExit")]
)
def test_the_exit_code_says_how_the_job_ended(project, how, code, text):
    ran = manage("queue_run", jobs.end_early.dispatch(how).id)

    assert ran.code == code
    assert text in ran.out + ran.err


@both_ways
def test_a_link_sees_a_copy_of_its_flow_and_checkpoint(project, journal, export, flags):
    links = chain(jobs.follow_up.options(track=True).job("first"), jobs.walk_and_add.job(2))
    file = export(fail(batch([links])))
    Note.objects.create(text="fixed")
    before = everything_stored()

    ran = manage("queue_run", "--file", file, *flags)

    assert "The job returned 'first'." in ran.out, ran.err
    assert "'member'" in ran.out
    assert "'link'" in ran.out
    assert journal.labels("walked") == [1, 2, 2, 3]
    assert everything_stored() == before


@both_ways
def test_a_workflow_resumes_at_its_failed_step_and_repeats_no_undone_one(project, journal, export, flags):
    file = export(fail(jobs.fulfil.options(encrypt=True).job()), "--decrypt")
    project.override(SECRET_KEY="a laptop's")
    before = everything_stored()

    broken = manage("queue_run", "--file", file, *flags)
    assert "ValueError: no stock" in broken.err
    assert not Note.objects.exists()

    Note.objects.create(text="fixed")
    fixed = manage("queue_run", "--file", file, *flags)
    assert fixed.code == 5, fixed.err
    assert "it waits for a child" in fixed.err
    assert "'shipped'" in fixed.out
    assert "['LARGE', 7]" in fixed.out
    assert len(journal.entries("charged")) == 1
    assert len(journal.entries("refunded")) == 1
    assert everything_stored() == before


def test_an_encrypted_job_stays_encrypted_unless_asked(project, export):
    job_id = fail(jobs.write_and_fail.options(encrypt=True).job(secret="hunter2"))
    file = export(job_id)

    assert "hunter2" not in file.read_text()
    assert "no redhunter2" in manage("queue_run", job_id).err
    project.override(SECRET_KEY="a laptop's")
    assert "--decrypt" in manage("queue_run", "--file", file).err


@pytest.mark.parametrize(
    "job",
    [
        partial(textwrap.dedent, "  OK"),
        partial(lambda size: "OK" * size.value, jobs.Size.LARGE),
        jobs.follow_up.options(retry_on=ValueError).job("OK"),
    ],
    ids=["function", "closure", "option"],
)
def test_code_that_another_key_signed_runs_only_when_trusted(project, export, job):
    file = export(dispatch(job).id)
    project.override(SECRET_KEY="a laptop's")

    refused = manage("queue_run", "--file", file)

    assert refused.code == 1
    assert "--trust" in refused.err
    assert "The job returned 'OK'." in manage("queue_run", "--file", file, "--trust").out


def test_trust_does_not_cover_a_job_that_was_changed_in_its_queue(project, export):
    ticket = dispatch(partial(json.loads, "1234"))
    QueuedJob.objects.update(envelope=QueuedJob.objects.get().envelope.replace('"1234"', '"5678"'))

    ran = manage("queue_run", "--file", export(ticket.id), "--trust")

    assert ran.code == 1
    assert "already invalid" in ran.err


def test_a_missing_row_is_named_with_a_way_to_copy_it(project):
    note = Note.objects.create(text="gone")
    ticket = jobs.write_and_fail.options(delete_when_missing=True).dispatch([note])
    Note.objects.all().delete()

    ran = manage("queue_run", ticket.id)

    assert ran.code == 1
    assert f"dumpdata sample.note --pks {note.pk}" in ran.err.lower()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_file_from_powershell_runs(project, export, encoding):
    file = export(jobs.follow_up.dispatch("Zoë").id, encoding=encoding)

    assert "The job returned 'Zoë'." in manage("queue_run", "--file", file).out


def test_a_damaged_file_is_refused(project, export):
    file = export(jobs.follow_up.dispatch().id)
    text = file.read_text()
    content = json.loads(text)
    note = {"model": "sample.note", "fields": {"text": "smuggled"}}
    changes = [{"envelope": {"v": 1}}, {"rows": [note]}, {"rows": 5}, {"rows": [{"model": "django_jobs.batch"}]}]

    for damaged in ["", "[]", "{}", text[:-20], f"Warning!\n{text}", *(json.dumps(content | each) for each in changes)]:
        file.write_text(damaged)
        ran = manage("queue_run", "--file", file)
        assert ran.code == 1
        assert "is not a complete export" in ran.err


def test_wrong_arguments_name_the_fix(project):
    with fake() as queue:
        done = jobs.follow_up.options(track=True).dispatch()
        queue.drain()

    assert manage("queue_run").code == 2
    assert manage("queue_run", "abc", "--file", "job.json").code == 2
    assert "--file job.json" in manage("queue_run", "job.json").err
    assert "cannot be read" in manage("queue_run", "--file", "nowhere.json").err
    assert "No job with the id 'abc'" in manage("queue_export", "abc").err
    assert "track='full'" in manage("queue_export", done.id).err
