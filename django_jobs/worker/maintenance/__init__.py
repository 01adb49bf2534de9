"""What every worker does beside running jobs: the maintenance tasks, and saying that it is alive."""
