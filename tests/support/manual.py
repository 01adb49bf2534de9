"""Runs one page's examples, as tests/test_docs.py describes: python -m tests.support.manual PAGE FOLDER"""

import doctest
import io
import json
import os
import re
import sys
import textwrap
from importlib import import_module
from pathlib import Path
from types import ModuleType

import django
from django.conf import settings
from django.core.management import call_command
from django.test import override_settings

FENCE = re.compile(r"^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)
_STEP = re.compile(f"{FENCE.pattern}|(?P<work><!-- run the worker -->)", FENCE.flags)
_STORE_KEYS = ("DEFAULT", "CONNECTIONS", "DATABASE")


def steps_of(page):
    return [
        step for step in _STEP.finditer(page.read_text()) if step["work"] or step["language"] in ("python", "pycon")
    ]


def run(page, folder):
    names = _set_up(folder)
    may_fail = "<!-- jobs may fail -->" in page.read_text()
    for step in steps_of(page):
        if step["work"]:
            _drain(may_fail)
            continue
        code, line = textwrap.dedent(step["code"]), step.string.count("\n", 0, step.start("code"))
        if step["language"] == "pycon":
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), line)
            assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False).failed
            names.update(test.globs)
        else:
            exec(compile("\n" * line + code, page, "exec"), names)
        if "JOBS" in names:
            _adopt(names.pop("JOBS"))
    _drain(may_fail)


def _set_up(folder):
    os.environ.update(DJANGO_SETTINGS_MODULE="example_project.settings", EXAMPLE_DATA=folder)
    settings.LOGGING = {}  # Tracebacks then reach the test's output.
    django.setup()
    call_command("migrate", verbosity=0)

    from django.contrib.auth.models import User

    from django_jobs.features.schedules.declaring import declared
    from example_project.board.models import Listing

    declared.clear()  # The example's nightly schedule would make a page's output depend on the time of day.
    sys.modules["board"] = ModuleType("board")
    module = sys.modules["board.jobs"] = sys.modules["board"].jobs = ModuleType("board.jobs")
    module.User, module.Listing, module.INSTALLED_APPS = User, Listing, []
    module.user = User.objects.create_user("ada", "ada@example.com")
    module.listing = Listing.objects.create(title="Python developer", company="Example", description="Remote work.")
    return vars(module)


def _adopt(jobs):
    for module in jobs.get("MODULES", ()):
        import_module(module)
    with override_settings(JOBS=jobs):
        call_command("check", tags=["django_jobs"])
    override_settings(JOBS={key: value for key, value in jobs.items() if key not in _STORE_KEYS}).enable()


def _drain(may_fail):
    output = io.StringIO()
    # Forked, so that executors have the page's jobs.
    call_command("queue_work", "--stop-when-empty", "--json", "--start-method=fork", stdout=output)
    outcomes = {line.get("outcome") for line in map(json.loads, output.getvalue().splitlines())}
    assert may_fail or outcomes <= {None, "done", "released", "parked", "discarded"}, output.getvalue()


if __name__ == "__main__":
    run(Path(sys.argv[1]), sys.argv[2])
