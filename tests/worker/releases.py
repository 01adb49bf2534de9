"""A project of its own, in release folders behind a symlink."""

import sys
from pathlib import Path

from django.conf import settings

from django_jobs.drivers.base import Outgoing
from tests.sample.jobs.basic import nothing
from tests.support.failures import sealed

MANAGE = """
import os
os.environ.setdefault("FROM_DOTENV", "{number}")
from django.core.management import execute_from_command_line
if __name__ == "__main__":
    execute_from_command_line()
"""
JOBS = """
import os, sys
from django_jobs import job
from tests.support.journal import record
import shop_helper

@job
def report(number=0):
    record("ran", label=shop_helper.VERSION, cwd=os.getcwd(), dotenv=os.environ.get("FROM_DOTENV"),
           prefix=os.path.realpath(sys.prefix))
"""


class Site:
    def __init__(self, project):
        self.project = project
        self.root = project.folder / "site"
        self.current = self.root / "current"

    def release(self, number, *, helper_in="."):
        folder = self.root / "releases" / str(number)
        (folder / "shop").mkdir(parents=True)
        (folder / helper_in).mkdir(exist_ok=True)
        (folder / "manage.py").write_text(MANAGE.format(number=number))
        (folder / "shop" / "__init__.py").touch()
        (folder / "shop" / "jobs.py").write_text(JOBS)
        (folder / helper_in / "shop_helper.py").write_text(f"VERSION = {number}\n")
        (folder / "venv").mkdir()
        for part in Path(sys.prefix).iterdir():
            if part.name in ("bin", "lib", "lib64", "pyvenv.cfg"):
                (folder / "venv" / part.name).symlink_to(part)
        (self.root / "next").symlink_to(f"releases/{number}")
        (self.root / "next").replace(self.current)
        return folder

    @property
    def settings(self):
        return {"INSTALLED_APPS": [*settings.INSTALLED_APPS, "shop"]}

    def start(self, *arguments, **options):
        return self.project.python(*arguments, settings=self.settings, **{"cwd": self.current} | options)

    def dispatch(self, name="shop.jobs.report"):
        """Dispatch by name, since this process does not have the site's code."""
        _, body = sealed(nothing.job())
        self.project.driver.push([Outgoing("default", body.replace(nothing.job().name, name))])
