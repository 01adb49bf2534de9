"""The Celery app of both workers."""

from celery import Celery
from t.integration.tasks import ClassBasedAutoRetryTask

app = Celery("celery.tests")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.on_after_finalize.connect(lambda **_: app.register_task(ClassBasedAutoRetryTask), weak=False)
