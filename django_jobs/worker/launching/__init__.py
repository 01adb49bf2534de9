"""Starts executor processes, and loads the project in them."""
