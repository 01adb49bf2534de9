"""What bin/celery-suite runs."""
