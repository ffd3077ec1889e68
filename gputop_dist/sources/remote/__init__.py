"""A job on other hosts, read by a headless gputop-dist on each through ssh, srun or kubectl."""
