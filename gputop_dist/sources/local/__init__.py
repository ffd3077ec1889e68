"""A job on this host."""
