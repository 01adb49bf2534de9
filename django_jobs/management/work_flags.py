"""The flags of queue_work, and the worker that they describe."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser, OutputWrapper

from django_jobs import parsing
from django_jobs.conf import get_settings
from django_jobs.core.options import PARSERS
from django_jobs.drivers import get_driver
from django_jobs.management.base import JobsCommand, named_connection
from django_jobs.management.queue_flag import served_queues
from django_jobs.worker.config import WorkerConfig
from django_jobs.worker.reporting.json_logs import JsonErrors, log_as_json
from django_jobs.worker.reporting.output import JsonOutput, Output, TextOutput


def _processes(value: object) -> tuple[int, int]:
    try:
        counts = [parsing.whole_number(part, 1, 1000) for part in str(value).split(":", 1)]
        if counts[0] <= counts[-1]:
            return counts[0], counts[-1]
    except ValueError:
        pass
    raise ValueError("a number from 1 to 1000, or MIN:MAX")


def _zero_is_none(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: parse(value) or None


# The parser, the metavar and the help of each flag that takes a value.
_FLAGS: dict[str, tuple[Callable[[Any], Any], str, str]] = {
    "queue": (
        served_queues,
        "A,B",
        "Queues, most urgent first. high=3,low=1 shares the runs instead, and 'reports-*' finds queues by itself. "
        "Default: the connection's queue.",
    ),
    "processes": (_processes, "N|MIN:MAX", "Executor processes. A range follows the backlog. Default: 1."),
    "threads": (partial(parsing.whole_number, lowest=1, highest=1000), "N", "Jobs at once in each process."),
    "tries": (_zero_is_none(parsing.whole_number), "N", "For jobs that set none. 0 is no limit."),
    "backoff": (PARSERS["backoff"], "S,S", "Seconds before each retry, for jobs that set none."),
    "timeout": (_zero_is_none(parsing.seconds), "S", "For jobs that set none. 0 is no limit."),
    "sleep": (lambda value: max(0.01, parsing.seconds(value)), "S", "Poll this often if no wake-up comes."),
    "max_jobs": (_zero_is_none(parsing.whole_number), "N", "Stop after this many runs."),
    "max_time": (_zero_is_none(parsing.seconds), "S", "Stop after this many seconds."),
    "memory": (
        _zero_is_none(parsing.whole_number),
        "MB",
        "Replace an executor that is larger, between jobs.",
    ),
    "grace": (parsing.seconds, "S", "After a stop signal, interrupt and release jobs that run on this long."),
    "health_file": (str, "PATH", "Rewrite this file each second."),
}


def add_work_flags(parser: ArgumentParser) -> None:
    parser.add_argument("connection", nargs="?", help="Default: JOBS['DEFAULT'].")
    for name, (_, metavar, help_text) in _FLAGS.items():
        action = "append" if name == "queue" else "store"
        parser.add_argument(f"--{name.replace('_', '-')}", action=action, metavar=metavar, help=help_text)
    parser.add_argument("--once", action="store_true", help="Run one job, if one is due, and stop.")
    parser.add_argument("--stop-when-empty", action="store_true", help="Stop once nothing is due or running.")
    parser.add_argument("--json", action="store_true", help="Print each line as a JSON object.")
    parser.add_argument(
        "--start-method",
        choices=("spawn", "fork"),
        default=WorkerConfig.start_method,
        help="spawn: each executor loads the project. fork: executors share one copy, and whatever it has opened.",
    )


def worker_config(options: Mapping[str, Any]) -> WorkerConfig:
    # Parsed here and not by argparse, because call_command() does not pass keyword options through it.
    given = {}
    for name, (parse, _, _) in _FLAGS.items():
        if options[name] is not None:
            try:
                given[name] = parse(options[name])
            except ValueError as expected:
                flag = name.replace("_", "-")
                shown = ",".join(map(str, options[name])) if isinstance(options[name], list) else options[name]
                raise CommandError(f"--{flag} must be {expected}, not {shown!r}.", returncode=2) from None
    connection = get_settings().connection(named_connection(options))
    if get_driver(connection.name).runs_inline:
        raise CommandError(
            f"The connection {connection.name!r} runs jobs as they are dispatched, so it needs no worker. "
            "Name another connection, or change JOBS['DEFAULT']."
        )
    if options["start_method"] == "fork" and not hasattr(os, "fork"):
        raise CommandError("--start-method must be spawn, since this system cannot fork.", returncode=2)
    _refuse_green_threads()
    min_processes, max_processes = given.pop("processes", (1, 1))
    queues, weights = given.pop("queue", ((connection.queue,), {}))
    return WorkerConfig(
        connection=connection.name,
        queues=queues,
        weights=weights,
        job_options={name: given.pop(name) for name in ("tries", "backoff", "timeout") if name in given},
        min_processes=min_processes,
        max_processes=max_processes,
        once=options["once"],
        stop_when_empty=options["stop_when_empty"],
        start_method=options["start_method"],
        json=options["json"],
        **given,
    )


def _refuse_green_threads() -> None:
    """Leases and timeouts rely on real threads, which keep running while another thread blocks."""
    if urlconf := getattr(settings, "ROOT_URLCONF", None):
        import_module(urlconf)  # The worker imports it anyway, and a view may import a library that applies the patch.
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and any(map(gevent.is_module_patched, ("socket", "threading"))):
        library = "gevent"
    elif eventlet and any(map(eventlet.is_monkey_patched, ("socket", "thread"))):
        library = "eventlet"
    else:
        return
    raise CommandError(
        f"The worker cannot run with {library}'s monkey patch, because it needs real threads. Apply the patch only "
        "in the web server, for example in wsgi.py. To run many waiting jobs at once, use --threads."
    )


class WorkCommand(JobsCommand):
    owns_process = False  # Under call_command(), the process and its logging are the caller's.

    def add_arguments(self, parser: CommandParser) -> None:
        add_work_flags(parser)

    def run_from_argv(self, argv: list[str]) -> None:
        self.owns_process = True
        super().run_from_argv(argv)

    def execute(self, *args: Any, **options: Any) -> Any:
        if options["json"] and self.owns_process:
            log_as_json()
            self.stderr = OutputWrapper(JsonErrors())
        return super().execute(*args, **options)

    def chosen_output(self, options: Mapping[str, Any]) -> Output:
        printing = JsonOutput if options["json"] else TextOutput
        return printing(self.stdout) if options["verbosity"] else Output()
