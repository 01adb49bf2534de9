"""Jobs in a module that nothing imports at start-up."""

import time

from django_jobs import Job, job
from shop import services
from tests.support import journal


@job
def send(label):
    journal.record("ran", label=PREFIX + label)


class Report(Job, name="report"):
    def handle(self):
        journal.record("ran", label="class")


refund = job(services.refund)

journal.record("imported")
time.sleep(0.2)  # Long enough for another thread to find `send` before PREFIX exists.
PREFIX = "sent "
