"""The form that adds and changes a stored schedule, with a preview of its next runs."""

from itertools import islice
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from django_jobs.core.definition import VARIADIC, Definition
from django_jobs.core.envelope import timestamp
from django_jobs.features.schedules.declaring import zone_of
from django_jobs.features.schedules.stored import schedulable_jobs, timing_of
from django_jobs.features.schedules.timing import as_datetime
from django_jobs.models import StoredSchedule
from django_jobs.operations.arguments import summary_of

_PREVIEWED = 5
_BAD_DURATION = _("Enter seconds, or hours, minutes and seconds: 90, 00:15:00 or 2 days.")


def _label(definition: Definition) -> str:
    parameters = [each for each in definition.signature.parameters.values() if each.kind not in VARIADIC]
    names = (each.name if each.default is each.empty else f"{each.name}=…" for each in parameters)
    return f"{definition.name}({', '.join(names)})"


def _preview(cron: str, every: Any, tz: str) -> str:
    context: dict[str, Any] = {}
    try:
        every = forms.DurationField(required=False, error_messages={"invalid": _BAD_DURATION}).clean(every)
        if cron or every is not None:
            timing, zone = timing_of(StoredSchedule(cron=cron, every=every, tz=tz)), zone_of(tz or None)
            runs = [as_datetime(slot).astimezone(zone) for slot in islice(timing.after(timestamp()), _PREVIEWED)]
            context = {"words": timing.words, "runs": [(run, run.tzname()) for run in runs]}
    except ValidationError as error:
        context = {"problem": error.messages[0]}
    except ValueError as error:
        context = {"problem": str(error)}
    return render_to_string("django_jobs/admin/parts/next_runs.html", context)


class ArgumentsField(forms.JSONField):
    default_error_messages = {"invalid": _('Enter a JSON object, with double quotes: {"customer": 7}.')}

    def to_python(self, value: Any) -> Any:
        try:
            return super().to_python(value)
        except (RecursionError, ValueError):
            raise ValidationError(_("This JSON is nested too deeply, or has too long a number.")) from None

    def bound_data(self, data: Any, initial: Any) -> Any:
        return forms.fields.InvalidJSONInput(data or "")  # This shows the text again as it was typed.


class StoredScheduleForm(forms.ModelForm):  # type: ignore[type-arg]
    job = forms.ChoiceField(label=_("Job"), help_text=_("Only jobs with schedulable=True are listed."))

    class Meta:
        field_classes = {"arguments": ArgumentsField}
        widgets = {"arguments": forms.Textarea({"rows": 3})}
        error_messages = {"every": {"invalid": _BAD_DURATION}}
        help_texts = {
            "arguments": _('By name, in JSON. For a model object, give its primary key: {"customer": 7}.'),
            "cron": _("Minute, hour, day of month, month and day of week. 0 9 * * MON-FRI is 09:00 on weekdays."),
            "every": _("An interval in place of cron, such as 00:15:00 for 15 minutes."),
            "tz": _("Such as Europe/Paris. If this is empty, the project's time zone is used."),
            "enabled": _("Clear this to pause the schedule."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if isinstance(field := self.fields.get("job"), forms.ChoiceField):
            # The present job stays listed after a rename or a removal, so that saving never picks another.
            labels = {self.instance.job: self.instance.job} | {each.name: _label(each) for each in schedulable_jobs()}
            field.choices = sorted(labels.items())

    def full_clean(self) -> None:
        super().full_clean()
        # The model never sees an interval that cannot be parsed, so it reports that the timing is missing.
        if self.has_error("every") and not self["cron"].data:
            self.errors.pop("cron", None)


class StoredScheduleAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = StoredScheduleForm
    fields = ("name", "job", "arguments", "cron", "every", "tz", "next_runs", "enabled")
    readonly_fields = ("next_runs", "masked_arguments")
    list_display = ("name", "job", "cron", "every", "tz", "enabled")
    list_filter = ("enabled",)
    search_fields = ("name", "job")
    ordering = ("name",)

    class Media:
        js = [forms.Script("django_jobs/next_runs.js", defer=True)]

    def has_module_permission(self, request: HttpRequest) -> bool:
        """Stay out of the admin's index in a project that has no use for stored schedules."""
        return super().has_module_permission(request) and bool(schedulable_jobs() or StoredSchedule.objects.exists())

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.preview_view)
        return [path("preview/", view, name="django_jobs_storedschedule_preview"), *super().get_urls()]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        fields = super().get_fields(request, obj)
        if obj is None or self.has_change_permission(request, obj):
            return fields
        return ["masked_arguments" if name == "arguments" else name for name in fields]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        """Refuse a filter on the arguments, with which a user could guess those that are masked."""
        return not lookup.startswith("arguments") and super().lookup_allowed(lookup, value, request)

    @admin.display(description=_("arguments"))
    def masked_arguments(self, row: StoredSchedule) -> str:
        return summary_of(row.arguments, row.job) if isinstance(row.arguments, dict) else ""

    @admin.display(description=_("next runs"))
    def next_runs(self, row: StoredSchedule) -> str:
        url = reverse("admin:django_jobs_storedschedule_preview", current_app=self.admin_site.name)
        preview = _preview(row.cron, row.every, row.tz)
        return format_html('<div id="jobs-next-runs" data-url="{}" aria-live="polite">{}</div>', url, preview)

    def preview_view(self, request: HttpRequest) -> HttpResponse:
        if not (self.has_add_permission(request) or self.has_change_permission(request)):
            raise PermissionDenied
        return HttpResponse(_preview(*(request.GET.get(name, "").strip()[:255] for name in ("cron", "every", "tz"))))
