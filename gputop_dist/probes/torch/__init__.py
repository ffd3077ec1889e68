"""torch in a running rank's memory: its groups, recorders, allocator, tensors and settings."""
