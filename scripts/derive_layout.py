"""Derives a flight recorder layout from a torch wheel's headers.

    python -m scripts.derive_layout PATH/TO/site-packages/torch

It prints a line for gputop_dist/probes/c10d/layouts.py. It needs c++, and headers of torch 2.8 or
later, which are the first that compile without CUDA.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from gputop_dist.probes.c10d import layouts

_PROGRAM = r"""
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>
#include <cstdio>
using Recorder = c10d::FlightRecorder<c10::Event>;
using Entry = Recorder::Entry;
template <class T> constexpr bool has_epoch = requires(T entry) { entry.reset_epoch_; };
#define AT(member) offsetof(Entry, member)
int main() {
    size_t values[] = {
        sizeof(Entry), sizeof(std::string) == 8, has_epoch<Entry>, AT(pg_id_),
        AT(collective_seq_id_), AT(traceback_), AT(time_created_), AT(timeout_ms_), AT(isP2P_),
        AT(time_discovered_completed_), AT(input_dims_), sizeof(Entry::input_dims_[0]),
        AT(input_dtypes_), AT(sizes_), AT(retired_), offsetof(Recorder, all_pg_status_),
        offsetof(Recorder, entries_)};
    for (size_t value : values) printf("%zu ", value);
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
        size, cow, epoch, *offsets, entries = map(
            int, subprocess.check_output([f"{folder}/layout"]).split()
        )
    if entries != layouts.RECORDER_ENTRIES:
        sys.exit(f"The recorder's own fields have moved: its entries are at {entries}.")
    return layouts.RingLayout("new", size, bool(cow), bool(epoch), *offsets)


def main() -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1], "include").is_dir():
        sys.exit(__doc__)
    layout = derive(Path(sys.argv[1]).resolve())
    known = [old.releases for old in layouts.RING_LAYOUTS if old[1:] == layout[1:]]
    print(f"RingLayout{tuple(layout)},")
    print(f"This is the layout of {known[0]}." if known else "This layout is new.")


if __name__ == "__main__":
    main()
