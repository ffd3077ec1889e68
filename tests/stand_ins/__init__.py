"""Stand-ins for CUDA, NCCL and NVML, on which torch's CUDA build runs unchanged with no GPU."""
