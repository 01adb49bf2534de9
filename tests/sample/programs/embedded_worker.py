"""Starts a worker with call_command(), as a test does. It has no settings module if its argument is "configure"."""

import os
import sys

import django
from django.conf import settings
from django.core.management import call_command
from django.test import override_settings

from tests import settings as module

if __name__ == "__main__":
    if sys.argv[1] == "configure":
        del os.environ["DJANGO_SETTINGS_MODULE"]
        settings.configure(**{name: value for name, value in vars(module).items() if name.isupper()})
    django.setup()
    with override_settings(FLAVOUR="overridden"):
        call_command("queue_work", "--stop-when-empty")
