"""What a thread is for, by its name in the kernel. torch names its threads from 2.4."""

from typing import Literal

Role = Literal["job", "autograd", "gloo", "nccl", "helper"]
"""A thread with no telling name is taken for one of the `job`'s own."""

_ROLES: dict[str, Role] = {
    # torch/csrc/autograd/engine.cpp: one for each GPU, started by the first backward pass there.
    "pt_autograd_": "autograd",
    # torch/csrc/distributed/c10d/ProcessGroupGloo.cpp and ProcessGroupNCCL.cpp
    "pt_gloo_runloop": "gloo",
    "pt_nccl": "nccl",
    # gloo/transport/tcp/loop.cc, c10d's stores, the CUDA driver, and NCCL_SET_THREAD_NAME=1
    **dict.fromkeys(("gloo_tcp_loop", "pt_tcpstore", "cuda", "NCCL "), "helper"),
}


def role_of(name: str) -> Role:
    return next((role for start, role in _ROLES.items() if name.startswith(start)), "job")
