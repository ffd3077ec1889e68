"""The reader for a host that has no gputop-dist, which lives in that host's memory alone."""
