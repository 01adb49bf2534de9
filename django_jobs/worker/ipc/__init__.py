"""What a supervisor and its executors share."""
