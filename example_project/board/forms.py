from django import forms
from django.conf import settings
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User
from django.db import transaction

from django_jobs import batch, dispatch
from example_project.board import spreadsheets
from example_project.board.jobs import Translate, import_row, publish_photo, sell_listing, send_welcome
from example_project.board.models import Import, ImportRow, Language, Listing, PaidListing
from example_project.board.uploads import BoundedFileField, PhotoField


class SignUpForm(UserCreationForm):
    email = forms.EmailField()

    class Meta(UserCreationForm.Meta):
        fields = ["username", "email"]

    @transaction.atomic  # The user and the job are stored together, or neither is.
    def submit(self) -> User:
        user = self.save()
        send_welcome.options(delay=settings.WELCOME_DELAY).dispatch(user)
        return user


class ListingForm(forms.ModelForm):
    photo = PhotoField(required=False, help_text=f"Optional. JPEG, PNG, WebP or GIF, up to {PhotoField.megabytes} MB.")
    language = forms.TypedChoiceField(
        label="Translate into",
        choices=Language,
        coerce=Language,
        help_text="The German glossary starts empty, so that job fails. Add a term in the admin and retry it there.",
    )

    class Meta:
        model = Listing
        fields = ["title", "company", "description"]
        widgets = {
            "title": forms.TextInput({"placeholder": "Python developer"}),
            "description": forms.Textarea({"rows": 4, "placeholder": "Remote work, full time, with a small team."}),
        }

    @transaction.atomic
    def submit(self) -> Listing:
        listing = self.save()
        Translate.dispatch(listing, self.cleaned_data["language"])
        if self.cleaned_data["photo"]:
            publish_photo(listing, self.cleaned_data["photo"])
        return listing


class PaidListingForm(forms.ModelForm):
    class Meta:
        model = PaidListing
        fields = ["title", "company", "description"]
        widgets = ListingForm.Meta.widgets

    @transaction.atomic
    def submit(self) -> PaidListing:
        order = self.save()
        order.workflow_id = sell_listing.dispatch(order).id
        order.save(update_fields=["workflow_id"])
        return order


class ImportForm(forms.Form):
    file = BoundedFileField(
        max_length=255, help_text=f"Up to {BoundedFileField.megabytes} MB and {spreadsheets.MAX_ROWS:,} rows."
    )
    encoding = forms.ChoiceField(
        choices=spreadsheets.ENCODINGS, help_text="Leave this as it is, unless the import asks you to choose."
    )

    def clean(self) -> None:
        if not self.errors:
            self.sheet = spreadsheets.read(self.cleaned_data["file"].read(), self.cleaned_data["encoding"])

    @transaction.atomic
    def submit(self, owner: User) -> Import:
        source = owner.imports.create(name=self.cleaned_data["file"].name, ignored_columns=self.sheet.ignored_columns)
        rows = ImportRow.objects.bulk_create(
            ImportRow(source=source, line=row.line, values=row.values, error=row.problem) for row in self.sheet.rows
        )
        source.batch_id = dispatch(batch(map(import_row.job, rows), name=f"import {source.pk}")).id
        source.save(update_fields=["batch_id"])
        return source
