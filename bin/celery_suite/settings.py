"""The Django settings of both workers and of the tests."""

import json
import os

from celery_suite.app import app  # noqa: F401

SECRET_KEY = "for tests only"
TIME_ZONE = "UTC"
CELERY_RESULT_EXTENDED = True
CELERY_IMPORTS = ["celery.contrib.testing.tasks", "t.integration.tasks"]
globals().update(json.loads(os.environ["SUITE_SETTINGS"]))
