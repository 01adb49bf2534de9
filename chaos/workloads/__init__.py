from django.conf import settings

from chaos.workloads import atomic, flows, gathered, guilty, limits, plain, workflows

_PLAIN = [plain.Bulk(), plain.Single(), plain.Long(), plain.Retried(), plain.Writes()]
_FLOWS = [flows.Batches(), flows.Chains(), workflows.Workflows()]
_ALL = [*_PLAIN, *guilty.GUILTY, *_FLOWS, *limits.LIMITS, atomic.Deposits(), gathered.Items(), gathered.AtomicItems()]
if settings.CHAOS_CELERY:
    from chaos.workloads.combined import Combined

    _ALL.append(Combined())
WORKLOADS = {workload.name: workload for workload in _ALL}
