"""The package as a new user gets it: installed outside the checkout, with no extras."""

import shutil
import sys
import zipfile

import django
import pytest

from tests.support.processes import ROOT, run_as_a_user

pytestmark = pytest.mark.timeout(300)

JOB = """
from pathlib import Path
from django_jobs import job

@job
def greet(name):
    Path("greeting").write_text(f"Hello {name}")
"""


@pytest.fixture
def source(tmp_path):
    """A copy, so that uncommitted work is tested too."""
    source = tmp_path / "source"
    shutil.copytree(ROOT / "django_jobs", source / "django_jobs", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    return source


def start_project(requirement, folder):
    """Install into a new environment, and give its manage.py for a new project with one job."""
    python, site = folder / "venv" / "bin" / "python", folder / "site"
    run_as_a_user(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", python)
    run_as_a_user(*pip, "install", "--no-compile", requirement, f"Django=={django.__version__}", cwd=folder)
    site.mkdir()
    run_as_a_user(python, "-m", "django", "startproject", "mysite", ".", cwd=site)
    (site / "shop").mkdir()
    (site / "shop" / "__init__.py").touch()
    (site / "shop" / "jobs.py").write_text(JOB)
    add_setting(folder, 'INSTALLED_APPS += ["django_jobs", "shop"]')
    return lambda *command, status=0: run_as_a_user(python, "manage.py", *command, cwd=site, status=status)


def add_setting(folder, line):
    with (folder / "site" / "mysite" / "settings.py").open("a") as settings:
        print(line, file=settings)


def greeting_from_a_worker(manage, folder):
    manage("migrate")
    manage("shell", "-c", "from shop.jobs import greet; greet.dispatch('Ada')")
    manage("queue_work", "--stop-when-empty")
    return (folder / "site" / "greeting").read_text()


def test_the_wheel_is_complete_and_runs_a_job_without_extras(source, tmp_path):
    files = {path.relative_to(source).as_posix() for path in (source / "django_jobs").rglob("*") if path.is_file()}
    run_as_a_user(sys.executable, "-m", "build", "--wheel", cwd=source)
    [wheel] = (source / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == files
    for part in ("/py.typed", "/templates/", "/static/", ".lua"):
        assert any(part in name for name in packed), part

    manage = start_project(wheel, tmp_path)
    assert "manage.py migrate" in manage("queue_work", "--once", status=1)
    assert greeting_from_a_worker(manage, tmp_path) == "Hello Ada"

    installed = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert installed & {"django_jobs", "psycopg", "redis"} == {"django_jobs"}
    add_setting(tmp_path, 'JOBS = {"CONNECTIONS": {"redis": {"DRIVER": "redis"}}}')
    assert "pip install '.[redis]'" in manage("check", status=1)


@pytest.mark.skipif(not shutil.which("git"), reason="git was not found. Install it with: apt-get install git")
def test_a_git_url_installs_and_runs_a_job(source, tmp_path):
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run_as_a_user(*git, *command, cwd=source)
    manage = start_project(f"django-jobs-queue @ git+{source.as_uri()}", tmp_path)
    assert greeting_from_a_worker(manage, tmp_path) == "Hello Ada"
