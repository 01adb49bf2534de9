"""Sends one mail."""

import django
from django.core.mail import EmailMessage

django.setup()
EmailMessage.mixed_subtype = "mixed"  # Django 6.0 removed this attribute, and django-celery-email 3.0 still reads it.
EmailMessage("Hello", to=["ada@example.com"]).send()
