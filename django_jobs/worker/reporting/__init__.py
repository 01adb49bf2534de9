"""A worker's output, log handling and health file."""
