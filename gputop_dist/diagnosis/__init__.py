"""From snapshots to a verdict and findings. No I/O and no clock."""
