"""Follows docs/tutorial.md in an empty folder. It runs `sh` blocks, and adds each `python` block to its file."""

import shlex
import sys

import django
import pytest

from tests.support.manual import FENCE
from tests.support.processes import ROOT, run_as_a_user


def follow(page, folder):
    """Return each command with its output."""
    outputs = []
    for block in FENCE.finditer(page.read_text()):
        if block["language"] == "python":
            name = block["code"].partition("\n")[0].removeprefix("# ")
            with (folder / name).open("a") as file:
                file.write(f"\n{block['code']}")
                if name.endswith("settings.py") and django.VERSION < (6, 1):
                    file.write('EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"\n')
        elif block["language"] == "sh":
            for line in block["code"].splitlines():
                outputs.append((line, run_as_a_user(sys.executable, *shlex.split(line)[1:], cwd=folder)))
    return outputs


@pytest.mark.timeout(300)
def test_the_tutorial_does_what_it_says(tmp_path):
    outputs = follow(ROOT / "docs" / "tutorial.md", tmp_path)

    def printed_by(command):
        return [output for line, output in outputs if line.split()[2] == command]

    first, failing, retried = printed_by("queue_work")
    assert "Subject: Receipt for order 1" in first
    assert "Subject:" not in failing
    assert "The order has not been paid." in printed_by("queue_failed")[0]
    assert "Subject: Receipt for order 2" in retried
    assert "delete_unpaid_orders" in printed_by("schedule_list")[0]
    assert "Ran 1 test" in printed_by("test")[0]
