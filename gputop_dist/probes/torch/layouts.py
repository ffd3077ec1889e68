"""Where torch keeps things on 64-bit Linux. `scripts/derive_layout.py` derives a new entry.

The release ranges are a record, never a test: a layout is accepted by its invariants.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gputop_dist.probes.memory.containers import string_size

REGISTRY = b"_ZN4c10dL16process_registryE"
CPU_RECORDER = b"_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance"
# From 2.15: a map from backend name to recorder, which nccl2 uses.
NAMED_RECORDERS = (
    b"_ZZN4c10d17getFlightRecorderERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEE8registry"
)
NCCL_RECORDERS = (
    b"_ZZN4c10d14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance",  # from 2.11
    b"_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance",  # 2.8 to 2.10
    b"_ZZN4c10d14FlightRecorder3getEvE8instance",  # 2.6 and 2.7
    b"_ZZN4c10d15NCCLTraceBuffer3getEvE8instance",  # 2.4 and 2.5
)

# Each of these getters loads one counter, so its machine code gives the counter's offset.
GLOO_TAG_GETTER = b"_ZN4c10d16ProcessGroupGloo7nextTagEv"
GLOO_SEQ_GETTER = b"_ZN4c10d16ProcessGroupGloo25getSequenceNumberForGroupEv"
NCCL_SEQ_GETTER = b"_ZN4c10d16ProcessGroupNCCL25getSequenceNumberForGroupEv"
NCCL2_SEQ_GETTER = b"_ZN4c10d5nccl216ProcessGroupNCCL25getSequenceNumberForGroupEv"
NCCL_WORK_SEQ_GETTER = b"_ZNK4c10d16ProcessGroupNCCL8WorkNCCL17getSequencenumberEv"
NCCL2_WORK_SEQ_GETTER = b"_ZNK4c10d5nccl28WorkNCCL17getSequencenumberEv"

# libc10_cuda exports this pointer to the allocator in use (c10/cuda/CUDACachingAllocator.cpp).
ALLOCATOR = b"_ZN3c104cuda20CUDACachingAllocator9allocatorE"

# The number that the next backward pass gets (torch/csrc/autograd/engine.cpp).
# Newer compilers mark it as local with an L.
BACKWARD_PASSES = (
    b"_ZN5torch8autograd12_GLOBAL__N_113graph_task_idE",
    b"_ZN5torch8autograd12_GLOBAL__N_1L13graph_task_idE",
)

# What each library is known by, as its file's name differs from one packager to the next.
HALLMARKS = {
    "cpu": b"_ZN5torch8autograd6Engine18get_default_engineEv",
    "cuda": b"_ZN2at4cuda26getCurrentDevicePropertiesEv",
    "allocator": ALLOCATOR,
}

# By library. Those of one kind are found in one search, and that for functions is slow.
LOCAL_VARIABLES = {
    "cpu": (REGISTRY, CPU_RECORDER, NAMED_RECORDERS, *BACKWARD_PASSES),
    "cuda": NCCL_RECORDERS,
}
LOCAL_FUNCTIONS = {"cpu": (), "cuda": (NCCL2_SEQ_GETTER, NCCL2_WORK_SEQ_GETTER)}

# The same in every release.
BACKEND_RANK = 16
BACKEND_NAME = 32
OPTIONS_TIMEOUT = 16
TRACEBACK_FRAMES = 8
GLOO_QUEUE_AFTER_TAG = 4
# In a WorkNCCL::State of nccl2.
NCCL2_BLOCKING_WAIT, NCCL2_ISSUED_AT = 16, 40


class BehindMutexes(NamedTuple):
    """The offsets that depend on the size of a mutex, and so on the CPU's architecture."""

    mutex: int

    @property
    def recorder_entries(self) -> int:
        return 8 + self.mutex

    @property
    def work_op_type(self) -> int:
        return 84 + self.mutex

    @property
    def nccl2_status_after_seq(self) -> int:
        return 40 + 2 * self.mutex

    @property
    def device_stats(self) -> tuple[int, ...]:
        """In each device's allocator: its DeviceStats, up to 2.15 and from 2.16."""
        return self.mutex, self.mutex + 24

    @property
    def allocator_devices(self) -> tuple[int, ...]:
        """In the native allocator: its vector of devices. On x86-64, from 2.5 and in 2.4.

        67 mutexes come first, each in a cache line, which GCC takes as 256 bytes on aarch64.
        """
        return (0x5838, 0x57F0) if self.mutex == 40 else (0x8B40,)


