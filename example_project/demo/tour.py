"""Uses the board's own forms while a real worker runs, and prints what becomes of each job."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterable
from io import BytesIO
from tempfile import TemporaryDirectory
from textwrap import indent

from django.conf import settings
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.core.management.base import CommandError
from PIL import Image

from django_jobs import Ticket
from django_jobs.models import FailedJob
from example_project.board.forms import ImportForm, ListingForm, PaidListingForm, SignUpForm
from example_project.board.jobs import publish_photo
from example_project.board.models import Language, Listing, Payment, Term
from example_project.demo.stage import ROOT, running, set_up

_START = "import django; django.setup(); from example_project.demo import tour; tour.run()"


def run_on_scratch_data() -> None:
    """In a new process, since this one's settings point at the served site's data."""
    with TemporaryDirectory(prefix="jobs-demo-") as data:
        environment = os.environ | {"EXAMPLE_DATA": data}
        if subprocess.run([sys.executable, "-u", "-c", _START], cwd=ROOT, env=environment).returncode:
            raise CommandError("The demo did not finish.")


def run() -> None:
    print("Migrating a scratch SQLite database, and starting: manage.py queue_work")
    set_up()
    with running("queue_work", "--max-time", "90", stdout=subprocess.PIPE) as worker:
        _follow(worker.stdout, "Working")
        for number, scene in enumerate((_success, _delay, _retry, _failure, _chain, _batch, _workflow), 1):
            print(f"\n{number}. {scene.__doc__}")
            scene(worker.stdout)
    print("\nThat is all. To use the site and the admin yourself: bin/demo --serve")


def _success(output: Iterable[str]) -> None:
    """A success: posting a listing queues its translation."""
    listing = _post(Language.SPANISH)
    _follow(output, "done")
    _show_translation(listing)


def _delay(output: Iterable[str]) -> None:
    """A delayed job: signing up sends a welcome mail a little later."""
    _sign_up("ada")
    _follow(output, "done")
    _take_mail()


def _retry(output: Iterable[str]) -> None:
    """A retry: the mail cannot be delivered at first."""
    settings.MAIL_FOLDER.touch()
    _say("A file is in the way of the mail folder.")
    _sign_up("grace")
    _follow(output, "retrying")
    settings.MAIL_FOLDER.unlink()
    _say("The file is removed.")
    _follow(output, "done")
    _take_mail()


def _failure(output: Iterable[str]) -> None:
    """A failed job, mended and retried: there is no German glossary."""
    listing = _post(Language.GERMAN)
    _follow(output, "failed")
    _say(f"Stored as a failed job: {FailedJob.objects.get().exception}")
    Term.objects.create(language=Language.GERMAN, english="python developer", translated="Python-Entwickler")
    _say("A German term is added. Running: manage.py queue_retry all")
    call_command("queue_retry", "all", verbosity=0)
    _follow(output, "done")
    _show_translation(listing)


def _chain(output: Iterable[str]) -> None:
    """A chain: a photo is encoded, optimised and stored, in that order."""
    picture, listing = BytesIO(), Listing.objects.first()
    Image.radial_gradient("L").resize((2400, 1600)).save(picture, "JPEG", quality=95)
    _say(f"Uploaded a JPEG of 2400 x 1600, {picture.tell() // 1024} KB.")
    publish_photo(listing, SimpleUploadedFile("office.jpg", picture.getvalue()))
    for _ in range(4):  # Three links, and the callback that tidies up.
        _follow(output, "done")
    stored = Listing.objects.get(pk=listing.pk).photo.image
    with Image.open(stored.path) as image:
        _say(f"Stored a {image.format} of {image.width} x {image.height}, {stored.size // 1024} KB.")


def _batch(output: Iterable[str]) -> None:
    """A batch: each row of a CSV file is a job, and a bad row does not stop the others."""
    text = "Title;Company;Description\r\nDesigner;Café Müller;Part time\r\nTester;;Remote\r\nEngineer;Acme;Office\r\n"
    form = ImportForm({"encoding": "utf-8"}, {"file": SimpleUploadedFile("listings.csv", text.encode("utf-8-sig"))})
    form.full_clean()
    source = form.submit(User.objects.get(username="ada"))
    for _ in form.sheet.rows:
        _follow(output, "done")
    _say("{percent}%: {imported} of {total} imported, {failed} failed.".format_map(source.progress()))
    for row in source.failed_rows(finished=True):
        _say(f"{row}: {row.error}")


def _workflow(output: Iterable[str]) -> None:
    """A workflow: a paid listing is charged for, waits for a moderator, and is published or refunded."""
    for title, is_approved in (("Head chef", True), ("Get rich quick", False)):
        order = PaidListingForm({"title": title, "company": "Example Ltd", "description": "Full time."}).submit()
        _say(f"Ordered {title!r}.")
        _follow(output, "parked")
        _say(f"It holds no worker while it waits. A moderator {'approves' if is_approved else 'rejects'} it.")
        ticket = Ticket(order.workflow_id)
        ticket.send("moderated", is_approved)
        _follow(output, "done")
        result, steps = ticket.wait(10), ", ".join(step.name for step in ticket.steps)
        _say(f"It was {result}. Steps: {steps}. Payment: {Payment.objects.latest('id')}.")


def _post(language: Language) -> Listing:
    fields = {"title": "Python developer", "company": "Example Ltd", "description": "Remote work, full time."}
    listing = ListingForm({**fields, "language": language}).submit()
    _say(f"Posted {listing.title!r}, to be translated into {language.label}.")
    return listing


def _sign_up(name: str) -> None:
    password = secrets.token_hex()
    SignUpForm(
        {"username": name, "email": f"{name}@example.com", "password1": password, "password2": password}
    ).submit()
    _say(f"{name} signed up. The mail is due in {settings.WELCOME_DELAY} s.")


def _show_translation(listing: Listing) -> None:
    _say(f"Translated: {listing.translations.get().title!r}")


def _take_mail() -> None:
    for mail in settings.MAIL_FOLDER.iterdir():
        body = mail.read_text().split("\n\n")[1].splitlines()[0]
        _say(f"Mail sent: {body!r}")
        mail.unlink()
    settings.MAIL_FOLDER.rmdir()


def _follow(output: Iterable[str], word: str) -> None:
    """Show the worker's lines, up to the one that has `word`."""
    for line in output:
        if "clearsessions" in line:  # The site's nightly schedule, which is no part of any step.
            continue
        _say(f"worker | {line.rstrip()}")
        if word in line.split():
            return
    raise CommandError(f"The worker stopped before it printed {word!r}.")


def _say(text: str) -> None:
    print(indent(text, "   "))
