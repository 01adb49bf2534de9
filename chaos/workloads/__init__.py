from chaos.workloads import atomic, flows, guilty, limits, plain, workflows

_PLAIN = [plain.Bulk(), plain.Single(), plain.Long(), plain.Retried(), plain.Writes()]
_FLOWS = [flows.Batches(), flows.Chains(), workflows.Workflows()]
_ALL = [*_PLAIN, *guilty.GUILTY, *_FLOWS, *limits.LIMITS, atomic.Deposits()]
WORKLOADS = {workload.name: workload for workload in _ALL}
