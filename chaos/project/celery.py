from celery import Celery

app = Celery("chaos", broker="django-jobs://")
