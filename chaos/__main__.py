import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import django


def _at_least(lowest, kind):
    def number(text):
        if not lowest <= kind(text) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be {lowest} or more")
        return kind(text)

    return number


def parse_arguments():
    from chaos.faults import FAULTS
    from chaos.history import ACK_WITHIN
    from chaos.project.sabotage import SAFEGUARDS
    from chaos.workloads import WORKLOADS
    from tests.support.stores import STORES

    parser = argparse.ArgumentParser(
        "bin/chaos",
        description="Run workers and producers under random faults, and check the promises.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--store", choices=STORES, default="sqlite", help="A private one is started.")
    add("--seed", type=int, default=1, help="Decides the faults, their times and the orders.")
    add("--jobs", type=_at_least(1, int), default=100_000, help="Commit at least this many.")
    add("--faults", type=_at_least(0, int), default=200, help="Inject this many.")
    add("--interval", type=_at_least(0.01, float), default=0.5, help="Mean seconds between faults.")
    add("--lease", type=_at_least(1, float), default=2, help="JOBS['LEASE'].")
    add("--ack-within", type=_at_least(0, float), default=ACK_WITHIN, help="Seconds allowed for an acknowledgement.")
    add("--patience", type=_at_least(1, float), default=30, help="Seconds without progress that end the run.")
    kinds = [kind for kind in FAULTS if kind != "flush"]
    add("--kinds", nargs="+", choices=kinds, default=kinds, metavar="KIND", help="Of fault.")
    add("--flush", action="store_true", help="Also empty the broker. Every job is then tracked, to give it a record.")
    workloads_help = "Kinds of order. `combined`, which uses many features together, runs only if you name it."
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME", help=workloads_help)
    add("--without", choices=SAFEGUARDS, help="Switch a safeguard off, to see the checker fail.")
    add("--folder", default=tempfile.gettempdir(), help="Holds the evidence, which is kept after a violation.")
    options = parser.parse_args()
    if not Path(options.folder).is_dir():
        parser.error(f"--folder must be a folder that exists, not {options.folder!r}.")
    if options.without == "outbox" and not STORES[options.store][1]:
        parser.error(f"{options.store} has no outbox. Choose a store with a broker, such as redis.")
    if options.flush and not STORES[options.store][1]:
        parser.error(f"{options.store} has no broker to flush. Choose a store with one, such as redis.")
    if "combined" in options.workloads and STORES[options.store][1] == "beanstalkd":
        parser.error("The workload `combined` needs fair_by, which beanstalkd lacks. Choose another store.")
    options.kinds += ["flush"] * options.flush
    return options


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "chaos.project.settings"
    os.environ.pop("TEST_SETTINGS_FILE", None)
    # Only this workload needs Celery, which slows the start of every process. The parser needs Django to be set up.
    os.environ["CHAOS_CELERY"] = "yes" * bool({"combined", "--workloads=combined"} & set(sys.argv))
    django.setup()
    import pytest

    from chaos.report import report
    from chaos.run import run

    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers and workers are ended too.
    folder = Path(tempfile.mkdtemp(prefix="jobs-chaos-", dir=options.folder)).resolve()
    print(f"Running on {options.store} with seed {options.seed}, in {folder}", flush=True)
    began = time.monotonic()
    try:
        history, verdict = run(options, folder)
    except pytest.skip.Exception as missing_server:
        sys.exit(f"chaos: {missing_server}")
    print(report(history, verdict, time.monotonic() - began))
    if verdict.violations:
        sys.exit(f"chaos: the journal, the faults and each process's output are in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
