"""Streams of snapshots: a local job, a launch, a recording, dumps, other hosts."""
