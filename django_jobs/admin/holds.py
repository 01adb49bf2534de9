from typing import Any

from django.contrib import messages
from django.contrib.admin.models import DELETION
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_jobs import parsing
from django_jobs.admin import formats
from django_jobs.admin.pages import PageAdmin, log, posted, read_page, tell
from django_jobs.core.envelope import UNSTORABLE, timestamp
from django_jobs.features.limits.clearing import clear_holds
from django_jobs.features.limits.holds import QUEUED, RUNNING, SPENT, WAITING
from django_jobs.features.limits.waiters import KINDS
from django_jobs.lifecycle.states import State
from django_jobs.models import Hold, JobRecord, QueuedJob, Worker
from django_jobs.operations.arguments import summaries
from django_jobs.operations.keys import Key, describe, find_keys
from django_jobs.operations.serving import is_unserved
from django_jobs.worker.controls import live_workers

_PAGE = 50


class HoldAdmin(PageAdmin):
    """Lists the keys of limits, with the jobs that hold each."""

    def get_urls(self) -> list[URLPattern]:
        return [*super().get_urls(), self.action("clear", "delete_hold", self.clear)]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        self.require_view(request)
        term = UNSTORABLE.sub("", request.GET.get("q", ""))[:300].strip()
        notes: list[tuple[str, str]] = []

        def read(skip: int, limit: int) -> list[str]:
            keys, is_partial = find_keys(term, skip, limit)
            notes[:] = [("idle", _("There are too many keys to look at them all. Narrow the search."))] * is_partial
            return keys

        keys, pager = read_page(request, _PAGE, read)
        workers, found = live_workers(), describe(keys)
        holders = JobRecord.objects.filter(id__in=[hold.job_id for key in found for hold, _record in key.holders])
        arguments = summaries(holders) if self.link(request, QueuedJob, "changelist") else {}
        return self.render(
            request,
            "limits",
            title=_("Limits"),
            term=term,
            notes=notes,
            rows=[self._row(request, key, workers, arguments) for key in found],
            pager=pager,
            can_clear=self.may(request, "delete_hold"),
        )

    def _row(self, request: HttpRequest, key: Key, workers: list[Worker], arguments: dict[str, str]) -> dict[str, Any]:
        is_debounced = key.kind == Hold.Kind.DEBOUNCE
        holders = key.holders[:1] if is_debounced else key.holders
        return {
            "key": key,
            "name": formats.split_name(key.name),
            "rule": _rule(key),
            "holders": [
                _holder(hold, record, workers) | {"summary": arguments.get(hold.job_id)} for hold, record in holders
            ],
            "more": key.holding - len(holders),
            "is_debounced": is_debounced,
            "waiting": formats.number(key.waiting) if key.kind in KINDS else formats.NOTHING,
            "waiting_url": key.waiting and self.link(request, QueuedJob, "changelist", state="limited", key=key.key),
            "wait": formats.duration(_age(key.waiting_since)),
        }

    def clear(self, request: HttpRequest) -> HttpResponse | None:
        holds = _chosen(request)
        if not (hold := holds.first()):
            messages.warning(request, _("That hold is gone already, so nothing was changed."))
            return None
        if "ask" in request.POST:
            return self.confirm(request, _("Clear a hold"), _consequences(hold), _("Clear"))
        waiters = Hold.objects.filter(key=hold.key, state=WAITING, kind__in=KINDS)
        first = list(waiters.order_by("rank", "id").values_list("job_id", flat=True)[: min(hold.size, 500)])
        count = clear_holds(holds)
        freed = JobRecord.objects.filter(id__in=first).exclude(state=State.BLOCKED).values_list("connection", "queue")
        text = ngettext("Cleared %d hold.", "Cleared %d holds.", count) % count
        if freed:
            text += " " + ngettext("%d waiting job was queued.", "%d waiting jobs were queued.", len(freed)) % len(
                freed
            )
        tell(request, text, freed)
        log(request, Hold, text, str(hold), DELETION)
        return None


def _chosen(request: HttpRequest) -> QuerySet[Hold]:
    """Return one job's hold, or a rate limit's starts up to one. Holds that came after the page are left out."""
    try:
        hold_id = parsing.whole_number(posted(request, "hold"), highest=2**62)
    except ValueError as expected:
        raise BadRequest(f"hold must be {expected}.") from None
    holds = Hold.objects.filter(key=posted(request, "key"))
    if "starts" in request.POST:
        return holds.filter(kind=Hold.Kind.RATE, state=SPENT, id__lte=hold_id)
    return holds.filter(id=hold_id, state__in=(QUEUED, RUNNING))


def _consequences(hold: Hold) -> list[str]:
    words = {"name": hold.name, "id": hold.job_id}
    if hold.state == SPENT:
        text = _("The rate limit “%(name)s” forgets the recent starts of this key, so the rate can be exceeded.")
        return [text % words, _("A job that has been given its turn already keeps that time.")]
    lines = [_("The job %(id)s gives up its key of “%(name)s”. It is not cancelled or stopped.") % words]
    if hold.kind not in KINDS:
        return [*lines, _("It will run even if another job with the same key runs too.")]
    if Hold.objects.filter(key=hold.key, state=WAITING).exists():
        lines.append(_("The next job that waits for this key is queued."))
    if JobRecord.objects.filter(id=hold.job_id, state=State.RUNNING).exists() and not hold.period:
        return [*lines, _("The job is running and goes on, so the limit can be exceeded.")]
    return [*lines, _("The job asks for the key again when it starts.")]


def _rule(key: Key) -> str:
    if key.kind == Hold.Kind.RATE:
        return _("%(size)s in %(period)s") % {"size": key.size, "period": formats.duration(key.period / 1000)}
    return _("%s at a time") % key.size if key.kind == Hold.Kind.CONCURRENCY else str(Hold.Kind(key.kind).label)


def _holder(hold: Hold, record: JobRecord | None, workers: list[Worker]) -> dict[str, Any]:
    shown = {"hold": hold, "record": record, "name": formats.split_name(record.name if record else hold.name)}
    if record is None:
        return shown | {"tone": "bad", "doing": _("This job no longer exists")}
    started_at, _space, executor = (record.last_start or "").partition(" ")
    lacks_worker = is_unserved(record.connection, record.queue, workers)
    if record.state == State.RUNNING and lacks_worker:
        tone, doing = "bad", _("Its worker was lost")
    elif record.state == State.RUNNING and started_at.isdecimal():
        # The record names the executor's process. The page of workers knows only the supervisor's.
        reporters = (str(each) for each in workers for job in each.details.get("running", ()) if job["id"] == record.id)
        tone, words = "good", {"worker": next(reporters, executor), "age": formats.duration(_age(int(started_at)))}
        doing = _("Running on %(worker)s for %(age)s") % words
    else:
        state = _("blocked by another limit") if record.state == State.BLOCKED else record.get_state_display()
        due = formats.from_timestamp(hold.due_at)
        words = {"state": state.capitalize(), "due": formats.relative(due) if due else ""}
        # A rate limit moves its job's due time, and the hold has the first one.
        tone, doing = "idle", _("%(state)s, due %(due)s") % words if due and not hold.period else words["state"]
    if lacks_worker:
        return shown | {"tone": "bad", "doing": f"{doing}. {_('No worker serves its queue “%s”') % record.queue}"}
    return shown | {"tone": tone, "doing": doing}


def _age(since: int | None) -> float | None:
    return None if since is None else max(0, timestamp() - since) / 1000
