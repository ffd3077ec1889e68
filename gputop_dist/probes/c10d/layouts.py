"""Where torch keeps things on Linux x86-64. `scripts/derive_layout.py` derives a new entry.

The release ranges are a record, never a test: a layout is accepted by its invariants.
"""

from typing import NamedTuple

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

LOCAL_SYMBOLS = {
    "cpu": (REGISTRY, CPU_RECORDER, NAMED_RECORDERS),
    "cuda": (*NCCL_RECORDERS, NCCL2_SEQ_GETTER),
}

# The same in every release.
RECORDER_ENTRIES = 48
RECORDER_EPOCH = 96
BACKEND_RANK = 16
BACKEND_NAME = 32
TRACEBACK_FRAMES = 8

DTYPES = (
    *("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64", "complex32"),
    *("complex64", "complex128", "bool", "qint8", "quint8", "qint32", "bfloat16", "quint4x2"),
    *("quint2x4", "bits1x8", "bits2x4", "bits4x2", "bits8", "bits16", "float8_e5m2"),
    *("float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz", "uint16", "uint32", "uint64"),
)


class RingLayout(NamedTuple):
    """Offsets in a recorder's Entry, whose id is at 0, and in the recorder itself."""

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
    retired: int
    recorder_status: int | None


# fmt: off
RING_LAYOUTS = (
    RingLayout("2.10-2.16", 512, False, True, 16, 88, 144, 176, 184, 192, 224, 240, 8, 288, 384, 504, 160),  # noqa: E501
    RingLayout("2.8-2.9", 504, False, False, 8, 80, 136, 168, 176, 184, 216, 232, 8, 280, 376, 496, 96),  # noqa: E501
    RingLayout("2.7", 464, False, False, 8, 80, 136, 168, 176, 184, 216, 232, 8, 280, 376, 456, 96),
    RingLayout("2.6", 392, True, False, 8, 32, 64, 96, 104, 112, 144, 160, 8, 208, 304, 384, 96),
    RingLayout("2.5", 360, True, False, 8, 32, 64, 96, 104, 112, 144, 160, 4, 192, 272, 352, 96),
    RingLayout("2.4", 352, True, False, 8, 32, 64, 96, None, 104, 136, 152, 4, 184, 264, 344, None),
)
# fmt: on
