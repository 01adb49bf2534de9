"""Jobs that log."""

import asyncio
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django_jobs import current_job, job
from tests.sample.models import Note

logger = logging.getLogger("shop")
shared_pool = ThreadPoolExecutor(1)


@job(tries=1, backoff=0)
def say(*lines, fails=False, extra=None):
    for line in lines:
        logger.warning("%s", line, extra=extra)
    if fails:
        raise ValueError("no")


@job(tries=1, atomic=True)
def say_in_a_transaction():
    Note.objects.create(text="undone")
    try:
        {}["colour"]
    except KeyError:
        logger.exception("no colour")
        raise


@job(track=True)
async def say_async():
    logger.warning("on the loop")
    await asyncio.to_thread(logger.warning, "beside the loop")


@job(track=True)
def say_in_threads():
    thread = threading.Thread(target=logger.warning, args=("in a thread",))
    thread.start()
    thread.join()
    shared_pool.submit(logger.warning, "in a pool for %s", current_job().id).result()


@job(tries=1, timeout=2.5, timeout_grace=6)
def say_and_hang(ignores_timeout):
    logger.warning("about to hang")
    while True:
        with suppress(*[BaseException] * ignores_timeout):
            time.sleep(600)
