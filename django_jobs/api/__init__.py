"""What users call and hold. Importing this package installs the features, which apps.py does at start-up."""

from django_jobs.api.ticket import Ticket
from django_jobs.core import provided
from django_jobs.db.access import get_dialect
from django_jobs.features.atomic import AtomicFeature
from django_jobs.features.bulk.feature import BulkFeature
from django_jobs.features.checkpoints import walking
from django_jobs.features.flows import cancelling, current, filling, results
from django_jobs.features.flows.feature import FlowFeature
from django_jobs.features.limits.debouncing import DebounceFeature
from django_jobs.features.limits.slots import SlotFeature
from django_jobs.features.limits.uniqueness import UniqueFeature
from django_jobs.features.schedules import stored
from django_jobs.features.schedules.feature import ScheduleFeature
from django_jobs.features.tracking import progress
from django_jobs.features.tracking.feature import TrackFeature
from django_jobs.features.workflows.children import ChildFeature
from django_jobs.features.workflows.feature import WorkflowFeature
from django_jobs.lifecycle import retrying
from django_jobs.lifecycle.features import register

# Hooks run in this order, so a duplicate takes no other key, and a job takes a slot only if it will run.
# It is also the lock order: a job's record, then its flows from the outermost in, then its keys.
register(FlowFeature(), ScheduleFeature(), UniqueFeature(), DebounceFeature())
# Only the leader of a bulk job's call asks for slots, so a limit counts calls.
register(BulkFeature(), SlotFeature(), TrackFeature(), AtomicFeature())
# The end of a child locks its step and then its workflow's record.
register(WorkflowFeature(), ChildFeature())

provided.ticket = Ticket
provided.read_store_clock = lambda: get_dialect().read_clock()
provided.check_stored_schedule = stored.check
provided.retry_failed_job = retrying.retry_one
provided.add_to_flow = filling.add
provided.cancel_flow = cancelling.cancel
provided.results_of_flow = results.results
provided.batch_of = current.batch_of
provided.chain_of = current.chain_of
provided.report_progress = progress.report
provided.walk = walking.walk
