"""What is measured, against whom, and what django_jobs should reach."""

from dataclasses import dataclass

PRODUCT = "django_jobs"

PEERS = {
    "redis": ("huey", "dramatiq", "celery", "taskiq", "rq"),
    "postgres": ("pgqueuer", "huey", "procrastinate", "django_tasks_db", "django_ox"),
    "sqlite": ("huey", "django_tasks_db"),
    "mariadb": (),
    "beanstalkd": ("greenstalk",),
    "sqs": (),
}


@dataclass(frozen=True)
class Row:
    work: str
    store: str
    peers: tuple[str, ...] = ()
    target: float | None = None  # Times better than the best peer, whichever direction is better.
    bound: float | None = None  # Or the worst figure that will do.
    strongest: tuple[str, ...] = ()  # The peers that usually lead, where there are many.

    def contenders(self, best=False):
        return [PRODUCT, *((best and self.strongest) or self.peers)]


def against_all(work, store, target, *strongest):
    return Row(work, store, PEERS[store], target, strongest=strongest)


def on_both(*works, bound=None):
    return [Row(work, store, bound=bound) for work in works for store in ("redis", "postgres")]


GROUPS = {
    "race": [
        against_all("drain", "redis", 8, "dramatiq", "taskiq"),
        against_all("drain", "postgres", 2, "pgqueuer"),
        against_all("drain", "sqlite", 5, "huey"),
        against_all("query", "redis", 1.8, "dramatiq", "huey"),
        against_all("query", "postgres", 1.6, "pgqueuer"),
        against_all("bulk", "redis", 8, "huey"),
        against_all("bulk", "postgres", 2, "pgqueuer"),
        against_all("single", "redis", 1.2, "huey"),
        against_all("single", "postgres", 1.2, "huey", "pgqueuer"),
        against_all("latency", "redis", 1, "huey", "taskiq"),
        against_all("latency", "postgres", 1, "huey", "pgqueuer"),
        Row("memory", "redis", ("celery",), 1),
        against_all("memory_fork", "redis", 1, "huey"),
    ],
    "features": [
        Row("large_memory", "redis", ("celery", "dramatiq")),
        Row("large_memory_fork", "redis", ("celery", "dramatiq"), 1),
        Row("sleep", "redis", ("dramatiq", "celery"), bound=90),
        Row("sleep_memory", "redis", ("dramatiq", "celery"), 1),
        Row("async_sleep", "redis", ("dramatiq", "celery"), bound=90),
        Row("async_sleep_memory", "redis", ("dramatiq", "celery"), 1),
        Row("batch", "redis", ("huey", "celery"), 2),
        Row("batch", "postgres", ("huey",), 2),
        Row("fill", "redis", ("huey", "celery"), 1),
        Row("fill", "postgres", ("huey",), 1),
        Row("tasks", "postgres", ("django_tasks_db",), 10),
        Row("task_results", "postgres", ("django_tasks_db",), 10),
        Row("drain", "beanstalkd", ("greenstalk",), 0.7),
        *on_both("chain", "chain_time"),
        Row("chain_bytes", "postgres"),
        *on_both("limited_key", bound=50),
        *on_both("limited_fill", "limited_turns"),
        Row("unique", "postgres"),
        Row("tracked", "postgres"),
        *on_both("mail", bound=1),
        *on_both("notify"),
        Row("notify_memory", "postgres", bound=10),
        Row("notify_queries", "postgres", bound=100),
        Row("metrics", "redis", bound=5),
        Row("metrics_time", "redis", bound=0.4),
        Row("sqs_calls", "sqs", bound=0.35),
        Row("sqs_idle", "sqs", bound=4),
    ],
    "shapes": [
        # Neither peer's job survives a crash after the commit. Huey on Redis is shown, but is not the target.
        Row("added_time", "redis", ("celery",), 1.5),
        Row("added_time_huey", "redis", ("huey",)),
        Row("added_time", "postgres", ("huey",), 1.8),
        *on_both("transaction", "transaction_loop", "adispatch"),
        *on_both("model_argument", "large_arguments", "retries", "due_together", "mixed"),
        *on_both("many_queues", "many_workers", "distant_drain", "distant_single"),
        Row("old_transaction", "postgres"),
        *(Row(work, "mariadb") for work in ("drain", "bulk", "single")),
        Row("output", "redis"),
        Row("no_output", "redis"),
        *on_both("start_up"),
        Row("setup", "postgres"),
    ],
    "growth": [
        *on_both("claim_other", "claim_delayed", bound=2),
        Row("claim_failed", "postgres", bound=2),
        *on_both("bulk_growth", "worker_growth", bound=10),
        Row("retry_all", "postgres"),
        Row("retry_growth", "postgres", bound=10),
        *on_both("idle", bound=1),
        Row("dashboard", "postgres", bound=300),
    ],
}
