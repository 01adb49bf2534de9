from django_jobs import schedule
from tests.upgrade.jobs import plain

schedule(plain.job("scheduled"), "0 0 29 2 *", name="leap day")
