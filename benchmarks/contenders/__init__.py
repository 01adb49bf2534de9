"""The contenders, one adapter to a module.

Every adapter has:

    WORKERS                      Python command lines that together give two worker processes
    RATES                        rough jobs a second by store and work. They only size the job counts, and work
                                 that is not listed gets the rate of "drain"
    settings(trial)              its Django settings, given the store's name and addresses
    declare(uses_orm, ...)       the decorator that makes a function a job
    dispatch_each(job, numbers)  one ordinary dispatch for each number
    dispatch_many(job, numbers)  its fastest way to dispatch them all

An adapter has the rest only if a row needs it:

    WORKERS_BY_WORK              other command lines, for work that needs other settings
    ENVIRONMENT                  variables for its processes
    STOP_TIMEOUT                 the seconds that its workers get to stop after SIGTERM
    TRANSACTIONAL                true if a dispatch joins Django's transaction. Others dispatch in on_commit()
    MODEL_ARGUMENTS              true if an argument can be a model instance. Others pass its primary key
    apps(work)                   the apps that only some work needs, so that their tables are made
    install()                    makes the tables that `migrate` does not
    ready()                      runs in each process, once the jobs are declared
    declare_async()              the decorator for a coroutine function
    with_options(job, ...)       the job with a `queue`, or with a `delay` until a datetime
    dispatch_chain(job, numbers)
    dispatch_batch(job, numbers, last), whose callback records the number `last`
    declare_workflow             the decorator for a function that takes `flow`, with step(), wait_for() and sleep()
    dispatch_workflow(workflow, *arguments), which returns an id for send_event(id)

Likewise, `declare()` takes only those options of benchmarks/project/tasks.py that its rows need, and the dispatch
functions take more arguments for the job only where its rows pass some.

Adapters import their libraries inside functions: the benchmark and the settings both load them before
Django is set up, and a library that is missing or broken should fail only its own trials.
"""

from functools import partial
from importlib import import_module

from django.apps import apps
from django.conf import settings
from django.db import transaction

QUEUES = [f"queue{number}" for number in range(50)]  # For the work "many_queues".


def load(name):
    return import_module(f"{__name__}.{name}")


def current():
    return load(settings.TRIAL["contender"])


def job(name):
    return getattr(import_module("benchmarks.project.tasks"), name)


def store_of(name, store):
    """A peer that has no Redis store runs on PostgreSQL, where django_jobs also keeps its chains and limits."""
    return store if store in load(name).RATES else "postgres"


def with_commit(dispatch, *arguments):
    """Dispatch from inside a transaction, so that no worker gets the job before the commit."""
    if getattr(current(), "TRANSACTIONAL", False):
        dispatch(*arguments)
    else:
        transaction.on_commit(partial(dispatch, *arguments))


def as_argument(instance):
    return instance if getattr(current(), "MODEL_ARGUMENTS", False) else instance.pk


def install():
    # Imported here so that it counts towards no worker's memory unless the worker needs it.
    from django.core.management import call_command

    call_command("migrate", run_syncdb=True, verbosity=0)
    apps.get_model("project.Customer").objects.create(pk=1, name="Ada")
    if hasattr(current(), "install"):
        current().install()
