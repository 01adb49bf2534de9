from collections.abc import Sequence

from django_jobs.core.definition import Definition
from django_jobs.core.options import OptionValues
from django_jobs.dispatching.pending import HeaderBuilder, PendingJob
from django_jobs.lifecycle.features import Feature
from django_jobs.lifecycle.subjects import index_subjects


class TrackFeature(Feature):
    """track=True. The job's record shows that it runs and keeps its result, for its Ticket to read."""

    name = "track"
    records_start = keeps_result = True

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        return (lambda job: options["track"]) if options["track"] else None

    def on_create(self, pending_jobs: Sequence[PendingJob]) -> None:
        for pending in pending_jobs:
            pending.keeps_history = pending.headers[self.name] == "full"
        index_subjects((pending.id, pending.message.body) for pending in pending_jobs)
