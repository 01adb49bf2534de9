import json
import os
from pathlib import Path

SECRET_KEY = "for chaos runs only"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
INSTALLED_APPS = ["django.contrib.contenttypes", "django_jobs", "chaos.project"]
CHAOS_NODE = None  # The name of this worker or producer.
CHAOS_WITHOUT = None
CHAOS_CELERY = bool(os.environ.get("CHAOS_CELERY"))
JOBS = {}

if overrides := os.environ.get("TEST_SETTINGS_FILE"):
    globals().update(json.loads(Path(overrides).read_text()))

if CHAOS_CELERY:
    from django_jobs import Concurrency

    INSTALLED_APPS += ["django_jobs.contrib.celery"]
    _limit = Concurrency(1, key="tenant")
    _route = {"encrypt": True, "fair_by": "tenant", "concurrency": _limit, "max_crashes": 1000}
    JOBS = JOBS | {"ROUTES": {"chaos.workloads.combined.verify": _route}}
