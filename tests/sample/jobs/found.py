import logging

from django_jobs import job
from tests.sample.jobs.operated import until_fixed

logger = logging.getLogger(__name__)


@job
def bill(note, reference="", api_token=None):
    until_fixed.dispatch(note=note, reference=reference)


@job(tries=1)
def chatter():
    logger.warning("Calling https://example.com/?token=marker-secret as <b>Ada</b>\x1b[2J")
    raise ValueError("No answer from https://user:marker-secret@example.com/")
