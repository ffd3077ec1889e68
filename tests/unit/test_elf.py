"""The search for local symbols, held against `nm` on a library that is built here."""

import os
import subprocess

import pytest

from gputop_dist.probes.linux import procfs
from gputop_dist.probes.memory import elf, libraries
from gputop_dist.probes.memory.names import function_names

# More than one read of the table holds, with variables and functions in turn.
_FILLERS = 3000
_SOURCE = """
static int zeroed, set = 1, not_zeroed, zeroed_too;
__asm__(".text\\nmarker_with_no_type:");
static int function(void) { return zeroed + set + not_zeroed + zeroed_too; }
int exported(void) { return function(); }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("elf") / "library.so"
    fillers = (
        f"static int v{n}; static int f{n}(void) {{ return v{n}; }}" for n in range(_FILLERS)
    )
    command = ["g++", "-x", "c", "-shared", "-fPIC", "-o", path, "-"]
    subprocess.run(command, input="\n".join([*fillers, _SOURCE]), text=True, check=True)
    return path


def found_in(path, names, sections):
    with path.open("rb") as file:
        return elf.local_symbols(file.fileno(), names, sections)


def by_nm(path, names):
    rows = map(bytes.split, subprocess.check_output(["nm", "--defined-only", path]).splitlines())
    values = {name: int(value, 16) for value, _, name in rows}
    return {name: values[name] for name in names}


def test_variables_are_found_by_their_whole_names(library):
    names = [b"zeroed", b"set", *(b"v%d" % n for n in range(0, _FILLERS, 7))]
    assert found_in(library, [*names, b"zero", b"function"], elf.VARIABLES) == by_nm(library, names)


def test_functions_are_found_apart_from_variables(library):
    names = [b"function", b"exported", b"f0"]
    assert found_in(library, [*names, b"zeroed"], elf.FUNCTIONS) == by_nm(library, names)


def test_a_stripped_file_has_no_table(library, tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "stripped", library], check=True)
    assert found_in(tmp_path / "stripped", [b"zeroed"], elf.VARIABLES) is None


def test_a_process_that_has_just_gone_does_not_hide_the_symbols_from_the_others(library):
    variables = os.environ | {"LD_PRELOAD": str(library)}
    with subprocess.Popen(["true"]) as gone:
        pass
    with subprocess.Popen(
        ["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables
    ) as cat:
        os.write(cat.stdin.fileno(), b"loaded\n")
        cat.stdout.readline()
        (loaded,) = libraries.libraries_in(procfs.maps(cat.pid), os.fsencode(library))
        offset = by_nm(library, [b"function"])[b"function"]
        for pid, address, name in (
            (gone.pid, None, ""),
            (cat.pid, loaded.base + offset, "function"),
        ):
            found = libraries.local_symbols(pid, loaded, (b"function",), elf.FUNCTIONS)
            assert found.get(b"function") == address
            assert function_names(pid, loaded, [offset]) == {offset: name}
