"""Drives the test libnvidia-ml.so.1, which stands below the real pynvml binding."""

import subprocess
from pathlib import Path

NOT_SUPPORTED, LOST, BLOCKS = -3, -15, -1000
GIB = 1 << 30
_SOURCE = Path(__file__).parent.parent / "native" / "nvml.c"
_USUAL = {
    "used": 18 * GIB,
    "total": 24 * GIB,
    "utilization": 97,
    "power": 281_000,
    "limit": 350_000,
    "temperature": 64,
    "reasons": 0,
    "ecc": 0,
    "width": 16,
    "max_width": 16,
    "p2p": 0,
}


class FakeGpus:
    @staticmethod
    def build(folder):
        library = folder / "libnvidia-ml.so.1"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, _SOURCE], check=True)
        return folder

    def __init__(self, library_folder, state_file):
        self._file = state_file
        self.variables = {"LD_LIBRARY_PATH": str(library_folder), "TEST_NVML": str(state_file)}

    def set(self, *devices, **shared):
        """Each device is a dict of figures, where a negative one is that NVML error."""
        lines = [f"0 count {len(devices)}"]
        for index, device in enumerate(devices):
            figures = _USUAL | shared | device
            for at, (pid, memory) in enumerate(figures.pop("pids", {}).items()):
                figures |= {
                    f"pid{at}": pid,
                    f"memory{at}": NOT_SUPPORTED if memory is None else memory,
                }
            lines += [f"{index} {name} {value}" for name, value in figures.items()]
        spare = self._file.with_suffix(".new")
        spare.write_text("\n".join(lines) + "\n")
        spare.replace(self._file)
