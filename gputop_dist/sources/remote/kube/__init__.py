"""A job's pods, read through the user's own kubectl. Nothing in the cluster is changed."""
