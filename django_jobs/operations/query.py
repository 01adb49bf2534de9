"""What someone typed into the search, and whether a job matches it.

A job is matched against the text that its page shows, and never against what is stored. No store filters by the
query first, because the time or the depth of such a search would tell whether a masked value had matched.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.db import router

from django_jobs.lifecycle.subjects import Subject, subjects_in
from django_jobs.operations.arguments import readable, shown_subjects
from django_jobs.operations.finding import FoundJob
from django_jobs.operations.masking import mask_urls

MOST_CHARACTERS = 200

_WORD = re.compile(r'"([^"]+)"|(\S+)')
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# A short number is more likely a key or an amount than the start of an id.
_ID_PREFIX = re.compile(r"[0-9a-f]{8,32}|(?!\d+$)[0-9a-f]{4,7}")
_OBJECT = re.compile(r"<?(\w+\.\w+)[ :#]+(.+?)>?")


class Query:
    def __init__(self, text: str) -> None:
        text = text.strip()
        self.subject = _subject(text)
        self.digests = self.subject.related_digests if self.subject else set()
        self.words = [] if self.subject else [phrase or word for phrase, word in _WORD.findall(text.casefold())]
        plain = text.lower().replace("-", "") if _UUID.fullmatch(text.lower()) else text.lower()
        self.id_prefix = plain if _ID_PREFIX.fullmatch(plain) else ""
        # The number 12 must not find the order 512.
        self._patterns = [
            re.compile(rf"(?<![\da-z]){word}(?![\da-z])" if word.isdecimal() else re.escape(word))
            for word in self.words
        ]

    def matches(self, job: FoundJob) -> bool:
        if self.id_prefix and job.id.startswith(self.id_prefix):
            return True
        if self.subject:
            return self.is_among(arguments_of(job), job.name)
        return not self.words or self.is_in("\n".join(_shown_text(job)))

    def is_among(self, values: dict[str, Any], job_name: str | None = None) -> bool:
        """Return whether the model instance that was typed is shown among these stored values."""
        shown = shown_subjects(values, job_name).values()
        return any(subject.digest in self.digests for subjects in shown for subject in subjects)

    def is_in(self, text: str) -> bool:
        text = text.casefold()
        return all(pattern.search(text) for pattern in self._patterns)


def arguments_of(job: FoundJob) -> dict[str, Any]:
    """Return the stored arguments. Of a job in the history, only the model instances are left."""
    if job.stored:
        return job.stored["args"]
    return json.loads(job.run.subjects) if job.run and job.run.subjects else {}


def _shown_text(job: FoundJob) -> Iterator[str]:
    yield from (job.name, job.queue, job.run.detail if job.run else "")
    yield from (f"{name}={text}" for name, text in readable(arguments_of(job), job.name) if text)
    errors = job.stored.get("errors", []) if job.stored else []
    messages = {f"{error['type']}: {error['message']}" for error in errors}
    yield from map(mask_urls, messages | {job.failed.exception} if job.failed else messages)


def _subject(text: str) -> Subject | None:
    """Parse text such as "shop.order 12"."""
    if not (found := _OBJECT.fullmatch(text)):
        return None
    try:
        model = apps.get_model(found[1])
    except LookupError:
        return None
    key = re.sub(r"""^(?:UUID\()?['"](.*)['"]\)?$""", r"\1", found[2])  # The key may be copied from a page.
    stored = {"$": ["model", model._meta.label_lower, key, router.db_for_write(model)]}
    return next(subjects_in(stored), None)
