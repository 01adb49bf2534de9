"""A worker's periodic tasks, such as its heartbeat, rescuing jobs and pruning."""
