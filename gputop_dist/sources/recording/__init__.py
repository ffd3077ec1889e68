"""Recordings: an append-only file of snapshots that opens wherever it was cut."""
