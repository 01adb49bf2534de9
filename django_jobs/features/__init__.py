"""What jobs can do beyond running once: flows, limits, tracking, schedules and checkpoints."""
