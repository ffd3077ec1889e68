"""The figures of GPUs, and the settings that are known to hang them."""
