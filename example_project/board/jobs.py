from datetime import timedelta
from uuid import UUID

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.files.base import ContentFile, File
from django.core.files.storage import storages
from django.core.mail import send_mail

from django_jobs import Fail, Job, WaitTimedOut, Workflow, chain, dispatch, job, schedule, workflow
from django_jobs.models import Batch
from example_project.board import payments, photos
from example_project.board.glossary import Glossary
from example_project.board.models import ImportRow, Language, Listing, PaidListing, Photo
from example_project.board.rows import listing_from


@job(tries=5, backoff=[1, 5, 30], delete_when_missing=True)
def send_welcome(user: User) -> None:
    send_mail("Welcome to the job board", f"Hello {user.username}, thanks for signing up.", None, [user.email])


class Translate(Job, timeout=30, delete_when_missing=True):
    listing: Listing
    language: Language = Language.SPANISH

    def handle(self) -> None:
        glossary = Glossary(self.language)
        if not glossary.terms:
            raise Fail(f"The {self.language.label} glossary is empty. Add terms in the admin, then retry this job.")
        # Safe to repeat, as a job should be: a crash can run it twice.
        self.listing.translations.update_or_create(
            language=self.language,
            defaults={
                "title": glossary.translate(self.listing.title),
                "description": glossary.translate(self.listing.description),
            },
        )


def publish_photo(listing: Listing, upload: File) -> Batch:
    photo = Photo.objects.create(listing=listing)
    storages["drafts"].save(photo.draft("upload"), upload)
    links = [link.job(photo) for link in (encode_photo, optimise_photo, store_photo)]
    # A chain that fails keeps its drafts, so retrying the failed link resumes it.
    return dispatch(chain(links, name="photo", then=discard_drafts.job(photo.id), catch=flag_photo.job(photo)))


# Each link reads one file and overwrites another, so it is safe to repeat.
@job(delete_when_missing=True)
def encode_photo(photo: Photo) -> None:
    with storages["drafts"].open(photo.draft("upload")) as upload:
        storages["drafts"].save(photo.draft("png"), ContentFile(photos.encode(upload)))


@job(delete_when_missing=True)
def optimise_photo(photo: Photo) -> None:
    with storages["drafts"].open(photo.draft("png")) as encoded:
        storages["drafts"].save(photo.draft("webp"), ContentFile(photos.optimise(encoded)))


@job(delete_when_missing=True)
def store_photo(photo: Photo) -> None:
    with storages["drafts"].open(photo.draft("webp")) as optimised:
        photo.image.save(f"{photo.id}.webp", optimised)


@job
def discard_drafts(photo_id: UUID) -> None:
    """By id, since the listing may have been deleted by now."""
    for stage in ("upload", "png", "webp"):
        storages["drafts"].delete(Photo(id=photo_id).draft(stage))


@job(delete_when_missing=True)
def flag_photo(photo: Photo) -> None:
    photo.failed = True
    photo.save(update_fields=["failed"])


# With `atomic`, its writes commit with the record that it ran, so a repeat adds nothing.
# With `fair_by`, a large import takes turns with other imports and with the site's other jobs, such as welcome mails.
@job(atomic=True, fair_by=lambda row: row.source_id, delete_when_missing=True)
def import_row(row: ImportRow) -> None:
    try:
        listing_from(row.values, row.error).save()
        row.imported = True
    except ValidationError as error:
        # A result for the file's owner, not a failed job: no retry would mend it, and it has no place in a log.
        row.error = " ".join(error.messages)
    row.save(update_fields=["imported", "error"])


@workflow
def sell_listing(flow: Workflow, order: PaidListing) -> str:
    # The undo runs if a later step fails for good, or if someone cancels the workflow.
    payment = flow.step("charge", lambda: payments.charge(4900, flow.idempotency_key), undo=payments.refund)
    try:
        is_approved = flow.wait_for("moderated", timeout=timedelta(days=3))
    except WaitTimedOut:
        is_approved = False
    if not is_approved:
        flow.step("refund", lambda: payments.refund(payment))
        return "refunded"
    flow.step("publish", order.publish, atomic=True)
    return "published"


schedule("clearsessions", cron="0 3 * * *")
