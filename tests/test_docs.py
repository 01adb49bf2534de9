"""Holds the README and docs/*.md to the product.

How to write an example:

- A page's ```python blocks run in order, as the module `board.jobs` of the example project, on a new SQLite database.
  A ```pycon block runs there too, as a doctest. Show results with `assert`, or in a doctest.
- These names exist already: the models `User` and `Listing`, a saved `user` and `listing`, and `INSTALLED_APPS`.
- A block that sets `JOBS` must pass the system checks. It then holds for the rest of the page, except for the keys
  that choose a store, so no example reaches a server.
- At the end, a real worker drains the default queue. No job may fail or retry, unless the page has the comment
  `<!-- jobs may fail -->`. There, `<!-- run the worker -->` between two blocks drains the queue at that point too.
"""

import pkgutil
import re
import subprocess
import sys
import tomllib
from importlib import import_module

import pytest
from django.core.management import BaseCommand, get_commands, load_command_class
from django.dispatch import Signal
from django.utils.module_loading import import_string

from django_jobs import conf, contrib, drivers, exceptions, middleware, signals
from django_jobs.core.envelope import Envelope
from django_jobs.core.options import PARSERS
from django_jobs.drivers.base import Abilities
from django_jobs.lifecycle.outcome import Ending
from tests.support.manual import FENCE, steps_of
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs" / "index.md"})]
COMMANDS = {name: app for name, app in sorted(get_commands().items()) if app.startswith("django_jobs")}
PUBLIC_MODULES = [
    "django_jobs",
    "django_jobs.admin",
    "django_jobs.models",
    "django_jobs.testing",
    *(module.name for module in pkgutil.iter_modules(contrib.__path__, "django_jobs.contrib.") if module.ispkg),
]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def words_in_code(*pages):
    text = "\n".join(page.read_text() for page in pages)
    code = [block["code"] for block in FENCE.finditer(text)] + re.findall(r"`([^`\n]+)`", FENCE.sub("", text))
    return set(re.findall(r"[\w-]+", " ".join(code)))


def classes_of(module):
    own = [value for value in vars(module).values() if isinstance(value, type) and value.__module__ == module.__name__]
    return [value.__name__ for value in own if not value.__name__.startswith("_")]


def flags_of(command):
    """The first spelling of each."""
    return {action.option_strings[0] for action in command.create_parser("", "")._actions if action.option_strings}


def found_in_source(pattern):
    return {name for file in (ROOT / "django_jobs").rglob("*.py") for name in re.findall(pattern, file.read_text())}


def has_examples(page):
    return page.name != "tutorial.md" and steps_of(page)  # The tutorial has a test of its own.


def run_examples(page, folder):
    command = [sys.executable, "-m", "tests.support.manual", page, folder]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("page", [page for page in PAGES if has_examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    result = run_examples(page, tmp_path)
    assert result.returncode == 0, result.stdout


def test_an_example_whose_job_fails_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nfrom django_jobs import job\n@job\ndef broken(): 1 / 0\nbroken.dispatch()\n```\n")
    result = run_examples(page, tmp_path)
    assert result.returncode == 1
    assert "retrying" in result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_every_public_name_is_documented(module):
    assert set(import_module(module).__all__) - words_in_code(*PAGES) == set()


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/options.md", PARSERS),
        ("docs/settings.md", conf.DEFAULTS),
        ("docs/settings.md", found_in_source(r"\b([EW]\d{3})\"")),
        ("docs/mail.md", found_in_source(r"\bQUEUED_EMAIL_\w+")),
        ("docs/signals.md", [name for name, value in vars(signals).items() if isinstance(value, Signal)]),
        ("docs/exceptions.md", classes_of(exceptions)),
        ("docs/middleware.md", classes_of(middleware)),
        ("docs/workers.md", [ending.value for ending in Ending]),
        ("docs/envelope.md", Envelope.__annotations__),
        ("docs/writing-a-driver.md", Abilities._fields),
        ("README.md", tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "names",
)
def test_a_reference_page_is_complete(page, names):
    assert names
    assert set(names) - words_in_code(ROOT / page) == set()


@pytest.mark.parametrize(("driver", "page"), [("redis", "redis.md"), ("sqs", "sqs.md"), ("beanstalkd", "drivers.md")])
def test_a_brokers_page_has_all_its_settings(driver, page):
    keys = import_string(drivers._BUILT_IN[driver]).PARAMS
    assert set(keys) - words_in_code(ROOT / "docs" / page) == set()


def test_the_commands_page_lists_exactly_the_commands_and_their_flags():
    rows = dict(re.findall(r"^\| \[`(\w+)`\](.+)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE))
    rows["queue_listen"] += rows["queue_work"]
    assert {name: set(re.findall(r"`(--[\w-]+)", row)) for name, row in rows.items()} == {
        name: flags_of(load_command_class(app, name)) - flags_of(BaseCommand()) for name, app in COMMANDS.items()
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_explained_beyond_that_list(name):
    flags = flags_of(load_command_class(COMMANDS[name], name)) - flags_of(BaseCommand())
    assert flags - words_in_code(*(page for page in PAGES if page.name != "commands.md")) == set()
