"""Modules that only the processes of a test import or run."""
