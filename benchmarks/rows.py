"""What is measured, on which store, and against which peers.

To add a row:

1. Write a function marked `@work` in benchmarks/work/. For a drain, it is one line.
2. If its jobs need an option, add that to OPTIONS in benchmarks/project/tasks.py, and to each contender's `declare()`.
3. Add a Row here for each store.
"""

from dataclasses import dataclass

PRODUCT = "django_jobs"
STORES = ("redis", "postgres", "sqlite", "mariadb", "beanstalkd", "sqs")


@dataclass(frozen=True)
class Row:
    work: str
    store: str
    best: str = ""  # The peers that --best runs, with spaces between their names.
    others: str = ""  # The other peers that have the feature.
    baseline: str = ""  # Other work of django_jobs to compare the figure with.
    rounds: int = 3
    # The goals appear in a run's output, and not in the report.
    target: float | None = None  # How many times better django_jobs should be than the best peer.
    target_peers: str = ""  # The peers that `target` is about, if not all of them.
    bound: float | None = None  # The worst figure that will do. With a baseline, it is the worst ratio to that.

    def contenders(self, best=False):
        return [PRODUCT, *self.best.split(), *([] if best else self.others.split())]


def once(work, store, *peers, **options):
    """A row of one round, which keeps --best short."""
    return Row(work, store, *peers, rounds=1, **options)


def on_both(*works, redis="", postgres="", rounds=1, **options):
    peers = {"redis": redis, "postgres": postgres}
    return [Row(work, store, peers[store], rounds=rounds, **options) for work in works for store in peers]


# These peers keep waiting jobs in a queue. With Huey's lock or Celery's, a job that finds it taken retries.
_LOCKS = "dbos procrastinate"
_SLOWER = "django_tasks_db django_ox dbos"

