from django_jobs.core.definition import Definition
from django_jobs.core.options import OptionValues
from django_jobs.dispatching.pending import HeaderBuilder
from django_jobs.lifecycle.features import Feature


class AtomicFeature(Feature):
    """atomic=True. execution/handler_transaction.py runs the handler and finish() in one transaction."""

    name = "atomic"
    finishes_with_handler = True

    def header_builder(self, definition: Definition, options: OptionValues, connection: str) -> HeaderBuilder | None:
        return (lambda job: True) if options["atomic"] else None