# In DeviceStats (c10/core/CachingDeviceAllocator.h): a map after reserved_bytes, from 2.13.
PRIVATE_POOLS_SIZES = 32, 0

LARGEST_COUNT = 1 << 48
"""A counter that reaches this was misread."""

# OpType in Work.hpp. A barrier is an all_reduce there, and the rest are batches.
OP_TYPES = {
    0: "broadcast",
    1: "all_reduce",
    3: "reduce",
    4: "all_gather",
    5: "all_gather_into_tensor",
    7: "gather",
    8: "scatter",
    9: "reduce_scatter",
    10: "all_to_all_single",
    11: "all_to_all",
    12: "send",
    13: "recv",
    14: "recv",
    16: "reduce_scatter_tensor",
}
DTYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex32"),
    *("complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16", "quint4x2"),
    *("quint2x4", "bits1x8", "bits2x4", "bits4x2", "bits8", "bits16", "float8_e5m2"),
    *("float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz", "uint16", "uint32", "uint64"),
)


class RingLayout(Struct, frozen=True, kw_only=True):
    """Offsets in a recorder's Entry, whose id is at 0 (c10d/FlightRecorder.hpp)."""

    releases: str
    size: int
    cow_strings: bool
    has_epoch: bool
    group_id: int
    seq: int
    traceback: int
    created: int
    timeout: int | None
    is_p2p: int
    completed: int
    input_dims: int
    dim_size: int
    input_dtypes: int
    sizes: int
    thread: int | None
    retired: int

    @property
    def group_name(self) -> int:
        # A std::tuple lies in reverse: the description comes first, then the name.
        return self.group_id + 8 + string_size(self.cow_strings)

    @property
    def profiling_name(self) -> int:
        """After the collective's, the transfer's and the operation's number."""
        return self.seq + 24

    @property
    def duration(self) -> int:
        return self.is_p2p + 4


# Each release's layout is given by what moved since the one before.
_2_4 = RingLayout(
    releases="2.4", size=352, cow_strings=True, has_epoch=False, group_id=8, seq=32, traceback=64,
    created=96, timeout=None, is_p2p=104, completed=136, input_dims=152, dim_size=4,
    input_dtypes=184, sizes=264, thread=None, retired=344,
)  # fmt: skip
_2_5 = replace(
    _2_4, releases="2.5", size=360, timeout=104, is_p2p=112, completed=144, input_dims=160,
    input_dtypes=192, sizes=272, retired=352,
)  # fmt: skip
_2_6 = replace(_2_5, releases="2.6", size=392, dim_size=8, input_dtypes=208, sizes=304, retired=384)
_2_7 = replace(
    _2_6, releases="2.7", size=464, cow_strings=False, seq=80, traceback=136, created=168,
    timeout=176, is_p2p=184, completed=216, input_dims=232, input_dtypes=280, sizes=376,
    retired=456,
)  # fmt: skip
_2_8 = replace(_2_7, releases="2.8-2.9", size=504, thread=456, retired=496)
_2_10 = replace(
    _2_8, releases="2.10-2.16", size=512, has_epoch=True, group_id=16, seq=88, traceback=144,
    created=176, timeout=184, is_p2p=192, completed=224, input_dims=240, input_dtypes=288,
    sizes=384, thread=464, retired=504,
)  # fmt: skip
RING_LAYOUTS = (_2_10, _2_8, _2_7, _2_6, _2_5, _2_4)
