"""Snapshots as a compact stream of changes, for recordings and for other hosts."""
