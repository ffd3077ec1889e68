"""GPUs through NVML, and the settings that are known to hang them."""
