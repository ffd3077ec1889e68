"""In a large job each node interprets its own ranks, and sends the monitor their states."""
