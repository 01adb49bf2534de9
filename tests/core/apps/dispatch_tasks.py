import django

django.setup()


def dispatch_all():
    from shop.tasks import Report, refund, send

    from django_jobs import dispatch

    send.dispatch("first")
    send.options(tries=1).dispatch("second")
    Report.dispatch()
    refund.dispatch()
    dispatch(lambda: send("closure"), queue="closures")


dispatch_all()
