"""What the kernel tells of processes, threads and the host."""
