"""What every page shares: the navigation bar, routes, and how an action is allowed, reported and logged."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from itertools import islice
from typing import Any, TypeVar

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import BadRequest, PermissionDenied
from django.db import connections, transaction
from django.db.models import Model
from django.forms import Script
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.utils.translation import gettext_lazy as _

from django_jobs.core.envelope import UNSTORABLE
from django_jobs.db.access import translate_errors
from django_jobs.exceptions import JobsError
from django_jobs.models import Batch, FailedJob, Hold, Job, Overview, QueuedJob, Schedule, Worker, Workflow
from django_jobs.operations.serving import Place, obstacles

T = TypeVar("T")

COUNT_CAP = 10_000
_SCRIPT_HEADERS = {"X-Jobs-Refresh", "X-Jobs-Action"}
_MOST_OBSTACLES = 5
_OBSTACLES = {
    "down": _("Nothing in “%(queue)s” will run while the connection %(connection)s is down."),
    "unserved": _("Nothing in “%(queue)s” on %(connection)s will run until a worker serves it."),
    "paused": _("Nothing in “%(queue)s” on %(connection)s will run until it is resumed."),
}
_TABS = (
    (Overview, "changelist", _("Overview")),
    (QueuedJob, "changelist", _("Waiting")),
    (FailedJob, "groups", _("Failures")),
    (Worker, "changelist", _("Workers")),
    (Batch, "changelist", _("Batches")),
    (Workflow, "changelist", _("Workflows")),
    (Schedule, "changelist", _("Schedules")),
    (Hold, "changelist", _("Limits")),
    (Job, "changelist", _("Search")),
)


def link(site: admin.AdminSite, request: HttpRequest, model: type[Model], view: str, *args: Any, **query: Any) -> str:
    """Return the URL of a page, or "" if the site lacks the model's pages or the user may not see them."""
    if not (site.is_registered(model) and site.get_model_admin(model).has_view_permission(request)):
        return ""
    url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{view}", args=args, current_app=site.name)
    return f"{url}?{urlencode(query)}" if query else url


def log(request: HttpRequest, model: type[Model], text: str, subject: str = "", flag: int = CHANGE) -> None:
    LogEntry.objects.create(
        user_id=request.user.pk,  # type: ignore[misc]
        content_type=ContentType.objects.get_for_model(model, for_concrete_model=False),
        object_repr=(subject or text)[-200:],
        action_flag=flag,
        change_message=text,
    )


def tell(request: HttpRequest, text: str, queued_in: Iterable[Place] = ()) -> None:
    """Say what an action did. If it queued jobs where nothing will start them, say that too, as a warning."""
    found = [
        _OBSTACLES[obstacle] % {"connection": connection, "queue": queue}
        for (connection, queue), obstacle in islice(obstacles(queued_in), _MOST_OBSTACLES)
    ]
    messages.add_message(request, messages.WARNING if found else messages.SUCCESS, " ".join([text, *found]))


def posted(request: HttpRequest, name: str) -> str:
    value = request.POST.get(name, "")
    if not value or len(value) > 255 or UNSTORABLE.search(value):
        raise BadRequest(f"The form lacks a valid {name!r}.")
    return value


