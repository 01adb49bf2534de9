"""Read-only lists that load as fast with a million rows as with a hundred."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import BadRequest
from django.core.paginator import Paginator
from django.db import models
from django.db.models import QuerySet
from django.forms import BooleanField
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from django_jobs import parsing
from django_jobs.admin.pages import COUNT_CAP, PageAdmin
from django_jobs.db.access import get_dialect
from django_jobs.db.sql import query

_MOST_CHOICES = 100
_COMPARISONS = {
    "": _("%(field)s is “%(value)s”"),
    "gte": _("%(field)s %(value)s or later"),
    "lt": _("%(field)s before %(value)s"),
    "isnull": _("%(field)s is empty: %(value)s"),
}


def capped_count(rows: QuerySet[Any]) -> int:
    """Count the rows, but stop at COUNT_CAP + 1."""
    return rows.order_by().values("pk")[: COUNT_CAP + 1].count()


def selects_all(request: HttpRequest) -> bool:
    # Parse the field in the same way as Django's action form.
    return BooleanField().to_python(request.POST.get("select_across")) or False


def confirmed_up_to(request: HttpRequest) -> int | None:
    """Return the bound that keeps newer rows out of a confirmed action, or None if it is not confirmed yet."""
    try:
        return parsing.whole_number(request.POST["up_to"]) if "up_to" in request.POST else None
    except ValueError as expected:
        raise BadRequest(f"up_to must be {expected}.") from None


def cell(part: str, **context: Any) -> str:
    return render_to_string(f"django_jobs/admin/parts/{part}.html", context)


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    @cached_property
    def _found(self) -> int:
        rows: Any = self.object_list
        return int(rows.values("pk")[: COUNT_CAP + 1].count())  # The ordering is kept, so that an index is used.

    @cached_property
    def count(self) -> int:
        return min(self._found, COUNT_CAP)

    @property
    def is_capped(self) -> bool:
        return self._found > COUNT_CAP

    def validate_number(self, number: Any) -> int:
        """Replace a page that has been emptied by the last one. The admin would drop the filters."""
        return super().validate_number(min(number, self.num_pages))


class PagedChangeList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        self.page_num = min(self.page_num, self.paginator.num_pages)


class IndexedValuesFilter(admin.AllValuesFieldListFilter):
    """A filter for a column that has an index on (column, id). It reads its choices from that index."""

    lists_values = True

    def __init__(self, field: Any, request: Any, params: Any, model: Any, model_admin: Any, field_path: str) -> None:
        super().__init__(field, request, params, model, model_admin, field_path)
        # A chosen value stays listed after its last row has gone, so that the page shows why it is empty.
        values = (
            {*self.values(model._meta.db_table, field.column), *request.GET.getlist(field_path)}
            if self.lists_values
            else ()
        )
        self.lookup_choices = sorted(values)  # type: ignore[assignment]

    def values(self, table: str, column: str) -> list[str]:
        sql = get_dialect().select_distinct(table, column, _MOST_CHOICES)
        return [row.item for row in query(sql, on_indexes=True)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any] | None:
        chosen = request.GET.getlist(self.field_path)
        if len(chosen) != 1 or len(self.used_parameters) != 1:
            return super().queryset(request, queryset)
        # Filter by a range. With an equality, the planner may scan the primary key through a million newer rows.
        return queryset.filter(**{f"{self.field_path}__range": chosen * 2})


class GroupFilter(IndexedValuesFilter):
    """A filter that appears only after the user has followed a link to one group of failures."""

    lists_values = False

    def has_output(self) -> bool:
        return bool(self.used_parameters)

    def choices(self, changelist: Any) -> Iterator[Any]:
        yield from super().choices(changelist)
        yield {"selected": True, "query_string": changelist.get_query_string(), "display": _("This group")}


class SearchDepthFilter(admin.SimpleListFilter):
    """A filter that appears during a search, and can extend it to all rows. get_search_results() applies it."""

    title = _("search depth")
    parameter_name = "depth"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("all", _("Everything"))] if request.GET.get("q") else []

    def choices(self, changelist: Any) -> Iterator[Any]:
        newest, *others = super().choices(changelist)
        yield from ({**newest, "display": _("The newest")}, *others)

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset


class ListAdmin(PageAdmin):
    change_list_template = "django_jobs/admin/list.html"
    paginator = CappedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    ordering = ("-id",)
    sortable_by = ()
    list_per_page = 50

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return PagedChangeList

    def scope(self, request: HttpRequest) -> list[str]:
        """Name the search and the filters that an action on every row is limited to."""
        if not selects_all(request):
            return []
        terms = [_("the search “%s”") % request.GET["q"]] if request.GET.get("q") else []
        for lookup, values in request.GET.lists():
            column, _separator, comparison = lookup.partition("__")
            if field := next(
                (each for each in self.opts.fields if each.name == column and column != "fingerprint"), None
            ):
                if isinstance(field, models.BooleanField):
                    values = [str(_("yes") if value in ("1", "True") else _("no")) for value in values]
                words = {"field": field.verbose_name, "value": ", ".join(values)}
                terms.append(_COMPARISONS.get(comparison, _COMPARISONS[""]) % words)
        if terms:
            return [_("Only those that match: %s.") % "; ".join(terms)]
        return [] if "fingerprint" in request.GET else [str(_("No filter is set, so this takes all of them."))]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        """Allow only listed columns. Otherwise a user could guess masked secrets by filtering on the envelope."""
        filtered = [each[0] if isinstance(each, tuple) else each for each in self.list_filter]
        allowed = ("id", "job_id", "batch_id", "connection", SearchDepthFilter.parameter_name, *filtered)
        column, _separator, comparison = lookup.partition("__")
        return column in allowed and comparison in ("", "exact", "isnull", "gte", "lt")

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if any("\0" in value for _name, values in request.GET.lists() for value in values):
            raise BadRequest("A filter or search has a NUL character, which no database can look for.")
        shared = {"title": capfirst(self.opts.verbose_name_plural), "navigation": self.navigation(request)}
        return super().changelist_view(request, shared | (extra_context or {}))
