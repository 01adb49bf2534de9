from django.contrib import admin, messages
from django.contrib.admin.models import DELETION
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_jobs.admin.lists import ListAdmin
from django_jobs.admin.pages import log
from django_jobs.exceptions import JobsError
from django_jobs.features.limits.clearing import clear_holds
from django_jobs.models import Hold


class HoldAdmin(ListAdmin):
    list_display = ("name", "kind", "state", "job_id", "key")
    list_display_links = None
    list_filter = ("kind", "state")
    search_fields = ("job_id", "key", "name")
    search_help_text = _("A whole job id, key or name.")
    actions = ("clear",)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Hold], search_term: str
    ) -> tuple[QuerySet[Hold], bool]:
        term = search_term.strip()
        return queryset.filter(Q(job_id=term) | Q(key=term) | Q(name=term)) if term else queryset, False

    def has_delete_permission(self, request: HttpRequest, obj: Hold | None = None) -> bool:
        return False  # Django's delete action would not unblock the jobs that wait for the key.

    def has_clear_permission(self, request: HttpRequest) -> bool:
        return super().has_delete_permission(request)

    @admin.action(description=_("Clear selected holds"), permissions=["clear"])
    def clear(self, request: HttpRequest, queryset: QuerySet[Hold]) -> None:
        try:
            count = clear_holds(queryset)
        except JobsError as error:
            messages.error(request, str(error))
            return
        text = ngettext("Cleared %(count)d hold.", "Cleared %(count)d holds.", count) % {"count": count}
        messages.success(request, text)
        log(request, Hold, text, flag=DELETION)
