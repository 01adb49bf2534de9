"""Makes a form that is sent twice, as by a double click, take effect once.

A job's `unique` option cannot do this. Each request would save its own row, so the two jobs would differ. The request
itself needs an idempotency key, stored under a unique constraint in the same transaction as its rows and jobs.
"""

import hashlib
from collections.abc import Callable
from datetime import timedelta

from django.db import IntegrityError, transaction
from django.db.models import Model
from django.forms import BaseForm
from django.http import HttpRequest
from django.utils import timezone
from django.utils.crypto import salted_hmac

from example_project.board.models import Submission

KEPT_FOR = timedelta(days=1)


def submit_once(request: HttpRequest, form: BaseForm, submit: Callable[[], Model]) -> Model | None:
    """Return what `submit` has created for this form, now or in an earlier request. Return None if it is invalid."""
    if not form.is_bound:
        return None
    key = _idempotency_key(request)
    if form.is_valid():
        try:
            with transaction.atomic():
                # A second request waits at this insert until the first has committed, and then fails.
                submission = Submission.objects.create(key=key)
                submission.created = created = submit()
                submission.save()
                Submission.objects.filter(made_at__lt=timezone.now() - KEPT_FOR).delete()
            return created
        except IntegrityError:
            form.full_clean()  # Another visitor may have taken a unique value, such as the username, meanwhile.
            if form.is_valid() and not Submission.objects.filter(key=key).exists():
                raise
    # A repeat can be invalid just because the first request succeeded: its username is now taken.
    first = Submission.objects.filter(key=key).first()
    return first.created if first else None


def _idempotency_key(request: HttpRequest) -> str:
    """Hash all that was sent, so that a visitor who goes back and edits the form makes a new submission.

    That includes the CSRF token, which Django masks differently each time that it shows a form.
    """
    files = []
    for upload in request.FILES.values():
        files.append(hashlib.file_digest(upload, "sha256").hexdigest())
        upload.seek(0)
    sent = repr([request.path, sorted(request.POST.lists()), files])
    return salted_hmac("submission", sent, algorithm="sha256").hexdigest()  # A plain hash would expose a password.
