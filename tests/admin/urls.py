from django.contrib import admin
from django.urls import path

from django_jobs.admin import JobsMixin, register
from tests.sample.models import Club, Note, Team


class WithJobs(JobsMixin, admin.ModelAdmin):
    pass


staff_site = admin.AdminSite(name="staff")
register(staff_site)
staff_site.register([Club, Note, Team], WithJobs)

urlpatterns = [path("staff/", staff_site.urls)]
