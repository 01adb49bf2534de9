"""How a supervisor and its executors communicate."""
