"""Reads the process groups and the flight recorder out of a running rank's memory."""
