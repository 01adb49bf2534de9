import pytest
from django.contrib.admin.models import LogEntry

from django_jobs import Concurrency, batch, chain, dispatch
from django_jobs.lifecycle.pruning import prune_some
from django_jobs.models import Batch, FailedJob, Hold, JobRecord
from django_jobs.operations.queues import count_waiting
from tests.admin.test_pages import act, confirm, staff
from tests.flows.conftest import callbacks, counts
from tests.sample.jobs.basic import mark, nothing
from tests.sample.jobs.flows import step
from tests.support import failures

BATCHES = "/admin/django_jobs/batch/"


def run(*arguments):
    result = failures.run(*arguments)
    assert result.code == 0, result.err
    return result.out


def prune():
    while prune_some():
        pass


@pytest.mark.needs("clears_delayed")
def test_clearing_ends_waiting_jobs_and_spares_held_ones_and_callbacks(project, hand, journal):
    running = dispatch(batch([mark.job("held")]))
    [in_hand] = hand.claim()
    members = [mark.options(concurrency=Concurrency(1)).job("limited")] * 3
    members += [mark.options(delay=900, unique=True).job("late"), chain(mark.job("a"), mark.job("b"))]
    flow = dispatch(batch(members, **callbacks(mark)))
    mark.dispatch("plain")

    assert "Deleted 6 jobs" in run("queue_clear", "--no-input")
    assert (counts(flow), counts(running), Hold.objects.count()) == ((0, 0, 5, 0), (0, 0, 0, 1), 0)
    hand.finish(in_hand)
    hand.drain()
    assert (journal.labels(), counts(running), flow.cancelled) == (["held", "finally_"], (1, 0, 0, 0), True)


def test_clearing_ends_jobs_that_the_store_has_lost(project, hand, journal):
    flow = dispatch(batch([mark.options(unique=True).job(), mark.job()], **callbacks(mark)))
    project.driver.clear("default")
    assert count_waiting(project.driver.name, "default") == 2
    assert "Deleted 2 jobs" in run("queue_clear", "--no-input")
    hand.drain()
    assert (counts(flow), Hold.objects.count(), journal.labels()) == ((0, 0, 2, 0), 0, ["finally_"])


@pytest.mark.django_db
def test_retrying_a_batch_reaches_nested_members_and_no_others(hand, journal, broken):
    broken.update("abz")
    flow = dispatch(batch([step.job("a"), chain(step.job("b"))], then=mark.job("then")))
    dispatch(batch([step.job("z")]))
    hand.drain()
    broken.clear()
    assert "Requeued 2 jobs" in run("queue_retry", "--batch", flow.id)
    hand.drain()
    assert (journal.labels()[3:], FailedJob.objects.count()) == (["a", "b", "then"], 1)


@pytest.mark.django_db
@pytest.mark.parametrize("command", [("queue_flush", "--no-input"), ("queue_prune", "--failed", "0s"), None], ids=str)
def test_a_deleted_failed_member_still_counts_as_failed(command, hand, journal, broken):
    broken.add("a")
    flow = dispatch(batch([step.job("a"), step.job("b")], **callbacks(mark)))
    hand.finish(*hand.claim(1))
    run(*command or ("queue_forget", FailedJob.objects.get().job_id))
    hand.drain()
    assert (counts(flow), flow.failed_jobs().count()) == ((1, 1, 0, 0), 0)
    assert journal.labels() == ["a", "b", "catch", "finally_"]


@pytest.mark.parametrize("by_command", [False, True])
def test_pruning_takes_whole_flows_and_spares_what_can_still_run(by_command, project, hand, broken):
    project.configure(RETENTION=3600 if by_command else 0.001)
    broken.update(["a", "b", "c", "d"])
    dispatch(chain(batch([nothing.job()] * 3), catch=batch([nothing.job()] * 600), name="done"))
    dispatch(chain(step.job("a"), mark.job(), name="failed"))
    dispatch(batch([], then=step.job("b"), name="failed callback"))
    dispatch(batch([], then=mark.options(delay=900).job(), name="waiting callback"))
    dispatch(batch([mark.options(delay=900).job()], name="running"))
    retried = dispatch(chain(batch([step.job("c")], allow_failures=True), name="retried"))
    failed = step.options(track=True).dispatch("d")
    mark.options(track=True).dispatch()
    hand.drain()
    retried.failed_jobs().get().retry()

    if by_command:
        assert "record" not in run("queue_prune")
        flags = ("queue_prune", "--batches", "0s", "--records", "0s")
        assert "Would delete 1 batch record older than 0s.\nWould delete 1 job record" in run(*flags, "--dry-run")
        assert "Deleted 1 batch record older than 0s.\nDeleted 1 job record" in run(*flags)
    else:
        prune()

    kept = {"failed", "failed callback", "waiting callback", "running", "retried", ""}
    assert (set(Batch.objects.values_list("name", flat=True)), Batch.objects.count()) == (kept, 6)
    assert list(JobRecord.objects.filter(batch_id="").values_list("id", flat=True)) == [failed.id]
    assert JobRecord.objects.count() == 8


@pytest.mark.django_db
def test_the_admin_shows_progress_and_acts_only_with_permission(hand, broken):
    broken.add("a")
    flow = dispatch(batch([chain(step.job("a")), mark.options(delay=900).job()], name="<b>import</b>"))
    hand.drain()
    assert staff().get(BATCHES).status_code == 403
    viewer = staff("view_batch")
    page = viewer.get(BATCHES).text
    assert "0 of 2 succeeded" in page
    assert "<b>import" not in page
    assert "&lt;b&gt;import" in page

    operator = staff("view_batch", "cancel_batch", "retry_failedjob")
    for action in ("retry_selected", "cancel_selected"):
        confirm(viewer, act(operator, action, [flow], BATCHES), BATCHES)
        operator.get(BATCHES, {"action": action, "_selected_action": flow.id})
    assert (counts(flow), flow.cancelled) == ((0, 1, 0, 1), False)

    assert "Requeued 1 job." in confirm(operator, act(operator, "retry_selected", [flow], BATCHES), BATCHES).text
    assert "Cancelled 1 batch." in confirm(operator, act(operator, "cancel_selected", [flow], BATCHES), BATCHES).text
    assert (counts(flow), flow.cancelled, LogEntry.objects.count()) == ((0, 0, 0, 2), True, 2)
