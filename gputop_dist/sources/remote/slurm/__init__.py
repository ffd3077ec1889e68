"""A Slurm job's nodes, read through a step of our own in its allocation."""
