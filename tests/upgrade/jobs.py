"""Jobs for both the last release and today's code. Use only the API that the release has."""

import os

from django_jobs import Concurrency, Debounce, Job, RateLimit, Release, current_job, job
from tests.support.journal import record

IS_RELEASE = "RUNS_THE_RELEASE" in os.environ


@job
def plain(label):
    record("ran", label=label)


class Echo(Job, track=True):
    label: str
    value: object

    def handle(self):
        record("ran", label=self.label)
        return self.value


@job(tries=1)
def fixed_by_the_upgrade(label):
    if IS_RELEASE:
        record("failed", label=label)
        raise ValueError("Not yet.")
    record("ran", label=label)


@job(track=True)
def walks():
    for number in current_job().walk(range(4)):
        if IS_RELEASE and number == 2:
            record("released")
            raise Release(2)
        record("ran", label=f"item {number}")


@job(concurrency=Concurrency(1, key="group", ordered=True))
def in_turn(label, group):
    record("ran", label=label)


@job(rate_limit=RateLimit(1, per=1))
def paced(label):
    record("ran", label=label)


@job(unique=True)
def unique(group):
    record("ran", label="unique")


@job(debounce=Debounce(1, key="key"))
def debounced(label, key):
    record("ran", label=label)


def undeclared(label):
    record("ran", label=label)
