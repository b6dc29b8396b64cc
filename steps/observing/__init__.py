"""Observing which files and programs a task really uses."""
