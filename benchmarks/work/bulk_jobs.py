"""Rows that a bulk job inserts, against a job for each row."""

from benchmarks import contenders
from benchmarks.work import work
from benchmarks.work.draining import drain, fill


@work("Insert rows with a job for each", "rows/s", short_title="a job for each row")
def insert_rows(trial):
    return drain(trial, trial.job_count(), fill, "insert")


@work("Insert rows with a bulk job of 500 items", "rows/s")
def insert_items(trial):
    return drain(trial, _whole_calls(trial), fill, "insert_many")


@work("Insert rows with a bulk job of 500 items that were dispatched in tens", "rows/s")
def insert_gathered(trial):
    return drain(trial, _whole_calls(trial), fill_in_tens)


def _whole_calls(trial):
    """The last call is full too, or the figure would include its wait."""
    return -(-trial.job_count("insert_items") // 500) * 500


def fill_in_tens(count):
    for start in range(0, count, 10):
        contenders.current().dispatch_many(contenders.job("insert_many"), range(start, start + 10))
