from django_jobs import schedule

schedule("check", every=3600)
