from celery import Celery
from kombu import Exchange, Queue
from kombu.common import Broadcast

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.add_defaults(
    {
        "task_routes": {"shop.routed": {"queue": "reports"}},
        "task_queues": [
            Queue("celery"),
            Queue("feeds", Exchange("news", type="topic"), routing_key="feed.#"),
            Broadcast("everyone"),
        ],
    }
)
app.autodiscover_tasks()
