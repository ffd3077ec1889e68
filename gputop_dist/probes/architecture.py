"""All that the probes know of a CPU's architecture. `ARCHITECTURE` is this host's."""

import os
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

from gputop_dist.model.stacks import KernelWait

Decoder = Callable[[bytes], int | None]
"""Finds a constant in the first bytes of a function's machine code."""


class Architecture(NamedTuple):
    waits: Mapping[int, KernelWait | Literal["descriptor", "select"]]
    """What a thread waits for in each system call, by the call's number."""
    poll_timeouts: Mapping[int, tuple[int, float]]
    """Which argument is a poll's timeout, and the unit of its fraction if it points to seconds."""
    wait_subjects: Mapping[int, Literal["pollfds", "epoll", "fd_sets", "pid", "typed_id"]]
    """How each poll names its descriptors, and each wait for a child its process."""
    sched_setattr: int | None
    keeps_frame_records: bool
    """Each function that calls another saves a link to its caller, so the stack is a chain."""
    pthread_tid: int
    """The offset of the kernel's thread id in glibc's `struct pthread`."""
    member_offset: Decoder
    """For a getter that returns `this->member`."""
    inner_offset: Decoder
    """For a getter that returns `this->pointer->member`."""
    stored_constant: Decoder
    """For a function that stores a constant through its first argument."""
    mutex_size: int
    """Of a pthread_mutex_t, by which the offsets in `torch/layouts.py` differ."""
    fits_torch_layouts: bool = True


def _operand(pattern: bytes) -> Decoder:
    def decode(code: bytes) -> int | None:
        found = re.search(pattern, code, re.DOTALL)
        return int.from_bytes(found[1], "little") if found else None

    return decode


_X86_64 = Architecture(
    waits={
        **dict.fromkeys((0, 1, 17, 18, 19, 20), "descriptor"),
        **dict.fromkeys((42, 43, 44, 45, 46, 47, 288), "socket"),
        **dict.fromkeys((7, 232, 271, 281, 441), "poll"),
        **dict.fromkeys((23, 270), "select"),
        **dict.fromkeys((34, 35, 230), "sleep"),
        **dict.fromkeys((61, 247), "child"),
        **dict.fromkeys((72, 73), "file_lock"),
        **dict.fromkeys((2, 257), "file"),
        202: "lock",
    },
    poll_timeouts={7: (2, 0.0), 232: (3, 0.0), 281: (3, 0.0), 23: (4, 1e-6)}
    | {271: (2, 1e-9), 441: (3, 1e-9), 270: (4, 1e-9)},
    wait_subjects={
        **dict.fromkeys((7, 271), "pollfds"),
        **dict.fromkeys((232, 281, 441), "epoll"),
        **dict.fromkeys((23, 270), "fd_sets"),
        61: "pid",
        247: "typed_id",
    },
    sched_setattr=314,
    keeps_frame_records=False,
    pthread_tid=0x2D0,
    # `this` is in rdi, or has been moved to rbx: mov eax/rax, [reg + disp32].
    member_offset=_operand(rb"\x8b[\x87\x83](..\0\0)"),
    # That load, and then mov rax, [rax + disp8].
    inner_offset=_operand(rb"\x8b\x87..\0\0\x48\x8b\x40([\0-\x7f])"),
    stored_constant=_operand(rb"\xc7\x07(...\0)"),  # mov dword [rdi], imm32
    mutex_size=40,
)

_STACK_REGISTER = 31


def _instructions(code: bytes) -> Iterator[int]:
    return (instruction for (instruction,) in struct.iter_unpack("<I", code))


def _nth_load(index: int) -> Decoder:
    """Decodes `ldr w/x, [base, #offset]`, whose offset counts in units of what it loads."""

    def decode(code: bytes) -> int | None:
        offsets, not_objects = [], {_STACK_REGISTER}
        for instruction in _instructions(code):
            if instruction & 0x9F000000 == 0x90000000:  # `adrp` begins the load of a global.
                not_objects.add(instruction & 31)
            elif (
                instruction & 0xBFC00000 == 0xB9400000 and instruction >> 5 & 31 not in not_objects
            ):
                offsets.append((instruction >> 10 & 0xFFF) << (instruction >> 30))
        return offsets[index] if index < len(offsets) else None

    return decode


def _largest_immediate(code: bytes) -> int | None:
    """Decodes `mov w, #constant`. The function's others are its small return values."""
    moves = (own for own in _instructions(code) if own & 0xFFE00000 == 0x52800000)
    return max((move >> 5 & 0xFFFF for move in moves), default=None)


# The numbers are those of include/uapi/asm-generic/unistd.h, which lacks the older calls.
_AARCH64 = Architecture(
    waits={
        **dict.fromkeys((63, 64, 65, 66, 67, 68), "descriptor"),
        **dict.fromkeys((202, 203, 206, 207, 211, 212, 242), "socket"),
        **dict.fromkeys((22, 73, 441), "poll"),
        72: "select",
        **dict.fromkeys((101, 115), "sleep"),
        **dict.fromkeys((95, 260), "child"),
        **dict.fromkeys((25, 32), "file_lock"),
        56: "file",
        98: "lock",
    },
    poll_timeouts={22: (3, 0.0), 73: (2, 1e-9), 441: (3, 1e-9), 72: (4, 1e-9)},
    wait_subjects={
        73: "pollfds",
        **dict.fromkeys((22, 441), "epoll"),
        72: "fd_sets",
        260: "pid",
        95: "typed_id",
    },
    sched_setattr=274,
    keeps_frame_records=True,
    pthread_tid=0xD0,
    member_offset=_nth_load(0),
    inner_offset=_nth_load(1),
    stored_constant=_largest_immediate,
    mutex_size=48,
)
# Elsewhere, what could mislead is turned off. The rest is checked as it is read, and finds little.
_OTHER = _X86_64._replace(waits={}, sched_setattr=None, fits_torch_layouts=False)
BY_MACHINE = {"x86_64": _X86_64, "aarch64": _AARCH64}

ARCHITECTURE = BY_MACHINE.get(os.uname().machine, _OTHER)
