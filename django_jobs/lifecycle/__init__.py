"""The states of a job that has a record, and the only code that writes that record.

A job has a record if it uses any feature. Start with states.py, then read transitions.py and starting.py.
"""