def page_number(request: HttpRequest, size: int, rows: int = COUNT_CAP) -> int:
    """Return the requested page number, from 1 up to the last page within that many rows."""
    text = request.GET.get("p", "")
    return max(1, min(int(text), rows // size)) if text.isdecimal() and len(text) < 10 else 1


def read_page(request: HttpRequest, size: int, read: Callable[[int, int], list[T]]) -> tuple[list[T], dict[str, Any]]:
    """Return a page of rows and its pager. `read` takes how many rows to skip, and how many to return.

    If the page has been emptied, an earlier one takes its place.
    """
    asked = page_number(request, size)
    for number in sorted({asked, max(1, asked - 1), 1}, reverse=True):
        if rows := read((number - 1) * size, size + 1):
            break
    is_cut = len(rows) > size and number * size >= COUNT_CAP
    links = pager(request, number, has_more=len(rows) > size and not is_cut)
    return rows[:size], links | {"cap": is_cut and COUNT_CAP}


def pager(request: HttpRequest, number: int, *, has_more: bool) -> dict[str, Any]:
    def to(other: int) -> str:
        return f"?{urlencode(request.GET.dict() | {'p': other})}"

    return {"number": number, "previous": number > 1 and to(number - 1), "next": has_more and to(number + 1)}


class PageAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    class Media:
        css = {"all": ["django_jobs/admin.css"]}
        js = [Script("django_jobs/admin.js", defer=True), Script("django_jobs/actions.js", defer=True)]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def may(self, request: HttpRequest, codename: str) -> bool:
        return self.has_view_permission(request) and request.user.has_perm(f"django_jobs.{codename}")

    def require_view(self, request: HttpRequest, obj: Any = None) -> None:
        if not self.has_view_permission(request, obj):
            raise PermissionDenied

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.changelist_view, "changelist")]

    def route(self, pattern: str, view: Any, name: str) -> URLPattern:
        guarded: Callable[..., HttpResponse] = self.admin_site.admin_view(view)

        @wraps(guarded)
        def checked(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            # The pages' scripts could not tell a redirect to the sign-in page from any other.
            if _SCRIPT_HEADERS.intersection(request.headers) and not self.admin_site.has_permission(request):
                return HttpResponse(status=401)
            return guarded(request, *args, **kwargs)

        checked.model_admin = self  # type: ignore[attr-defined]
        # Under ATOMIC_REQUESTS the chunks of a long retry would be one transaction, with all of its locks.
        for alias in connections:
            transaction.non_atomic_requests(alias)(checked)
        route: URLPattern = path(pattern, checked, name=f"{self.opts.app_label}_{self.opts.model_name}_{name}")
        return route

    def action(self, name: str, codename: str, act: Callable[[HttpRequest], HttpResponse | None]) -> URLPattern:
        """Return the route for a button, which checks the permission and reports errors as messages.

        A button that is named "ask" wants a confirmation first. `act` then returns confirm(), and changes nothing.
        """

        def view(request: HttpRequest) -> HttpResponse:
            if request.method != "POST":
                return HttpResponseNotAllowed(["POST"])
            if not self.may(request, codename):
                raise PermissionDenied
            try:
                with translate_errors():
                    if question := act(request):
                        return question
            except JobsError as error:
                messages.error(request, str(error))
            return self.go_back(request, self.link(request, self.model, "changelist"))

        return self.route(f"{name}/", view, name)

    def confirm(
        self,
        request: HttpRequest,
        title: Any,
        lines: Sequence[Any],
        button: Any,
        *,
        destroys: bool = True,
        **fields: Any,
    ) -> HttpResponse:
        """Say what an action will do. The page's button sends the same form again, with these fields added."""
        sent = request.POST.lists()
        repeated = [
            (name, each) for name, values in sent for each in values if name not in ("ask", "csrfmiddlewaretoken")
        ]
        return self.render(
            request,
            "confirm",
            title=title,
            lines=lines,
            button=button,
            destroys=destroys,
            fields=[*repeated, *((name, str(value)) for name, value in fields.items())],
            back_url=self.go_back(request, self.list_url(request))["Location"],
        )

    def list_url(self, request: HttpRequest) -> str:
        """Return the address of the list, with the filters that the user had there."""
        url = self.link(request, self.model, "changelist")
        if request.path == url:
            return request.get_full_path()
        return add_preserved_filters({"preserved_filters": self.get_preserved_filters(request), "opts": self.opts}, url)

    def report(self, request: HttpRequest, text: str, queued_in: Iterable[Place] = ()) -> None:
        tell(request, text, queued_in)
        log(request, self.model, text)

    def go_back(self, request: HttpRequest, otherwise: str) -> HttpResponse:
        url = request.POST.get("next", "")
        is_ours = url.startswith("/") and url_has_allowed_host_and_scheme(url, None)
        return HttpResponseRedirect(url if is_ours else otherwise)

    def link(self, request: HttpRequest, model: type[Model], view: str, *args: Any, **query: Any) -> str:
        return link(self.admin_site, request, model, view, *args, **query)

    def navigation(self, request: HttpRequest) -> list[dict[str, Any]]:
        return [
            {"url": url, "label": label, "is_current": model is self.model}
            for model, view, label in _TABS
            if (url := self.link(request, model, view))
        ]

    def render(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        shared = {
            "opts": self.opts,
            "cl": {"opts": self.opts},  # For the breadcrumbs of Django's list template.
            "actions_on_top": True,  # Without this, that template adds an inline style.
            "original": context["title"],
            "subtitle": None,
            "has_view_permission": True,
            "media": self.media,
            "navigation": self.navigation(request),
            "jobs_url": self.link(request, Job, "changelist"),
            "here": request.get_full_path(),
        }
        if "X-Jobs-Refresh" in request.headers:
            shared["messages"] = ()  # Keep the messages for the next page that the user opens.
        context = self.admin_site.each_context(request) | shared | context
        return TemplateResponse(request, f"django_jobs/admin/{template}.html", context)
