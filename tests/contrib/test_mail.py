import json
import logging
import re
import ssl
import subprocess
from email.message import MIMEPart
from email.mime.image import MIMEImage

import django
import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.contrib.auth.forms import PasswordResetForm
from django.contrib.auth.models import User
from django.core import mail
from django.core.mail import EmailMessage, EmailMultiAlternatives, send_mail, send_mass_mail
from django.core.mail.backends.base import BaseEmailBackend
from django.db import transaction
from django.utils.translation import gettext_lazy

from django_jobs.checks import check_mailers
from django_jobs.contrib.mail import queue_mail
from django_jobs.exceptions import InvalidJob, InvalidOption, InvalidSetting, UnencodableArgument
from django_jobs.models import FailedJob, QueuedJob
from django_jobs.operations.arguments import readable
from tests.contrib.conftest import QUEUED
from tests.support.servers import HOST, free_port, wait_until

pytestmark = [pytest.mark.stores("sqlite"), pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")]
needs_mailers = pytest.mark.skipif(django.VERSION < (6, 1), reason="MAILERS came with Django 6.1")
LINK = "https://example.com/reset/s3cr3t/"
PICTURE = bytes(range(256))


class Unset:
    pass


class Tagged(EmailMessage):
    def __init__(self, tags):
        super().__init__("Tagged", "Hello", to=["ada@example.com"])
        self.tags, self.metadata = tags, Unset


class Quoting(BaseEmailBackend):
    def send_messages(self, messages):
        raise RuntimeError(f"Rejected {messages[0].body}")


def inline_picture():
    if django.VERSION < (6, 0):
        part = MIMEImage(PICTURE, "png")
        part["Content-ID"] = "<logo>"
    else:
        part = MIMEPart()
        part.set_content(PICTURE, "image", "png", cid="<logo>")
    return part


@pytest.mark.parametrize("with_mailers", [False, pytest.param(True, marks=needs_mailers)])
def test_every_part_arrives_intact_after_the_commit(project, mailroom, with_mailers):
    project.override(**mailroom.settings(with_mailers))
    message = EmailMultiAlternatives(
        gettext_lazy("Grüße 你好"),
        "Ünïcode ✓",
        "Zoë <zoe@example.com>",
        ["Åda <ada@example.com>"],
        cc=["cc@example.com"],
        bcc=["hidden@example.com"],
        reply_to=["reply@example.com"],
        headers={"X-Campaign": "été"},
    )
    message.attach_alternative("<p>Ünïcode</p>", "text/html")
    message.attach("résumé.pdf", PICTURE, "application/pdf")
    message.attach("fwd.eml", EmailMessage("Inner", "Text", to=["x@example.com"]), "message/rfc822")
    message.attach(inline_picture())
    with transaction.atomic():
        assert message.send() == 1
        with transaction.atomic():
            send_mail("Rolled back", "", None, ["ada@example.com"])
            transaction.set_rollback(True)
    queue_mail(EmailMessage("Later", to=["ada@example.com"]), delay=900)
    assert mailroom.offered == []

    project.drain()

    [(recipients, got)] = mailroom.accepted
    assert recipients == ["ada@example.com", "cc@example.com", "hidden@example.com"]
    assert "hidden" not in got.as_string()
    assert [got[name] for name in ("Subject", "From", "To", "Reply-To", "X-Campaign")] == [
        *("Grüße 你好", "Zoë <zoe@example.com>", "Åda <ada@example.com>", "reply@example.com", "été")
    ]
    assert got.get_body(["plain"]).get_content().strip() == "Ünïcode ✓"
    assert got.get_body(["html"]).get_content().strip() == "<p>Ünïcode</p>"
    document, forwarded, picture = got.iter_attachments()
    assert (document.get_filename(), document.get_content()) == ("résumé.pdf", PICTURE)
    assert forwarded.get_content()["Subject"] == "Inner"
    assert (picture["Content-ID"], picture.get_content()) == ("<logo>", PICTURE)
    assert project.stats().delayed == 1


def test_refusals_are_retried_only_if_temporary_and_only_for_those_refused(project, mailroom):
    project.override(**mailroom.settings(backoff=0))
    mailroom.replies = {
        "Busy": ["451 Try later"],
        "Spam": [f"554 {LINK} is listed"] * 9,
        "grey@example.com": ["450 Greylisted"],
        "gone@example.com": ["550 No gone@example.com here"] * 9,
    }
    to, several = ["ada@example.com"], ["bob@example.com", "grey@example.com", "gone@example.com"]
    batch = [("Fine", "", None, to), ("Busy", "", None, to), ("Spam", LINK, None, to), ("Some", "", None, several)]
    assert send_mass_mail(batch) == 4

    worker = project.worker()
    wait_until(lambda: len(mailroom.accepted) == 4 and FailedJob.objects.count() == 2, 60)

    assert sorted((got["Subject"], recipients) for recipients, got in mailroom.accepted) == [
        *(("Busy", to), ("Fine", to), ("Some", ["bob@example.com"]), ("Some", ["grey@example.com"]))
    ]
    assert len(mailroom.offered) == 6
    assert len({(got["Message-ID"], got["Date"]) for got in mailroom.offered}) == 4
    assert sorted(FailedJob.objects.values_list("exception", flat=True)) == [
        "Fail: The mail server refused the message for good: 550 No [withheld] here",
        "Fail: The mail server refused the message for good: 554 [withheld] is listed",
    ]
    assert "s3cr3t" not in worker.stdout + worker.stderr


def tries_until_it_fails(project, **settings):
    project.override(**settings)
    send_mail("Hello", "", "shop@example.com", ["ada@example.com"])
    return len(FailedJob.objects.get().errors)


@pytest.mark.parametrize(
    ("about", "reply", "tries"),
    [
        ("from shop@example.com", "530 5.7.0 Log in first", 2),
        ("from shop@example.com", "553 Sender not owned by this user", 2),
        ("from shop@example.com", "552 5.3.4 Too large", 1),
        ("ada@example.com", "554 5.7.1 Client host rejected", 2),
        ("ada@example.com", "550 Relaying denied", 2),
        ("ada@example.com", "550 5.1.1 User unknown in relay recipient table", 1),
        ("Hello", "550 5.4.5 Daily limit exceeded", 2),
        ("Hello", "554 Email address is not verified", 2),
        ("Hello", "554 5.7.1 Spam", 1),
    ],
)
def test_only_a_fault_of_the_message_fails_at_once(project, mailroom, about, reply, tries):
    mailroom.replies = {about: [reply] * 2}
    assert tries_until_it_fails(project, **mailroom.settings(connection="sync", tries=2)) == tries


@pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"EMAIL_HOST_USER": "shop", "EMAIL_HOST_PASSWORD": "expired"}, "535"),
        ({"EMAIL_USE_TLS": True}, "CERTIFICATE_VERIFY_FAILED"),
    ],
)
def test_a_refused_login_and_a_bad_certificate_are_retried(project, mailroom, tmp_path, request, settings, cause):
    pem = tmp_path / "self-signed.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mailroom"
    subprocess.run([*command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem)
    mailroom.port = free_port()
    server = Controller(
        mailroom,
        hostname=HOST,
        port=mailroom.port,
        server_hostname="mailroom",
        ready_timeout=30,
        tls_context=tls,
        auth_require_tls=False,
        authenticator=lambda *args: AuthResult(success=False, handled=False),
    )
    server.start()
    request.addfinalizer(server.stop)

    assert tries_until_it_fails(project, **mailroom.settings(False, connection="sync", tries=2), **settings) == 2
    assert cause in FailedJob.objects.get().exception


def test_only_an_error_report_to_the_admins_skips_the_queue(project, mailroom):
    admin = "admin@example.com" if django.VERSION >= (6, 0) else ("Admin", "admin@example.com")
    project.override(**mailroom.settings(), ADMINS=[admin])

    mail.mail_admins("A new order", "")
    logging.getLogger("django.request").error("Internal Server Error")

    assert [got["Subject"] for _, got in mailroom.accepted] == ["[Django] ERROR: Internal Server Error"]
    assert project.stats().ready == 1


class MailsTheTeam(logging.Handler):
    def emit(self, record):
        send_mail("Something failed", record.getMessage(), None, ["team@example.com"])


def test_a_projects_own_log_handler_causes_no_endless_reports(project, mailroom, monkeypatch):
    project.override(**mailroom.settings(connection="sync"))
    mailroom.replies = {"team@example.com": ["550 No such user"] * 9}
    monkeypatch.setattr(logging.getLogger("django_jobs.job"), "handlers", [MailsTheTeam(logging.ERROR)])

    send_mail("Hello", "", None, ["team@example.com"])

    assert FailedJob.objects.count() == 1


def test_a_password_reset_is_queued_and_masked(project, mailroom):
    project.override(**mailroom.settings(), ROOT_URLCONF="django.contrib.auth.urls")
    User.objects.create_user("ada", "ada@example.com", "a password")
    form = PasswordResetForm({"email": "ada@example.com"})
    assert form.is_valid()
    form.save(domain_override="example.com")

    stored = QueuedJob.objects.get().envelope
    assert "/reset/" in stored
    shown = dict(readable(json.loads(stored)["args"]))
    assert shown["to"] == "['ada@example.com']"
    assert "reset" not in str(shown)


def test_the_report_of_a_failed_mail_is_not_queued_and_holds_no_secret(project, mailroom):
    project.override(**mailroom.settings())
    mailroom.replies = {"Reset": ["554 No"], "admin@example.com": ["550 No"]}
    handler = {"class": "django.utils.log.AdminEmailHandler", "level": "ERROR", "include_html": True}
    config = {"version": 1, "disable_existing_loggers": False, "handlers": {"admins": handler}}
    admin = "admin@example.com" if django.VERSION >= (6, 0) else ("Admin", "admin@example.com")
    mailroom.replies["Reset"] *= 2
    for _ in range(2):
        send_mail("Reset", LINK, None, ["ada@example.com"])

    worker = project.drain(settings={"ADMINS": [admin], "LOGGING": config | {"root": {"handlers": ["admins"]}}})

    assert FailedJob.objects.count() == 2
    assert "Logging error" in worker.stderr  # The first report, which the server refused.
    [(recipients, report)] = mailroom.accepted
    assert recipients == ["admin@example.com"]
    for text in (worker.stderr, *(report.get_body([kind]).get_content() for kind in ("plain", "html"))):
        assert "s3cr3t" not in text


def test_a_providers_error_is_stored_without_the_link_that_it_quotes(project, caplog):
    project.override(EMAIL_BACKEND="tests.contrib.test_mail.Quoting")
    queue_mail(EmailMessage("Reset", LINK, to=["ada@example.com"]), connection="sync", tries=1)
    failed = FailedJob.objects.get()
    assert failed.exception.endswith("RuntimeError: Rejected [withheld]")
    assert "s3cr3t" not in failed.traceback + caplog.text


def test_a_malformed_address_fails_at_once(project, mailroom):
    project.override(**mailroom.settings(connection="sync"))
    send_mail("Hello", "", None, ["ada@example.com, bob@example.com"])
    assert FailedJob.objects.get().exception.startswith("Fail: The message cannot be sent by SMTP")


def test_a_subclass_keeps_its_class_and_attributes(project):
    queue_mail(Tagged(["welcome"]), connection="sync")
    [sent] = mail.outbox
    assert (type(sent), sent.tags, sent.metadata, sent.extra_headers) == (Tagged, ["welcome"], Unset, {})


class RendersWhenSent(EmailMessage):
    def send(self):
        self.subject = "Rendered"
        return queue_mail(self)


def test_a_message_may_queue_itself_from_its_own_send(db):
    RendersWhenSent(to=["a@example.com"]).send()
    assert "Rendered" in QueuedJob.objects.get().envelope


@pytest.mark.parametrize(
    ("message", "options", "error", "text"),
    [
        (Tagged(object()), {}, UnencodableArgument, "This Tagged cannot be queued: the attribute tags"),
        (EmailMessage("Two\nlines", to=["a@example.com"]), {}, ValueError, "newlines|linefeed"),
        (EmailMessage("Nobody"), {}, InvalidJob, "no recipients"),
        (RendersWhenSent(to=["a@example.com"]), {}, InvalidJob, r"skip the send\(\)"),
        ("Hello", {}, InvalidJob, "not str"),
        (Tagged([]), {"countdown": 1}, InvalidOption, "delay"),
        (Tagged([]), {"using": "bulk"}, InvalidSetting, "bulk"),
    ],
)
def test_what_cannot_be_sent_is_refused_at_once(message, options, error, text):
    with pytest.raises(error, match=text):
        queue_mail(message, **options)


@pytest.mark.parametrize(
    "cycle",
    [
        {"EMAIL_BACKEND": QUEUED, "QUEUED_EMAIL_BACKEND": QUEUED},
        pytest.param(
            {"MAILERS": {a: {"BACKEND": QUEUED, "OPTIONS": {"using": b}} for a, b in [("default", "b"), ("b", "b")]}},
            marks=needs_mailers,
        ),
    ],
)
def test_a_cycle_is_refused(settings, cycle):
    for name, value in cycle.items():
        setattr(settings, name, value)
    assert re.search("cycle", check_mailers()[0].msg)
    with pytest.raises(InvalidSetting, match="cycle"):
        send_mail("Hello", "", None, ["ada@example.com"])


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"QUEUED_EMAIL_BACKEND": None}, "QUEUED_EMAIL_BACKEND names None"),
        ({"QUEUED_EMAIL_OPTIONS": None}, "must be a dict"),
        ({"QUEUED_EMAIL_OPTIONS": {"connection": "nope"}}, "no connection 'nope'"),
        ({"EMAIL_BACKEND": None}, ""),
    ],
)
def test_settings_from_an_unset_variable_are_reported(project, mailroom, changes, text):
    project.override(**mailroom.settings(with_mailers=False) | changes)

    assert [text in problem.msg for problem in check_mailers()] == [True] * bool(text)


def test_a_message_whose_reply_to_was_set_to_none_is_sent(project, mailroom):
    project.override(**mailroom.settings())
    message = EmailMessage("Hello", "There", to=["ada@example.com"])
    message.reply_to = None
    message.send()

    project.drain()

    assert [recipients for recipients, _ in mailroom.accepted] == [["ada@example.com"]]
