"""What queue_run does. It sits above the testing kit, whose fake queue catches the dispatches."""
