from datetime import timedelta

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.core.mail import EmailMessage
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache

from django_jobs.contrib.events import emit
from django_jobs.contrib.mail import queue_mail
from django_jobs.contrib.notifications.models import StoredNotification
from example_project.board.forms import ImportForm, ListingForm, PaidListingForm, SignUpForm
from example_project.board.listeners import ListingPosted
from example_project.board.models import Listing
from example_project.board.submissions import submit_once

PAGE_SIZE = 25


def listings(request: HttpRequest) -> HttpResponse:
    for news in StoredNotification.objects.to(request.user).unread()[:5]:
        messages.info(request, news.data["text"])
        news.mark_as_read()
    newest = Listing.objects.select_related("photo").prefetch_related("translations")
    return render(request, "board/listings.html", {"listings": _page(request, newest)})


def sign_up(request: HttpRequest) -> HttpResponse:
    form = _form(request, SignUpForm)

    def submit() -> User:
        user = form.submit()
        tip = EmailMessage("A tip", "You can import many listings at once from a CSV file.", to=[user.email])
        queue_mail(tip, delay=timedelta(days=1))
        return user

    # A browser keeps only the last response, so a repeat signs the visitor in too, if the password still holds.
    user = submit_once(request, form, submit)
    if not (user and user.check_password(request.POST["password1"])):
        return render(request, "board/form.html", {"form": form, "title": "Sign up"})
    login(request, user)
    done = f"Thanks. In {settings.WELCOME_DELAY} seconds a worker writes your welcome mail to {settings.MAIL_FOLDER}."
    messages.success(request, done)
    return redirect("listings")


def post_listing(request: HttpRequest) -> HttpResponse:
    form = _form(request, ListingForm)

    def submit() -> Listing:
        listing = form.submit()
        emit(ListingPosted(listing))
        return listing

    if not submit_once(request, form, submit):
        return render(request, "board/form.html", {"form": form, "title": "Post a listing"})
    messages.success(request, "Posted. Its translation is queued: reload to see it.")
    return redirect("listings")


def post_paid_listing(request: HttpRequest) -> HttpResponse:
    form = _form(request, PaidListingForm)
    if not submit_once(request, form, form.submit):
        return render(request, "board/form.html", {"form": form, "title": "Post a paid listing"})
    messages.success(
        request, "Ordered. It waits for a moderator: approve or reject it in the admin, under Paid listings."
    )
    return redirect("listings")


@login_required
def imports(request: HttpRequest) -> HttpResponse:
    form = _form(request, ImportForm)
    if source := submit_once(request, form, lambda: form.submit(request.user)):
        return redirect(source)
    context = {"form": form, "title": "Import listings", "imports": _page(request, request.user.imports.all())}
    return render(request, "board/imports.html", context)


@never_cache
@login_required
def import_page(request: HttpRequest, pk: int) -> HttpResponse:
    source = get_object_or_404(request.user.imports, pk=pk)
    progress = source.progress()
    failed_rows = _page(request, source.failed_rows(progress["finished"]))
    context = {"import": source, "progress": progress, "failed_rows": failed_rows}
    return render(request, "board/import.html", {**context, "title": f"Import of {source.name}"})


@never_cache
@login_required
def import_progress(request: HttpRequest, pk: int) -> HttpResponse:
    return JsonResponse(get_object_or_404(request.user.imports, pk=pk).progress())


def _page(request: HttpRequest, rows: QuerySet) -> Page:
    return Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))


def _form(request: HttpRequest, kind: type[BaseForm]) -> BaseForm:
    submitted = (request.POST, request.FILES) if request.method == "POST" else ()
    return kind(*submitted, label_suffix="")
