"""torch's libraries are found by their symbols, however they are named and linked."""

import contextlib
import ctypes
import errno
import os
import struct
import subprocess

import pytest

from gputop_dist.probes.architecture import BY_MACHINE
from gputop_dist.probes.memory import elf, reading
from gputop_dist.probes.memory.reading import ProcessMemory, word
from gputop_dist.probes.process import Process
from gputop_dist.probes.torch import layouts
from gputop_dist.probes.torch.image import local_symbol, read_image, torch_version

_TORCH = f"""
void {layouts.HALLMARKS["cpu"].decode()}(void) {{}}
__attribute__((used)) static long {layouts.REGISTRY.decode()} = 1234;
"""
# The first is how torch's wheels for aarch64 are linked. With the second, as with 64 KiB pages, a
# small library's code and data are both mapped from its file's first page.
_LINKINGS = "-Wl,-Ttext-segment=0x400000", "-Wl,-z,noseparate-code,-z,norelro"


def built(path, source, *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["g++", "-x", "c", "-shared", "-fPIC", *options, "-o", path, "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def refuse(*_):
    ctypes.set_errno(errno.EPERM)
    return -1


@contextlib.contextmanager
def loaded(*libraries):
    variables = os.environ | {"LD_PRELOAD": ":".join(map(str, libraries))}
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["cat"], env=variables, **streams) as cat:
        os.write(cat.stdin.fileno(), b"loaded\n")
        cat.stdout.readline()
        yield cat.pid


@pytest.mark.parametrize("name", ["libtorch_cpu.so.2.6.0", "libcaffe2-0a1b2c.so"])
@pytest.mark.parametrize("linking", _LINKINGS)
def test_the_library_its_variables_and_the_version(tmp_path, name, linking):
    library = built(tmp_path / "lib" / name, _TORCH, linking)
    extension = built(tmp_path / "python/torch/_C.cpython-314t-x86_64-linux-gnu.so", "")
    extension.with_name("version.py").write_text("__version__ = '2.6.0+debian'\n")
    with loaded(library, extension) as pid:
        image = read_image(ProcessMemory(pid))
        assert {role: found.path for role, found in image.libraries.items()} == {
            "cpu": str(library)
        }
        assert (torch_version(pid, image), str(image.python)) == ("2.6.0+debian", "3.14t")
        memory, base = ProcessMemory(pid), image.libraries["cpu"].base
        assert word(memory, local_symbol(pid, image, "cpu", layouts.REGISTRY)) == 1234
        assert memory.read(elf.exported(memory, base, layouts.HALLMARKS["cpu"]), 1)


def test_a_process_that_lets_us_in_later_is_read_from_then_on(tmp_path, monkeypatch):
    library = built(tmp_path / "libtorch_cpu.so", _TORCH)
    with loaded(library, built(tmp_path / "torch/_C.abi3.so", "")) as pid:
        process = Process.open(pid)
        process.is_python = True
        with monkeypatch.context() as refusing:
            refusing.setattr(reading, "_process_vm_readv", refuse)
            assert process.has_torch() and process.collectives() is None and process.memory_denied
        process.collectives()
        assert not process.memory_denied and process.image.libraries["cpu"].path == str(library)


def test_a_library_with_only_the_name_is_no_torch(tmp_path):
    with loaded(built(tmp_path / "libtorch_cpu.so", "void other(void) {}")) as pid:
        assert read_image(ProcessMemory(pid)) is None


def test_a_table_of_segments_at_the_end_of_the_file_is_found(tmp_path):
    """BOLT leaves torch 2.16's wheel for aarch64 so."""
    library = built(tmp_path / "libtorch_cpu.so", _TORCH, _LINKINGS[0])

    def registry():
        with library.open("rb") as file:
            return elf.local_symbols(file.fileno(), [layouts.REGISTRY], elf.VARIABLES)

    before, data = registry(), bytearray(library.read_bytes().ljust(1 << 20, b"\0"))
    data[32:40] = len(data).to_bytes(8, "little")
    library.write_bytes(data + data[64:4096])
    assert registry() == before and before[layouts.REGISTRY] < 0x400000


def test_a_getter_on_aarch64_may_first_load_a_global():
    # stp; adrp x1; ldr x1, [x1, #3152]; mov x19, x0; blr x1; ldr w0, [x19, #244]
    code = struct.pack(
        "<6I", 0xA9BE7BFD, 0x90000001, 0xF9462821, 0xAA0003F3, 0xD63F0020, 0xB940F660
    )
    assert BY_MACHINE["aarch64"].member_offset(code) == 244
