"""Builds the content of a failed job's page from its stored text."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.db import router
from django.http import HttpRequest
from django.urls import NoReverseMatch
from django.utils.translation import gettext as _

from django_jobs.admin.formats import from_timestamp
from django_jobs.admin.pages import link
from django_jobs.conf import get_settings
from django_jobs.core import envelope
from django_jobs.exceptions import UnreadableEnvelope
from django_jobs.lifecycle.subjects import subjects_in
from django_jobs.models import FailedJob, Workflow
from django_jobs.operations.arguments import readable
from django_jobs.operations.masking import MASK, mask_urls
from django_jobs.operations.workflows import workflow_of

_LINKS_PER_ARGUMENT = 20
_LIBRARY_FRAME = re.compile(r'[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3|File "<', re.IGNORECASE)


def describe(failed: FailedJob, site: AdminSite, request: HttpRequest) -> dict[str, Any]:
    exception = mask_urls(failed.exception)
    last_error: Any = {"summary": exception, "lines": _lines(failed.traceback), "at": failed.failed_at}
    shown = {
        "has_connection": failed.connection in get_settings().connections,
        "exception": exception,
        "attempts": [last_error],
    }
    try:
        stored = envelope.loads(failed.envelope)
    except UnreadableEnvelope:
        return shown | {"is_unreadable": True}  # Its text is not shown, since no secret in it could be masked.
    errors = [
        {
            "attempt": error["attempt"],
            "summary": mask_urls(f"{error['type']}: {error['message']}"),
            "lines": _lines(error["traceback"]),
            "at": from_timestamp(error["at"]),
        }
        for error in reversed(stored.get("errors", []))
    ]
    workflow_id = workflow_of(stored)
    return shown | {
        "attempts": errors or [last_error],
        "sections": argument_sections(stored, site, request),
        "workflow_url": workflow_id and link(site, request, Workflow, "change", workflow_id),
    }


def argument_sections(stored: envelope.Envelope, site: AdminSite, request: HttpRequest) -> list[Any]:
    """Return the context for the template sections.html."""

    def rows(values: dict[str, Any], job_name: str | None = None) -> list[tuple[str, str | None, Any]]:
        texts = readable(values, job_name)
        return [(name, text, _links(values[name], text or "", site, request)) for name, text in texts]

    extras = {_("Options"): stored.get("options"), _("Context"): stored.get("context")}
    arguments = [("", _("Encrypted."), ())] if "sealed" in stored else rows(stored["args"], stored["job"])
    return [(_("Arguments"), arguments), *((title, rows(values)) for title, values in extras.items() if values)]


def _links(value: Any, text: str, site: AdminSite, request: HttpRequest) -> list[tuple[str, str]]:
    """Return links to the model instances that `text` shows. A link to a masked one would reveal its key."""
    links = {}
    for model, key, alias, stored in islice(subjects_in(value), _LINKS_PER_ARGUMENT):
        [(_name, own_text)] = readable({"": stored})
        if own_text and own_text in text and MASK not in own_text and alias == router.db_for_write(model):
            try:
                links[link(site, request, model, "change", quote(key))] = f"{model._meta.verbose_name} {key}"
            except NoReverseMatch:
                continue  # Its admin has no page for one object.
    return [(url, label) for url, label in links.items() if url]


def _lines(traceback: str) -> list[tuple[str, str]]:
    return list(_classified(traceback.rstrip().splitlines()))


def _classified(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each line of a traceback with its CSS classes, which highlight the project's own frames."""
    frame = ""
    for line in lines:
        if line.startswith('  File "'):
            frame = "library" if _LIBRARY_FRAME.search(line) else "own"
            yield f"jobs-{frame} jobs-place", line
        elif line.startswith("  ") and frame:
            yield f"jobs-{frame}", line
        else:
            yield "jobs-raised" if frame else "", mask_urls(line)
            frame = ""
