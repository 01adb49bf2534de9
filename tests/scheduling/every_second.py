from django_jobs import schedule
from tests.sample.jobs.basic import mark

schedule(mark.job("tick"), every=1)
