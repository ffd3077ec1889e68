"""The environment variables that steer torch, NCCL, gloo and CUDA. No other is ever kept."""

import re
from functools import lru_cache

from gputop_dist.model.settings import Settings

TORCH, NCCL, PYTHON, DRIVER = "torch", "NCCL", "Python", "the driver"
"""Versions, which stand among the variables."""

# NCCL's "Environment Variables", and torch's docs/source/torch_environment_variables.md.
PREFIXES = (
    *("NCCL_", "TORCH_NCCL_", "GLOO_", "TORCH_GLOO_", "TORCH_DIST", "TORCH_FR_", "TORCH_CUDNN_"),
    *("TORCH_ALLOW_TF32_", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE", "USE_LIBUV"),
    *("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING"),
    *("CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_DEVICE_ORDER"),
    *("CUBLAS_WORKSPACE_CONFIG", "NVIDIA_TF32_OVERRIDE"),
)
# What may be a secret, names a rank's own files or identity, or only makes it log.
_LEFT_OUT = re.compile(
    r"TOKEN|SECRET|PASS|KEY|AUTH|CRED|URL|FILE|PATH|DIR|HOSTID|RANK|_ADDR|^NCCL_DEBUG|_VERSION$"
)
# Each host has names of its own for its network cards.
_OWN_TO_A_HOST = re.compile(r"IFNAME$|_HCA$|_GID_INDEX$")
_SET = "set"


def is_kept(name: str) -> bool:
    return name.startswith(PREFIXES) and not _LEFT_OUT.search(name)


@lru_cache(maxsize=256)
def comparable(settings: Settings) -> Settings:
    """In the form in which all ranks should agree."""
    return tuple((n, _SET if _OWN_TO_A_HOST.search(n) else value) for n, value in settings)
