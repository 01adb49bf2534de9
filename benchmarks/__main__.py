"""Compare django_jobs with its peers, on private servers."""

import argparse
import json
import signal
import sys
import time
from pathlib import Path

from benchmarks import report
from benchmarks.publish import publish
from benchmarks.rows import GROUPS, PUBLISHED, STORES
from benchmarks.runner import Runner
from benchmarks.stores import Stores
from benchmarks.trial import ROOT
from tests.support.servers import ServerMissing


def add_filter(parser, flag, known):
    known = list(dict.fromkeys(known))

    def names(text):
        if unknown := [name for name in text.split(",") if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return text.split(",")

    parser.add_argument(flag, type=names, metavar="NAME,...", help=", ".join(known))


def parse_arguments():
    parser = argparse.ArgumentParser(prog="bin/bench", description=__doc__)
    add_filter(parser, "--group", GROUPS)
    rows = [row for group in GROUPS.values() for row in group]
    add_filter(parser, "--work", (row.work for row in rows))
    add_filter(parser, "--store", STORES)
    add_filter(parser, "--only", (name for row in rows for name in row.contenders()))
    parser.add_argument(
        "--best", action="store_true", help="run only each row's best peers, and by default only the published rows"
    )
    parser.add_argument(
        "--rounds", type=int, help="rounds for every contender (default: the row's own, but 1 for peers far behind)"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies every job count (default: 1)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures of every round")
    parser.add_argument(
        "--report",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="print --json files as Markdown, draw the chart, and measure nothing",
    )
    parser.add_argument(
        "--chart",
        type=Path,
        default=ROOT / "docs/images/performance.svg",
        metavar="FILE",
        help="where --report draws (default: docs/images/performance.svg)",
    )
    options = parser.parse_args()
    for path in options.report or ():
        if not path.is_file():
            parser.error(f"--report: there is no file {path}")
    if (options.rounds is not None and options.rounds < 1) or options.scale <= 0:
        parser.error("--rounds and --scale must be above zero")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no directory {options.json.parent}")
    groups = options.group or (PUBLISHED if options.best and not options.work else GROUPS)
    options.rows = {
        row: names
        for group in groups
        for row in GROUPS[group]
        if row.work in (options.work or [row.work]) and row.store in (options.store or STORES)
        if (names := [name for name in row.contenders(options.best) if name in (options.only or [name])])
    }
    if not options.rows and not options.report:
        parser.error("these filters leave nothing to measure")
    return options


def main():
    options = parse_arguments()
    if options.report:
        return publish(options.report, options.chart)
    # Unwind as for Ctrl-C, so that no server or worker is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    record = {"environment": report.environment(), "rounds": options.rounds, "scale": options.scale}
    report.print_environment(record["environment"])
    record["rows"] = []
    with Stores() as stores:
        runner = Runner(stores, options.scale)
        for row, names in options.rows.items():
            began = time.monotonic()
            figures, errors = runner.run(row, names, options.rounds or row.rounds, drop_slow_peers=not options.rounds)
            result = report.summarize(row, figures, errors) | {"seconds": round(time.monotonic() - began, 1)}
            report.print_row(row, result)
            record["rows"].append(result)
            if options.json:
                options.json.write_text(json.dumps(record, indent=2) + "\n")
    print(f"\nIn all, {sum(result['seconds'] for result in record['rows']):.0f} s.")
    return any(result["errors"] for result in record["rows"])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ServerMissing as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
