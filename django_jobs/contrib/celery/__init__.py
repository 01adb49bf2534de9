"""Runs a project's Celery tasks as jobs. It is a separate Django app, and Celery remains the API."""

__all__: list[str] = []

SCHEME = "django-jobs"  # Of the broker's URL, and of the result backend's.
