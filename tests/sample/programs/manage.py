"""A manage.py that does set-up of its own, and takes an option of its own."""

import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    sys.set_up_by = sys.argv.pop(1)
    if sys.set_up_by == "gevent":
        from gevent import monkey

        monkey.patch_all()
    execute_from_command_line()
