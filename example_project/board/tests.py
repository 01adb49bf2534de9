# ruff: noqa: PT009 (these run under `manage.py test`, where a bare assert shows no values)
from io import BytesIO
from smtplib import SMTPException
from unittest import mock

from django.conf import settings
from django.contrib.auth.models import User
from django.core import mail
from django.core.files.base import ContentFile
from django.core.files.storage import storages
from django.test import TestCase, override_settings
from PIL import Image

from django_jobs import Fail
from django_jobs.models import FailedJob
from django_jobs.testing import fake
from example_project.board import jobs
from example_project.board.forms import SignUpForm
from example_project.board.models import Import, Language, Listing, PaidListing, Payment, Photo, Term
from example_project.board.views import PAGE_SIZE

ACCOUNT = {"username": "ada", "email": "ada@example.com", "password1": "a phrase", "password2": "a phrase"}
LISTING = {"title": "Python developer", "company": "Example", "description": "Remote work", "language": "fr"}
IN_MEMORY = {"BACKEND": "django.core.files.storage.InMemoryStorage"}


@fake()
@override_settings(PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"])
class SignUpTests(TestCase):
    def test_the_welcome_mail_waits_for_its_delay(self):
        self.client.post("/sign-up/", ACCOUNT)
        self.queue.assert_dispatched(jobs.send_welcome.job(User.objects.get()), delay=settings.WELCOME_DELAY)
        self.queue.drain()
        self.assertEqual(mail.outbox, [])
        self.queue.travel(seconds=settings.WELCOME_DELAY, drain=True)
        self.assertEqual([message.to for message in mail.outbox], [["ada@example.com"]])

    def test_an_invalid_form_queues_nothing(self):
        self.client.post("/sign-up/", ACCOUNT | {"email": "nonsense"})
        self.queue.assert_nothing_dispatched()

    def test_the_mail_is_retried_through_an_outage(self):
        self.client.post("/sign-up/", ACCOUNT)
        with mock.patch.object(jobs, "send_mail", side_effect=[SMTPException, SMTPException, 1]) as send:
            self.queue.drain(wait=True)
        self.assertEqual(send.call_count, 3)

    def test_sessions_are_cleared_every_day(self):
        self.queue.travel(days=2, drain=True)
        self.queue.assert_dispatched("manage.py clearsessions", times=2)


@fake()
@override_settings(STORAGES=settings.STORAGES | {"default": IN_MEMORY, "drafts": IN_MEMORY})
class ListingTests(TestCase):
    @classmethod
    def setUpTestData(cls):
        Term.objects.create(language="fr", english="remote work", translated="télétravail")

    def test_a_listing_is_translated_once_however_often_its_job_runs(self):
        self.queue.twice = True
        self.client.post("/post/", LISTING)
        listing = Listing.objects.get()
        self.queue.assert_dispatched(jobs.Translate(listing, Language.FRENCH), times=1)
        self.queue.drain()
        self.assertEqual(listing.translations.get().description, "Télétravail")

    def test_an_empty_glossary_fails_the_job_until_it_has_a_term(self):
        self.client.post("/post/", LISTING | {"language": "de"})
        self.queue.drain(raises=Fail)
        Term.objects.create(language="de", english="developer", translated="Entwickler")
        FailedJob.objects.get().retry()
        self.queue.drain()
        self.assertEqual(Listing.objects.get().translations.get().title, "Python Entwickler")

    def test_a_photo_that_was_cut_short_is_refused_at_the_form(self):
        for kind in ("JPEG", "PNG", "WEBP", "GIF"):
            upload = BytesIO()
            Image.radial_gradient("L").save(upload, kind)
            photo = ContentFile(upload.getvalue()[: upload.tell() * 2 // 3], "photo")
            self.assertContains(self.client.post("/post/", LISTING | {"photo": photo}), "is damaged")
        self.queue.assert_nothing_dispatched()

    def test_a_photo_goes_through_its_chain_and_leaves_no_drafts(self):
        upload = BytesIO()
        Image.new("RGB", (30, 20)).save(upload, "JPEG")
        self.client.post("/post/", LISTING | {"photo": ContentFile(upload.getvalue(), "photo.jpg")})
        self.queue.assert_chained(jobs.encode_photo, jobs.optimise_photo, jobs.store_photo, then=jobs.discard_drafts)
        self.queue.drain()
        self.assertEqual(Image.open(Photo.objects.get().image).format, "WEBP")
        self.assertEqual(storages["drafts"].listdir(""), ([], []))


@fake(twice=True)
class PaidListingTests(TestCase):
    def setUp(self):
        self.client.post("/post/paid/", LISTING)
        self.queue.drain()

    def moderate(self, action):
        self.client.force_login(User.objects.create_superuser("grace"))
        self.client.post(
            "/admin/board/paidlisting/", {"action": action, "_selected_action": PaidListing.objects.get().pk}
        )
        self.queue.drain()

    def test_an_approved_listing_is_charged_for_and_published_once(self):
        self.moderate("approve")
        self.assertFalse(Payment.objects.get().refunded)
        self.assertEqual(Listing.objects.get().title, "Python developer")

    def test_a_rejected_listing_is_refunded(self):
        self.moderate("reject")
        self.assertTrue(Payment.objects.get().refunded)
        self.assertFalse(Listing.objects.exists())

    def test_a_listing_that_no_moderator_looks_at_is_refunded(self):
        self.queue.travel(days=3, drain=True)
        self.assertTrue(Payment.objects.get().refunded)


@fake()
@override_settings(PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"])
class DoubleClickTests(TestCase):
    def test_a_repeated_sign_up_makes_one_account_and_signs_the_visitor_in(self):
        self.client_class().post("/sign-up/", ACCOUNT)  # The browser drops this response, with its cookies.
        response = self.client.post("/sign-up/", ACCOUNT, follow=True)
        self.assertContains(response, "Sign out")
        self.queue.assert_dispatched(jobs.send_welcome, times=1)
        self.queue.assert_dispatched("django_jobs.mail", times=1)

    def test_a_username_that_is_taken_after_validation_is_a_form_error(self):
        def validate_and_lose_the_race(form):
            is_valid = not form.errors
            User.objects.get_or_create(username="ada")
            return is_valid

        with mock.patch.object(SignUpForm, "is_valid", validate_and_lose_the_race):
            self.assertContains(self.client.post("/sign-up/", ACCOUNT), "already exists")
        self.queue.assert_nothing_dispatched()

    def test_a_listing_is_posted_once_unless_its_form_was_edited_or_shown_again(self):
        for change in ({}, {}, {"title": "Cook"}, {"csrfmiddlewaretoken": "another"}):
            self.assertRedirects(self.client.post("/post/", LISTING | change), "/")
        self.assertEqual(Listing.objects.count(), 3)
        self.queue.assert_dispatched(jobs.Translate, times=3)

    def test_a_paid_listing_is_ordered_once(self):
        for _ in range(2):
            self.client.post("/post/paid/", LISTING)
        self.queue.assert_dispatched(jobs.sell_listing, times=1)

    def test_a_file_is_imported_once(self):
        self.client.force_login(User.objects.create_user("ada"))
        files = [ContentFile(b"title,company,description\nCook,Acme," + end, "a.csv") for end in (b"A", b"A", b"B")]
        pages = [self.client.post("/imports/", {"file": file, "encoding": "utf-8"}).url for file in files]
        self.assertEqual(pages[0], pages[1])
        self.assertEqual(Import.objects.count(), 2)


class PageTests(TestCase):
    def test_the_oldest_listing_is_on_the_last_page(self):
        Listing.objects.bulk_create(Listing(title=f"Job {number}.") for number in range(PAGE_SIZE + 1))
        self.assertNotContains(self.client.get("/"), "Job 0.")
        self.assertContains(self.client.get("/"), 'href="?page=2"')
        self.assertContains(self.client.get("/?page=2"), "Job 0.")

    def test_a_visitor_gets_a_link_to_sign_in(self):
        self.assertContains(self.client.get("/"), 'href="/sign-in/"')


class ImportTests(TestCase):
    @fake(twice=True)
    def test_each_good_row_is_imported_once(self, queue):
        self.client.force_login(User.objects.create_user("ada"))
        file = ContentFile(b"title,company,description\nCook,Acme,Soup\nTester,,Remote\n", "listings.csv")
        self.client.post("/imports/", {"file": file, "encoding": "utf-8"})
        source = Import.objects.get()
        queue.assert_batched(map(jobs.import_row.job, source.rows.all()))
        queue.drain()
        self.assertEqual(source.progress(), {"percent": 100, "finished": True, "total": 2, "imported": 1, "failed": 1})
        self.assertEqual(Listing.objects.get().title, "Cook")

    @fake()
    def test_an_import_does_not_delay_a_welcome_mail(self, queue):
        user = User.objects.create_user("ada", "ada@example.com")
        self.client.force_login(user)
        file = ContentFile(b"title,company,description\n" + b"Cook,Acme,Soup\n" * 10, "listings.csv")
        self.client.post("/imports/", {"file": file, "encoding": "utf-8"})
        jobs.send_welcome.dispatch(user)
        imported_before = []
        with mock.patch.object(jobs, "send_mail") as send_mail:
            send_mail.side_effect = lambda *_: imported_before.append(Listing.objects.count())
            queue.drain()
        self.assertEqual(imported_before, [1])
