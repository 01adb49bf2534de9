"""Restarts a worker on new code, for queue_restart and queue_listen."""
