from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest

from django_jobs import Ticket
from django_jobs.admin import JobsMixin
from django_jobs.exceptions import NotTracked, WorkflowEnded
from example_project.board.models import Listing, PaidListing, Payment, Term
from example_project.board.tasks import tidy_title


@admin.action(description="Tidy the titles in the background", permissions=["change"])
def tidy_titles(modeladmin: admin.ModelAdmin, request: HttpRequest, listings: QuerySet[Listing]) -> None:
    for listing in listings:
        tidy_title.enqueue(listing.pk)


@admin.register(Listing)
class ListingAdmin(JobsMixin, admin.ModelAdmin):
    list_display = ["title", "company", "posted_at"]
    actions = [tidy_titles]


@admin.register(PaidListing)
class PaidListingAdmin(JobsMixin, admin.ModelAdmin):
    list_display = ["title", "company"]
    actions = ["approve", "reject"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False  # An order is made on the site, together with its workflow.

    @admin.action(description="Approve and publish", permissions=["change"])
    def approve(self, request: HttpRequest, orders: QuerySet[PaidListing]) -> None:
        self._moderate(request, orders, is_approved=True)

    @admin.action(description="Reject and refund", permissions=["change"])
    def reject(self, request: HttpRequest, orders: QuerySet[PaidListing]) -> None:
        self._moderate(request, orders, is_approved=False)

    def _moderate(self, request: HttpRequest, orders: QuerySet[PaidListing], *, is_approved: bool) -> None:
        for order in orders:
            try:
                Ticket(order.workflow_id).send("moderated", is_approved)
            except (WorkflowEnded, NotTracked):
                self.message_user(request, f"“{order}” no longer waits for a decision.", messages.WARNING)
            else:
                self.message_user(request, f"The decision on “{order}” was sent to its workflow.")


admin.site.register(Payment)
admin.site.register(Term, list_display=["english", "translated", "language"], list_filter=["language"])
