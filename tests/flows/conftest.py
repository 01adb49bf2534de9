import pytest

from django_jobs.conf import get_settings
from django_jobs.core.environment import Environment
from django_jobs.drivers import get_driver
from django_jobs.drivers.base import Return
from django_jobs.execution.runner import Runner
from tests.sample.jobs import flows


class Hand:
    """Does a worker's part in the test's own thread, a message at a time."""

    @property
    def driver(self):
        return get_driver(get_settings().default)

    def claim(self, limit=500):
        return self.driver.exchange([], ["default"], limit).messages

    def run(self, message, history=None):
        return Runner(self.driver.name, Environment()).run(message.queue, message.body, history)

    def finish(self, message):
        outcome = self.run(message)
        if outcome.is_final:
            self.driver.exchange([message], [], 0)
        else:
            self.driver.put_back([Return(message, outcome.body, outcome.delay)])
        return outcome

    def drain(self):
        while messages := self.claim():
            for message in messages:
                self.finish(message)


@pytest.fixture
def hand(journal):
    return Hand()


@pytest.fixture
def broken():
    yield flows.broken
    flows.broken.clear()


def counts(flow):
    """Succeeded, failed, skipped and pending."""
    flow.refresh_from_db()
    return flow.succeeded, flow.failed, flow.skipped, flow.pending


def callbacks(make):
    return {name: make.job(name) for name in ("then", "catch", "finally_")}
