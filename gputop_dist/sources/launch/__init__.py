"""Starts a job that goes on whatever becomes of the monitor."""