GROUPS = {
    "peers": [
        Row("drain", "redis", "dramatiq", "taskiq huey celery rq", target=10),
        Row("drain", "postgres", "pgqueuer", f"huey procrastinate {_SLOWER}", target=2.5),
        Row("drain", "sqlite", "huey", "django_tasks_db dbos", target=8),
        Row("query", "redis", "dramatiq", "huey taskiq celery rq", target=1.8),
        Row("query", "postgres", "pgqueuer", f"huey procrastinate {_SLOWER}", target=1.6),
        Row("bulk", "redis", "huey", "rq dramatiq taskiq celery", target=8),
        Row("bulk", "postgres", "pgqueuer", f"huey procrastinate {_SLOWER}", target=2),
        Row("single", "redis", "huey", "dramatiq taskiq rq celery", target=1.1),
        Row("single", "postgres", "pgqueuer", f"huey procrastinate {_SLOWER}", target=1.2),
        # A crash after the commit loses the job of either peer on Redis.
        Row("added_time", "redis", "celery huey", "dramatiq", target=1.5, target_peers="celery"),
        Row("added_time", "postgres", "procrastinate", "huey django_tasks_db django_ox", target=1.8),
        once("latency", "redis", "huey", "taskiq dramatiq celery rq"),
        once("latency", "postgres", "huey", f"pgqueuer procrastinate {_SLOWER}"),
        Row("chain", "redis", "huey", "celery dramatiq", target=1),
        Row("chain", "postgres", "dbos huey", target=2),
        Row("chain", "sqlite", "huey", "dbos"),
        Row("chain", "mariadb", "huey"),
        Row("chains", "redis", "huey", "celery dramatiq", target=2),
        Row("chains", "postgres", "huey", "dbos", target=3),
        once("chains", "sqlite", "huey", "dbos"),
        once("chains", "mariadb", "huey"),
        Row("workflow_steps", "postgres", "dbos", target=5),
        Row("workflows", "postgres", "dbos", target=5),
        Row("workflow_event", "postgres", "dbos", target=1),
        once("batch", "redis", "huey", "celery", target=2),
        once("batch", "postgres", "huey", target=2),
        Row("one_key", "redis", f"{_LOCKS} huey", "celery", baseline="chain", target=2, target_peers=_LOCKS),
        Row("one_key", "postgres", f"{_LOCKS} huey", "pgqueuer", baseline="chain", target=2, target_peers=_LOCKS),
        once("one_key", "sqlite", "huey", "dbos", baseline="chain"),
        # On MariaDB, Huey stalls when two workers want one lock.
        once("one_key", "mariadb", baseline="chain"),
        Row("many_keys", "redis", "huey", "celery", baseline="tracked", bound=0.5),
        Row("many_keys", "postgres", "huey", _LOCKS, baseline="tracked", bound=0.5),
        once("unique", "redis", "rq", baseline="tracked", bound=0.5),
        Row("unique", "postgres", "pgqueuer", _LOCKS, baseline="tracked", bound=0.5),
        # DBOS is the only peer with keys that share a queue, which it calls partitions.
        *on_both(
            "fair_one_key", "fair_many_keys", redis="dbos", postgres="dbos", baseline="drain", bound=0.5, rounds=3
        ),
        *on_both("fair_wait", redis="dbos", postgres="dbos", bound=250),
        *on_both("tracked", redis="huey", postgres="huey"),
        *on_both("rate_empty", redis="huey", postgres="huey"),
        *on_both("site_rate", "site_wait", redis="celery huey", postgres="huey"),
        Row("celery_tasks", "redis", "celery", target=2),
        Row("celery_acks_late", "redis", "celery", target=5),
        once("tasks", "postgres", "django_tasks_db", target=10),
        once("sleep", "redis", "dramatiq", "celery", bound=90),
        once("sleep_memory", "redis", "dramatiq", "celery", target=1),
        once("memory", "redis", "celery huey", "dramatiq taskiq rq", target=1, target_peers="celery"),
        once("memory_fork", "redis", "huey", "celery dramatiq taskiq rq", target=1),
        once("large_memory", "redis", "celery", "dramatiq"),
        once("large_memory_fork", "redis", "celery", "dramatiq", target=1),
    ],
    "growth": [
        *on_both("claim_other", bound=2),
        once("claim_delayed", "postgres", bound=2),
        *on_both("bulk_growth", "worker_growth", bound=10),
        *on_both("rate_full", baseline="rate_empty", bound=0.9),
        *on_both("workflow_sleepers", bound=90),
        once("dashboard", "postgres", bound=300),
        once("job_search", "postgres"),
    ],
    "capacity": [
        *on_both("insert_items", "insert_gathered", baseline="insert_rows", bound=5, rounds=3),
        *on_both("history", bound=5, rounds=3),
        *on_both("notify"),
        once("notify_memory", "postgres", bound=10),
        once("sqs_calls", "sqs", bound=0.35),
    ],
    # These rows look for regressions. The report leaves them out, and --best runs them only if they are named.
    "extra": [
        *(once(work, "mariadb", "huey", "django_tasks_db") for work in ("drain", "bulk", "single")),
        once("drain", "beanstalkd", "greenstalk", target=0.7),
        *(
            once(work, store, peers, baseline=baseline)
            for store in ("sqlite", "mariadb")
            for work, peers, baseline in (
                ("many_keys", "huey", "tracked"),
                ("unique", "dbos" if store == "sqlite" else "", "tracked"),
                ("rate_full", "", "rate_empty"),
            )
        ),
        once("fill", "redis", "huey", "celery", target=1),
        once("fill", "postgres", "huey", target=1),
        once("task_results", "postgres", "django_tasks_db", target=10),
        once("async_sleep", "redis", "dramatiq", "celery", bound=90),
        once("async_sleep_memory", "redis", "dramatiq", "celery", target=1),
        *on_both("transaction", "transaction_loop", redis="huey celery", postgres="huey procrastinate"),
        *on_both("adispatch", redis="taskiq", postgres="pgqueuer"),
        *on_both("model_argument", "large_arguments", "retries", "mixed", redis="huey celery", postgres="huey"),
        *on_both("due_together", "many_queues", redis="celery", postgres="procrastinate"),
        *on_both("many_workers", "distant_drain", "distant_single", redis="huey", postgres="pgqueuer"),
        once("old_transaction", "postgres", "pgqueuer"),
        *on_both("start_up", redis="huey celery", postgres="huey pgqueuer"),
        *on_both("idle", redis="huey celery", postgres="huey", bound=1),
        *on_both("chain_time"),
        once("chain_bytes", "postgres"),
        *on_both("limited_key", bound=50),
        *on_both("limited_fill", "limited_turns"),
        once("claim_delayed", "redis", bound=2),
        once("claim_failed", "postgres", bound=2),
        once("retry_all", "postgres"),
        once("retry_growth", "postgres", bound=10),
        *on_both("mail", bound=1),
        once("notify_queries", "postgres", bound=100),
        once("metrics", "redis", bound=5),
        once("metrics_time", "redis", bound=0.4),
        once("history_time", "redis", bound=0.4),
        once("sqs_idle", "sqs", bound=4),
        once("output", "redis"),
        once("no_output", "redis"),
        once("setup", "postgres"),
    ],
}
PUBLISHED = {"peers": "Against peers", "growth": "Growth", "capacity": "Capacity"}
