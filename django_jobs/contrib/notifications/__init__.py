"""Sends notifications to recipients by mail, database, broadcast or custom channels. It is a separate Django app."""

from django_jobs.contrib.notifications.delivery import channel, group_of
from django_jobs.contrib.notifications.notification import Notification, anotify, notify

__all__ = ["Notification", "anotify", "channel", "group_of", "notify"]
