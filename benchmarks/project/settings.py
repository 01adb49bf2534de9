import json
import os

from benchmarks import contenders

TRIAL = json.loads(os.environ["BENCH_TRIAL"])

SECRET_KEY = "benchmarks"
DATABASES = {"default": TRIAL["database"] | {"CONN_MAX_AGE": None}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}

_own = contenders.load(TRIAL["contender"]).settings(TRIAL)
INSTALLED_APPS = [*_own.pop("INSTALLED_APPS", []), "benchmarks.project"]
globals().update(_own)
