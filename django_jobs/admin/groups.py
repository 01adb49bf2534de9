"""The page of failures by cause."""

from typing import Any

from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.http import HttpRequest

from django_jobs.admin import formats
from django_jobs.admin.pages import PageAdmin, read_page
from django_jobs.models import FailedJob, Job
from django_jobs.operations.groups import GROUP_CAP, MOST_GROUPS, Group, describe, largest_first, latest_first
from django_jobs.operations.masking import mask_urls

_PAGE = 20


def groups_context(page: PageAdmin, request: HttpRequest) -> dict[str, Any]:
    spans, order = latest_first(), request.GET.get("o", "")
    if order == "count":
        spans = largest_first(spans)
    elif order == "first":
        spans.sort(key=lambda span: -span.first_id)
    else:
        order = "last"
    shown, pager = read_page(request, _PAGE, lambda skip, limit: spans[skip : skip + limit])
    groups = describe(shown)
    return {
        "rows": [_row(page, request, group) for group in groups],
        "causes": len(spans),
        "most_causes": len(spans) > MOST_GROUPS and formats.number(MOST_GROUPS),
        "cap": any(group.jobs > GROUP_CAP for group in groups) and formats.number(GROUP_CAP),
        "pager": pager,
        "order": order,
        "checkbox": ACTION_CHECKBOX_NAME,
    }


def _row(page: PageAdmin, request: HttpRequest, group: Group) -> dict[str, Any]:
    latest = group.latest
    return {
        "latest": latest,
        "message": mask_urls(latest.head).removeprefix(latest.exception_type).removeprefix(": "),
        "name": formats.split_name(latest.name),
        "place": "/".join(latest.location.replace("\\", "/").split("/")[-2:]),
        "count": formats.number(group.jobs, GROUP_CAP),
        "first": formats.when(group.first_seen),
        "last": formats.when(latest.failed_at),
        "latest_url": page.link(request, Job, "change", latest.job_id),
        "list_url": page.link(request, FailedJob, "changelist", fingerprint=group.fingerprint),
    }
