"""Summarizes the figures of a row, and prints them."""

import os
import platform
import re
import sqlite3
import statistics
import subprocess
import sys
import textwrap
from importlib import metadata
from pathlib import Path

from benchmarks import work
from benchmarks.contenders import store_of
from benchmarks.rows import PRODUCT
from benchmarks.runner import BASELINE
from tests.support.servers import MariaDB, Postgres, Redis, ServerMissing


def environment():
    requirements = Path(__file__).with_name("requirements.txt").read_text()
    packages = ["django-jobs-queue", "Django", "psycopg", "redis", "asyncpg", "greenstalk", "boto3", "moto"]
    packages += re.findall(r"^[\w-]+", requirements, re.MULTILINE)
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "hardware": {
            "processor": processor[1] if processor else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 2**30:.0f} GiB",
            "system": f"{platform.system()} {platform.release()}",
        },
        "programs": {
            "Python": platform.python_version(),
            "PostgreSQL": program_version(Postgres, "postgres"),
            "Redis": program_version(Redis, "redis-server"),
            "MariaDB": program_version(MariaDB, "mariadbd"),
            "SQLite": sqlite3.sqlite_version,
        },
        "packages": {name: package_version(name) for name in packages},
    }


def program_version(server, program):
    try:
        return re.search(r"\d+\.[.\d]+", subprocess.check_output([server().program(program), "--version"], text=True))[
            0
        ]
    except ServerMissing:
        return "(not installed)"


def package_version(name):
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def summarize(row, figures, errors):
    kind = work.load(row.work)
    baseline = figures.pop(BASELINE, None)
    medians = {name: statistics.median(rounds) for name, rounds in figures.items()}
    ranking = sorted(medians, key=medians.get, reverse=kind.more_is_better)

    def lead_over(median):
        return kind.lead(medians[PRODUCT], median) if PRODUCT in medians else None

    def entry(rounds, **more):
        return {
            "median": statistics.median(rounds),
            "ratio": lead_over(statistics.median(rounds)),
            "rounds": rounds,
            **more,
        }

    return {
        "work": row.work,
        "store": row.store,
        "title": kind.title,
        "unit": kind.unit,
        "more_is_better": kind.more_is_better,
        # The best comes first. Each ratio says how many times better django_jobs is.
        "contenders": {name: entry(figures[name], store=store_of(name, row.store)) for name in ranking},
        "baseline": baseline and entry(baseline, name=work.load(row.baseline).short_title),
        "errors": errors,
    }


def goals(row, result):
    """Yield each goal of the row that the result can be held against, and whether it is reached."""
    entries = result["contenders"]
    if PRODUCT not in entries:
        return
    peers = [name for name in row.target_peers.split() or entries if name in entries and name != PRODUCT]
    if row.target and peers:
        best = min(peers, key=lambda name: entries[name]["ratio"])
        yield f"{row.target:g}x {best}", entries[best]["ratio"] >= row.target
    if row.bound and result["baseline"]:
        yield f"{row.bound:g}x {row.baseline}", result["baseline"]["ratio"] >= row.bound
    elif row.bound and not row.baseline:
        median = entries[PRODUCT]["median"]
        yield f"{row.bound:g}", median >= row.bound if result["more_is_better"] else median <= row.bound


def environment_lines(facts):
    for heading, items in facts.items():
        yield f"{heading.title()}: " + ", ".join(f"{name} {value}" for name, value in items.items())


def print_environment(facts):
    for line in environment_lines(facts):
        print(textwrap.fill(line, 110, subsequent_indent="  ", break_on_hyphens=False))
    print("Figures are medians, with their range. A ratio says how many times better django_jobs is.", flush=True)


def print_row(row, result):
    print(f"\n{result['title']} on {result['store']} ({result['unit']}), measured in {result['seconds']:.0f} s")
    baseline = {f"({row.baseline})": result["baseline"]} if result["baseline"] else {}
    for name, entry in (result["contenders"] | baseline).items():
        ratio = f"{entry['ratio']:.2f}x" if entry["ratio"] and name != PRODUCT else ""
        rounds = entry["rounds"]
        spread = f"{figure(min(rounds))} to {figure(max(rounds))}" if len(rounds) > 1 else "one round"
        print(f"  {name:<16}{figure(entry['median']):>9}{ratio:>9}   ({spread})")
    for name, error in result["errors"].items():
        print(f"  {name:<16}could not run:\n{textwrap.indent(error, '      ')}")
    for goal, is_reached in goals(row, result):
        print(f"  goal of {goal}: {'reached' if is_reached else 'MISSED'}")
    sys.stdout.flush()


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
