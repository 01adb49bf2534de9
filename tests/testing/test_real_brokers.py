import json

import pytest

from tests.sample.jobs.basic import mark

DJANGO = ("django", "test", "tests.testing.broker_suite", "--no-input")
PYTEST = ("pytest", "tests/testing/broker_suite.py", "-p", "no:cacheprovider")


@pytest.mark.stores("redis")
@pytest.mark.parametrize("command", [DJANGO, (*DJANGO, "--parallel=2"), PYTEST], ids=["django", "parallel", "pytest"])
def test_a_projects_tests_reach_its_broker_only_if_they_ask(project, command):
    mark.dispatch("real")
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    database["TEST"] = {"NAME": str(project.folder / "test.sqlite3")}

    tests = project.python("-m", *command, settings={"DATABASES": {"default": database}})

    assert tests.wait() == 0
    assert [json.loads(body)["args"]["label"] for body in project.driver.peek("default")] == ["real", "asked"]
