"""The rows of workers that have no process."""

import secrets

from django_jobs.conf import get_settings
from django_jobs.core.envelope import timestamp
from django_jobs.models import Worker


def make_worker(*queues, running=(), alive_for=3600):
    jobs = [{"id": job_id, "name": "job", "queue": queues[0], "started_at": timestamp()} for job_id in running]
    return Worker.objects.create(
        id=secrets.token_hex(16),
        host="host",
        pid=Worker.objects.count() + 1,
        connection=get_settings().default,
        queues=list(queues),
        started_at=timestamp(-60),
        alive_until=timestamp(alive_for),
        details={"running": jobs},
    )
