import django

from django_jobs import job


@job
def greet():
    return "hello"


django.setup()

from django_jobs import dispatch_sync  # noqa: E402

print(dispatch_sync(greet.job()))
greet.dispatch()
