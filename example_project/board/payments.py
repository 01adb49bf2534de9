"""Stands in for a payment provider. Like a real one, it makes only one charge for each idempotency key."""

from example_project.board.models import Payment


def charge(cents: int, idempotency_key: str) -> int:
    return Payment.objects.get_or_create(idempotency_key=idempotency_key, defaults={"cents": cents})[0].pk


def refund(payment_id: int) -> None:
    Payment.objects.filter(pk=payment_id).update(refunded=True)
