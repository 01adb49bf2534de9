"""Users' type checkers must reject exactly the lines that are marked wrong."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.processes import ROOT

USAGE = """
from datetime import timedelta
from functools import partial
from typing import assert_type

from django_jobs import Job, Ticket, adispatch, current_job, dispatch, dispatch_many, dispatch_sync, job
from django_jobs import Workflow, batch, bulk_job, chain, workflow
from django_jobs.models import Batch

class Translate(Job, tries=5, backoff=[1, 5]):
    listing: int
    language: str = "es"

    def handle(self) -> None:
        assert_type(current_job().attempt, int)

class Fetch(Translate, timeout=None):
    depth: int = 1

class Crawl(Job):
    async def handle(self) -> None: ...

@job(timeout=timedelta(seconds=30))
def welcome(user: int, *, loud: bool = False) -> str:
    return ""

@job
async def ping(host: str) -> None: ...

assert_type(welcome(1), str)
assert_type(welcome.dispatch(1, loud=True), Ticket)
assert_type(Translate.dispatch(1, "fr"), Ticket)
assert_type(dispatch(Translate(1), delay=timedelta(minutes=15)).id, str)
Fetch.options(queue="slow").dispatch(1, depth=2)
dispatch_many((welcome.job(user) for user in range(3)), priority=1)
dispatch_sync(ping.job("a"))
flow = dispatch(batch((welcome.job(user) for user in range(3)), then=chain(Crawl(), ping.job("a"))), queue="slow")
assert_type(flow, Batch)
assert_type(flow.add([Crawl(), chain([Crawl()])]), int)
def plain(user: int) -> None: ...
assert_type(dispatch(partial(plain, 1), delay=1), Ticket)
assert_type(dispatch(lambda: plain(1)), Ticket)
dispatch_many(partial(plain, user) for user in range(3))
dispatch(chain(lambda: 1, partial(plain, 1), then=lambda: None))
dispatch(Crawl)  # wrong
batch([welcome])  # wrong
batch([], then=welcome)  # wrong
chain(Crawl)  # wrong

async def view() -> None:
    assert_type(await adispatch(Crawl(), tries=None), Ticket)
    assert_type(await adispatch(chain(Crawl())), Batch)
    await Translate.adispatch(1)
    await ping.adispatch(1)  # wrong
    await Translate.adispatch("1")  # wrong

@workflow(queue="orders")
def fulfil(flow: Workflow, order: int) -> None:
    assert_type(flow.step("greet", lambda: welcome(order), undo=lambda text: text.upper()), str)
    flow.run("both", chain(welcome.job(order), Crawl()))
    flow.step("greet", welcome)  # wrong
    flow.start("greet", welcome)  # wrong

@workflow
async def fetch(flow: Workflow) -> None:
    async def count() -> int:
        return 1

    assert_type(await flow.astep("count", count), int)
    assert_type(await flow.astep("greet", lambda: welcome(1)), str)

assert_type(fulfil.dispatch(1), Ticket)
fetch.options(priority=1).dispatch()
fulfil.dispatch("1")  # wrong
workflow(plain)  # wrong

@bulk_job(size=500, wait=timedelta(seconds=2), key=lambda user: user % 2, tries=5)
def index(users: list[int]) -> None: ...

@bulk_job
async def warm(hosts: list[str]) -> None: ...

assert_type(index.dispatch(1), Ticket)
index([1, 2])
dispatch_many(warm.options(queue="slow").job(host) for host in "ab")
index.dispatch([1])  # wrong
index.options(delay=1).dispatch("1")  # wrong
index(1)  # wrong
warm.job(1)  # wrong
bulk_job(plain)  # wrong
bulk_job(size="1")  # wrong

Translate("1")  # wrong
Translate.dispatch()  # wrong
Translate.dispatch(1, lang="fr")  # wrong
Translate.options(qeue="a")  # wrong
Translate.options(queue="a").dispatch("1")  # wrong
welcome.dispatch("1")  # wrong
welcome.job(1, True)  # wrong
welcome.options(tries="3")  # wrong
welcome.options(queue="a").dispatch()  # wrong
welcome.delay(1)  # wrong
dispatch(welcome.job(1), dely=1)  # wrong
dispatch(welcome.job(1), name="a")  # wrong
dispatch(welcome)  # wrong
dispatch(welcome(1))  # wrong
dispatch(Translate)  # wrong
dispatch_many(welcome.job(1))  # wrong
job(trys=1)  # wrong
class Misspelt(Job, trys=1): ...  # wrong
class Mistyped(Job, tries="1"): ...  # wrong
"""
LINES = USAGE.split("\n")
WRONG = {line for line in LINES if line.endswith("# wrong")}


@pytest.fixture
def check(tmp_path):
    (tmp_path / "usage.py").write_text(USAGE)
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\nfollow_imports = silent\nmypy_path = {ROOT}\n")
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))

    def run(*command):
        done = subprocess.run(
            [sys.executable, "-m", *command, "usage.py"], cwd=tmp_path, capture_output=True, text=True
        )
        print(done.stdout, done.stderr)
        return {LINES[int(number) - 1] for number in re.findall(r"usage\.py:(\d+)(?::|:\d+ -) error", done.stdout)}

    return run


def test_mypy_catches_wrong_arguments_and_options(check):
    assert check("mypy", "--cache-dir", str(ROOT / ".mypy_cache" / "usage")) == WRONG


def test_pyright_catches_wrong_arguments_and_options(check, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # Or it asks PyPI for a newer release.
    assert check("pyright", "--pythonpath", sys.executable) == WRONG
