"""What commands and pages say about gathered items."""

import json
from io import StringIO

import pytest
from django.core.management import call_command
from django.core.management.base import CommandError

from django_jobs import Concurrency, dispatch_many
from django_jobs.models import JobRecord
from tests.sample.jobs.bulk import by_four, only_when_full


def output_of(*command):
    call_command(*command, stdout=(output := StringIO()))
    return output.getvalue()


def test_queue_status_counts_each_item_once(db):
    dispatch_many(map(only_when_full.job, range(7)))
    [queue] = json.loads(output_of("queue_status", "--json"))["connections"][0]["queues"]
    assert queue["ready"] == 1
    assert queue["delayed"] == 1
    assert queue["gathered"] == 5


@pytest.mark.parametrize("options", [{}, {"concurrency": Concurrency(1)}])
def test_queue_clear_ends_every_item(db, is_settled, options):
    dispatch_many(map(by_four.job, range(603)), **options)
    assert "Deleted 603 jobs" in output_of("queue_clear", "--no-input")
    assert is_settled()


def test_queue_check_reads_gathered_items(db):
    _, follower = (only_when_full.dispatch(number) for number in range(2))
    JobRecord.objects.filter(id=follower.id).update(envelope="{damaged")
    with pytest.raises(CommandError):
        output_of("queue_check")
