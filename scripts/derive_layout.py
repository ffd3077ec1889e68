"""Derives a flight recorder layout from a torch wheel's headers.

    python -m scripts.derive_layout PATH/TO/site-packages/torch

It prints a line for gputop_dist/probes/torch/layouts.py. It needs c++, and headers of torch 2.8 or
later, which are the first that compile without CUDA.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gputop_dist.probes.architecture import ARCHITECTURE
from gputop_dist.probes.torch import layouts

_PROGRAM = r"""
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>
#include <cstdio>
using Recorder = c10d::FlightRecorder<c10::Event>;
using Entry = Recorder::Entry;
template <class T> constexpr bool has_epoch = requires(T entry) { entry.reset_epoch_; };
#define SHOW(field, value) printf("\"" #field "\": %zu, ", size_t(value))
#define AT(field, member) SHOW(field, offsetof(Entry, member))
int main() {
    printf("{");
    SHOW(size, sizeof(Entry));
    SHOW(cow_strings, sizeof(std::string) == 8);
    SHOW(has_epoch, has_epoch<Entry>);
    AT(group_id, pg_id_);
    AT(seq, collective_seq_id_);
    AT(traceback, traceback_);
    AT(created, time_created_);
    AT(timeout, timeout_ms_);
    AT(is_p2p, isP2P_);
    AT(completed, time_discovered_completed_);
    AT(input_dims, input_dims_);
    SHOW(dim_size, sizeof(Entry::input_dims_[0]));
    AT(input_dtypes, input_dtypes_);
    AT(sizes, sizes_);
    AT(thread, thread_id_);
    AT(retired, retired_);
    printf("\"entries\": %zu}", offsetof(Recorder, entries_));
}
"""


def derive(package: Path) -> layouts.RingLayout:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "layout.cpp").write_text(_PROGRAM)
        options = ["-std=c++20", "-w", "-fno-access-control", "-DUSE_DISTRIBUTED"]
        options += [f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib"]
        options.append(f"-I{package}/include/torch/csrc/api/include")
        command = ["c++", *options, "layout.cpp", "-lc10", "-ltorch_cpu", "-o", "layout"]
        subprocess.run(command, cwd=folder, check=True)
        fields = json.loads(subprocess.check_output([f"{folder}/layout"]))
    entries = fields.pop("entries")
    if entries != layouts.BehindMutexes(ARCHITECTURE.mutex_size).recorder_entries:
        sys.exit(f"The recorder's own fields have moved: its entries are at {entries}.")
    return msgspec.convert({"releases": "new", **fields}, layouts.RingLayout, strict=False)


def main() -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1], "include").is_dir():
        sys.exit(__doc__)
    layout = derive(Path(sys.argv[1]).resolve())
    known = [old.releases for old in layouts.RING_LAYOUTS if replace(old, releases="new") == layout]
    print(layout)
    print(f"This is the layout of {known[0]}." if known else "This layout is new.")


if __name__ == "__main__":
    main()
