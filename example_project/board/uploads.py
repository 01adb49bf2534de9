"""Bounds what a visitor can upload."""

from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import TemporaryFileUploadHandler

from example_project.board import photos

MEGABYTE = 1024 * 1024


class BoundedFileField(forms.FileField):
    megabytes = 2
    fix = "Split it into smaller files."

    def to_python(self, data: UploadedFile | None) -> UploadedFile | None:
        if data and data.size > self.megabytes * MEGABYTE:
            raise forms.ValidationError(f"This file is larger than {self.megabytes} MB. {self.fix}")
        return super().to_python(data)


class PhotoField(BoundedFileField, forms.ImageField):
    megabytes = 10
    fix = "Save it at a smaller size."
    default_validators = []  # Its content decides, not its name.
    default_error_messages = {
        "invalid_image": "This is not a JPEG, PNG, WebP or GIF picture, or it is damaged. Save it as one of those.",
        "damaged": "This picture is damaged, or a part of it is missing. Save it again, or choose another.",
    }

    def validate(self, value: UploadedFile | None) -> None:
        super().validate(value)
        if value and value.image.format not in (*photos.FORMATS, "MPO"):  # What Pillow calls some phones' JPEGs.
            raise forms.ValidationError(self.error_messages["invalid_image"])
        if value and value.image.width * value.image.height > photos.MAX_PIXELS:
            raise forms.ValidationError(f"This photo has over {photos.MAX_PIXELS // 10**6} megapixels. {self.fix}")
        if value:
            # ImageField reads little more than the header. A job would find the damage too late to tell the visitor.
            try:
                photos.decode(value)
            except Exception:  # Pillow raises many kinds of error for a damaged file.
                raise forms.ValidationError(self.error_messages["damaged"]) from None
            value.seek(0)


class BoundedUploadHandler(TemporaryFileUploadHandler):
    """Stops storing a file that no field would take. Its size is still counted, so that the form can say so."""

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        if start < PhotoField.megabytes * MEGABYTE:
            super().receive_data_chunk(raw_data, start)
