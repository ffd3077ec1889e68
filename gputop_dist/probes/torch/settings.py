"""A rank's versions, and the environment variables that steer torch. No other is kept."""

import contextlib
import re
from collections.abc import Mapping

from gputop_dist.model.secrets.masking import Secrets
from gputop_dist.model.settings import Settings
from gputop_dist.probes.architecture import ARCHITECTURE
from gputop_dist.probes.memory.libraries import exported_by
from gputop_dist.probes.memory.machine_code import constant_in
from gputop_dist.probes.memory.reading import BadRead, ProcessMemory, word
from gputop_dist.probes.torch.image import TorchImage, torch_version

# NCCL's "Environment Variables", and torch's docs/source/torch_environment_variables.md.
_PREFIXES = (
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
_DRIVER = re.compile(rb"/libcuda\.so\.(\d+\.\d+(?:\.\d+)?)$", re.MULTILINE)
_LONGEST_VALUE = 256


def versions_of(memory: ProcessMemory, image: TorchImage) -> Settings:
    maps = memory.maps()
    versions = {
        "torch": torch_version(memory.pid, image),
        "NCCL": _nccl_version(memory, maps),
        "Python": _python_version(memory, maps, image),
        "the driver": found[1].decode() if (found := _DRIVER.search(maps)) else None,
    }
    return tuple((name, value) for name, value in versions.items() if value)


def is_steering(name: str) -> bool:
    return name.startswith(_PREFIXES) and not _LEFT_OUT.search(name)


def steering_variables(variables: Mapping[str, str], secrets: Secrets) -> Settings:
    kept = sorted(filter(is_steering, variables))
    return tuple((name, secrets.masked(variables[name])[:_LONGEST_VALUE]) for name in kept)


def _nccl_version(memory: ProcessMemory, maps: bytes) -> str | None:
    function = exported_by(memory, maps, (b"/libnccl.so",), b"ncclGetVersion")
    code = constant_in(memory, function, ARCHITECTURE.stored_constant)
    return None if code is None else f"{code // 10000}.{code // 100 % 100}.{code % 100}"


def _python_version(memory: ProcessMemory, maps: bytes, image: TorchImage) -> str | None:
    # A package may have loaded the library of another release, which torch was not built for.
    library = f"/libpython{image.python or 3}".encode()
    with contextlib.suppress(BadRead):
        version = word(memory, exported_by(memory, maps, (library,), b"Py_Version") or 0)
        suffix = "t" if image.python and image.python.is_free_threaded else ""
        return f"3.{version >> 16 & 0xFF}.{version >> 8 & 0xFF}{suffix}"
    return str(image.python) if image.python else None
