"""Turns the files of --json into Markdown tables and a chart."""

import json
import math
from html import escape

from benchmarks import work
from benchmarks.report import environment_lines, figure
from benchmarks.rows import GROUPS, PRODUCT, PUBLISHED
from benchmarks.runner import BASELINE

NAMES = {
    "redis": "Redis",
    "postgres": "PostgreSQL",
    "sqlite": "SQLite",
    "mariadb": "MariaDB",
    "sqs": "SQS",
    "pgqueuer": "PgQueuer",
    "rq": "RQ",
    "dbos": "DBOS",
    "django_tasks_db": "django-tasks-db",
    "django_ox": "django-ox",
    **{name: name.title() for name in ("huey", "dramatiq", "celery", "taskiq", "procrastinate")},
}
SAME_WITHIN = 1.25  # A figure at another scale is shown only if it differs by more than this factor.


def publish(paths, chart_path):
    """Print the tables and write the chart. Where files have the same row at one scale, the last one counts."""
    records = [json.loads(path.read_text()) for path in paths]
    found = {}
    for record in records:
        for result in record["rows"]:
            by_scale = found.setdefault((result["work"], result["store"]), {})
            by_scale[record["scale"]] = _merge(by_scale.get(record["scale"]), result) | {"scale": record["scale"]}
    for group, heading in PUBLISHED.items():
        results = [result for row in GROUPS[group] for result in _distinct(found.get((row.work, row.store), {}))]
        if not results:
            continue
        print(f"## {heading}\n")
        if group != "peers":
            print(_table(["Work", "Store", PRODUCT], map(_own_cells, results)))
            continue
        print(_table(["Work", "Store", PRODUCT, "Best peer", "Ratio", "Other peers", "Rounds"], map(_cells, results)))
        if bars := [result for result in results if 0 < (_ratio(result) or 0) < math.inf]:
            chart_path.parent.mkdir(parents=True, exist_ok=True)
            chart_path.write_text(chart(bars))
    print("## Versions and hardware\n")
    print("\n".join(f"- {line}" for line in environment_lines(records[-1]["environment"])))


def _merge(earlier, result):
    """Contenders that the later result left out keep their figures."""
    return result | {"contenders": earlier["contenders"] | result["contenders"]} if earlier else result


def _distinct(by_scale):
    usual = _median(by_scale[1], PRODUCT) if 1 in by_scale else None
    for scale, result in sorted(by_scale.items()):
        own = _median(result, PRODUCT)
        if scale == 1 or not (usual and own) or max(own / usual, usual / own) > SAME_WITHIN:
            yield result


def _table(headings, rows):
    rule = ["--:" if heading in (PRODUCT, "Best peer", "Ratio", "Rounds") else "---" for heading in headings]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (headings, rule, *rows))


def _name(key):
    return NAMES.get(key, key)


def _median(result, name):
    return result["contenders"].get(name, {}).get("median")


def _peers(result):
    """Return the peers that ran, the best one first."""
    names = [name for name in result["contenders"] if name != PRODUCT]
    return sorted(names, key=lambda name: _median(result, name), reverse=result["more_is_better"])


def _ratio(result):
    if PRODUCT in result["contenders"] and (peers := _peers(result)):
        return work.load(result["work"]).lead(_median(result, PRODUCT), _median(result, peers[0]))
    return None


def _own_cells(result):
    scale = "" if result["scale"] == 1 else f", at {result['scale']:g} times the size"
    own = figure(_median(result, PRODUCT)) if PRODUCT in result["contenders"] else "no figure"
    if (baseline := result["baseline"]) and baseline["ratio"]:
        own += f" ({baseline['ratio']:.2f}x {baseline['name']})"
    return [f"{result['title']}{scale} ({result['unit']})", _name(result["store"]), own]


def _cells(result):
    def peer(name):
        store = result["contenders"][name]["store"]
        where = "" if store == result["store"] else f" on {_name(store)}"
        return f"{_name(name)}{where} {figure(_median(result, name))}"

    best, *others = [*map(peer, _peers(result))] or [""]
    others += [f"{_name(name)} could not run" for name in result["errors"] if name not in (PRODUCT, BASELINE)]
    ratio = "" if _ratio(result) is None else f"**{_ratio(result):.2f}x**"
    rounds = len(result["contenders"].get(PRODUCT, {}).get("rounds", ()))
    return [*_own_cells(result), best, ratio, ", ".join(others), str(rounds)]


def chart(results):
    """Bars from parity on a log scale. It has its own background, since a page's theme cannot reach into an image."""
    left, right, top, step = 440, 690, 62, 22
    ratios = [_ratio(result) for result in results]
    low, high = math.floor(math.log2(min(*ratios, 0.5))), math.ceil(math.log2(max(*ratios, 2)))
    bottom = top + step * len(results)

    def x(ratio):
        return round(left + (math.log2(ratio) - low) / (high - low) * (right - left), 1)

    def text(at, y, words, more=""):
        return f'<text x="{at}" y="{y}" {more}>{escape(words)}</text>'

    title = f"{PRODUCT} against the best peer"
    parts = [
        f"<title>{title}</title>",
        f'<rect x="0.5" y="0.5" width="859" height="{bottom + 33}" rx="6" fill="#fff" stroke="#d0d7de"/>',
        text(16, 26, title, 'font-size="15" font-weight="bold"'),
        text(16, 45, "Times better, on a log scale. Left of 1x, the peer wins.", 'fill="#57606a"'),
    ]
    for power in range(low, high + 1):
        at, colour = x(2**power), "#d0d7de" if power else "#57606a"
        parts.append(f'<path d="M{at} {top}V{bottom}" stroke="{colour}"/>')
        parts.append(text(at, bottom + 18, f"{2**power:g}x", 'text-anchor="middle" fill="#57606a"'))
    for index, result in enumerate(results):
        y, ratio = top + step * index, _ratio(result)
        start, end = sorted((x(1), x(ratio)))
        colour = "#0969da" if ratio >= 1 else "#bc4c00"
        parts += [
            text(16, y + 15, result["title"].partition(", ")[0]),
            text(left - 12, y + 15, _name(result["store"]), 'text-anchor="end" fill="#57606a"'),
            f'<rect x="{start}" y="{y + 3}" width="{max(1, end - start):.1f}" height="16" fill="{colour}"/>',
            text(right + 56, y + 15, f"{ratio:.2f}x", 'text-anchor="end" font-weight="bold"'),
            text(right + 64, y + 15, _name(_peers(result)[0]), 'fill="#57606a"'),
        ]
    size = f'viewBox="0 0 860 {bottom + 34}" width="860" font-family="sans-serif" font-size="13" fill="#1f2328"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size}>', *parts, "</svg>\n"])
