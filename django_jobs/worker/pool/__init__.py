"""Tracks which executor has which job, and how each job ended. Only the supervisor's main thread uses it."""
