"""Builds the parts of a page that show a job's arguments and tracebacks."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.db import router
from django.http import HttpRequest
from django.urls import NoReverseMatch
from django.utils.translation import gettext as _

from django_jobs.admin.pages import link
from django_jobs.core import envelope
from django_jobs.lifecycle.subjects import Subject
from django_jobs.operations.arguments import readable, shown_subjects

_LINKS_PER_ARGUMENT = 20
_LIBRARY_FRAME = re.compile(r'[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3|File "<', re.IGNORECASE)


def argument_sections(stored: envelope.Envelope, site: AdminSite, request: HttpRequest) -> list[Any]:
    """Return the context for the template sections.html."""
    extras = {_("Options"): stored.get("options"), _("Context"): stored.get("context")}
    arguments = value_rows(stored["args"], site, request, stored["job"])
    return [
        (_("Arguments"), [("", _("Encrypted."), ())] if "sealed" in stored else arguments),
        *((title, value_rows(values, site, request)) for title, values in extras.items() if values),
    ]


def value_rows(values: dict[str, Any], site: AdminSite, request: HttpRequest, job_name: str | None = None) -> list[Any]:
    subjects = shown_subjects(values, job_name)
    return [(name, text, _links(subjects.get(name, ()), site, request)) for name, text in readable(values, job_name)]


def _links(subjects: Sequence[Subject], site: AdminSite, request: HttpRequest) -> list[tuple[str, str]]:
    links = {}
    for model, key, alias, _stored in subjects[:_LINKS_PER_ARGUMENT]:
        if alias == router.db_for_write(model):
            try:
                links[link(site, request, model, "change", quote(key))] = f"{model._meta.verbose_name} {key}"
            except NoReverseMatch:
                continue  # Its admin has no page for one object.
    return [(url, label) for url, label in links.items() if url]


def traceback_lines(traceback: str) -> Iterator[tuple[str, str]]:
    """Yield each line of a traceback with its CSS classes, which highlight the project's own frames."""
    frame = ""
    for line in traceback.splitlines():
        if line.startswith('  File "'):
            frame = "library" if _LIBRARY_FRAME.search(line) else "own"
            yield f"jobs-{frame} jobs-place", line
        elif line.startswith("  ") and frame:
            yield f"jobs-{frame}", line
        else:
            yield "jobs-raised" if frame else "", line
            frame = ""
