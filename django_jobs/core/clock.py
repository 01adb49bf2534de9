"""The two clocks that jobs use. The fake queue replaces them to move time in tests."""

import time as system

# This process's clock, in seconds since the epoch. Call it as clock.time(), because tests replace it.
time = system.time
# If set, this replaces the database's clock. It is in milliseconds since the epoch.
store_time: int | None = None
