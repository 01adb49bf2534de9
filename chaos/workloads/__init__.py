from chaos.workloads import atomic, flows, guilty, limits, plain

_PLAIN = [plain.Bulk(), plain.Single(), plain.Long(), plain.Retried(), plain.Writes()]
_ALL = [*_PLAIN, *guilty.GUILTY, flows.Batches(), flows.Chains(), *limits.LIMITS, atomic.Deposits()]
WORKLOADS = {workload.name: workload for workload in _ALL}
