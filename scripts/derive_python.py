"""Derives what the reader needs to know of a CPython release, from the release itself.

    python -m scripts.derive_python PATH/TO/python

It prints the offsets for gputop_dist/probes/cpython/layouts.py, from the release's headers, and
writes its table of instructions beside that file. It needs cc.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from gputop_dist.probes.cpython import bytecode

# Each field, with the expression that gives it from a minor release on.
_FIELDS = {
    "interpreters": {
        10: "offsetof(_PyRuntimeState, interpreters.main)",
    },
    "threads": {
        10: "offsetof(PyInterpreterState, tstate_head)",
        11: "offsetof(PyInterpreterState, threads.head)",
    },
    "published_interpreters": {13: "offsetof(_Py_DebugOffsets, runtime_state.interpreters_head)"},
    "published_threads": {13: "offsetof(_Py_DebugOffsets, interpreter_state.threads_head)"},
    "published_collector": {13: "offsetof(_Py_DebugOffsets, interpreter_state.gc)"},
    "published_collecting": {13: "offsetof(_Py_DebugOffsets, gc.collecting)"},
    "thread_frame": {
        10: "offsetof(PyThreadState, frame)",
        11: "offsetof(PyThreadState, cframe)",
        13: "offsetof(PyThreadState, current_frame)",
    },
    "cframe_frame": {11: "offsetof(_PyCFrame, current_frame)", 13: None},
    "thread_exception": {10: "offsetof(PyThreadState, exc_info)"},
    "thread_ident": {10: "offsetof(PyThreadState, thread_id)"},
    "thread_native_id": {11: "offsetof(PyThreadState, native_thread_id)"},
    "handled_value": {10: "offsetof(_PyErr_StackItem, exc_value)"},
    "handled_previous": {10: "offsetof(_PyErr_StackItem, previous_item)"},
    "frame_code": {10: "offsetof(FRAME, f_code)", 13: "offsetof(FRAME, f_executable)"},
    "frame_previous": {10: "offsetof(FRAME, f_back)", 11: "offsetof(FRAME, previous)"},
    "frame_globals": {10: "offsetof(FRAME, f_globals)"},
    "frame_instruction": {
        10: "offsetof(FRAME, f_lasti)",
        11: "offsetof(FRAME, prev_instr)",
        13: "offsetof(FRAME, instr_ptr)",
    },
    "frame_owner": {12: "offsetof(FRAME, owner)"},
    "frame_slots": {10: "offsetof(FRAME, f_localsplus)", 11: "offsetof(FRAME, localsplus)"},
    "frame_of_object": {11: "offsetof(PyFrameObject, f_frame)"},
    "generator_frame": {
        10: "offsetof(PyGenObject, gi_frame)",
        11: "offsetof(PyGenObject, gi_iframe)",
    },
    "code_flags": {10: "offsetof(PyCodeObject, co_flags)"},
    "code_stack_size": {10: "offsetof(PyCodeObject, co_stacksize)"},
    "code_names": {10: "offsetof(PyCodeObject, co_names)"},
    "code_local_names": {
        10: "offsetof(PyCodeObject, co_varnames)",
        11: "offsetof(PyCodeObject, co_localsplusnames)",
    },
    "code_handlers": {11: "offsetof(PyCodeObject, co_exceptiontable)"},
    "code_instructions": {
        10: "offsetof(PyCodeObject, co_code)",
        11: "offsetof(PyCodeObject, co_code_adaptive)",
    },
    "shared_keys": {10: "offsetof(PyHeapTypeObject, ht_cached_keys)"},
    "tuple_items": {10: "offsetof(PyTupleObject, ob_item)"},
    "exception_arguments": {10: "offsetof(PyBaseExceptionObject, args)"},
    "exception_traceback": {10: "offsetof(PyBaseExceptionObject, traceback)"},
}
_PROGRAM = """
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <internal/pycore_runtime.h>
#include <internal/pycore_interp.h>
#if PY_MINOR_VERSION == 10
#define FRAME PyFrameObject
#else
#include <internal/pycore_frame.h>
#define FRAME _PyInterpreterFrame
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
int main() {
%s
}
"""
# It runs in the release that it describes.
_INSTRUCTIONS = """
import dis, opcode, sys

forms = getattr(opcode, "_specializations", {})
numbers = getattr(dis, "_all_opmap", dis.opmap)
caches = getattr(opcode, "_inline_cache_entries", {})

def effect(number, jump):
    takes_one = number in getattr(dis, "hasarg", range(dis.HAVE_ARGUMENT, 256))
    found = [dis.stack_effect(number, n if takes_one else None, jump=jump) for n in range(16)]
    slope = found[1] - found[0]
    if found == [found[0] + slope * n for n in range(16)]:
        return f"{found[0]}{slope:+}n" if slope else str(found[0])
    period = next(p for p in (2, 4, 8, 16) if found == found[:p] * (16 // p))
    return "/".join(map(str, found[:period]))

print("# name, numbers of its forms, cache entries, stack effect, and the same if it jumps")
for name, number in sorted(dis.opmap.items()):
    if number > 255 or name.startswith("INSTRUMENTED_") or name in ("CACHE", "ENTER_EXECUTOR"):
        continue
    also = [numbers[n] for n in (*forms.get(name, ()), f"INSTRUMENTED_{name}") if n in numbers]
    count = caches.get(name, 0) if isinstance(caches, dict) else caches[number]
    row = [name, ",".join(map(str, [number, *also])), count, effect(number, False)]
    if number in dis.hasjrel or number in dis.hasjabs:
        row += [effect(number, True), "absolute" if number in dis.hasjabs else "relative"]
    print(*row)
"""


def _ask(python: str, program: str) -> str:
    return subprocess.check_output([python, "-c", program], text=True)


def minor_of(python: str) -> int:
    return int(_ask(python, "import sys; print(sys.version_info[1])"))


def offsets_of(python: str) -> dict[str, int]:
    minor, lines = minor_of(python), []
    for field, by_release in _FIELDS.items():
        since = max((release for release in by_release if release <= minor), default=None)
        if since and by_release[since]:
            lines.append(f'printf("{field} %zu\\n", {by_release[since]});')
    include = _ask(python, "import sysconfig; print(sysconfig.get_path('include'))").strip()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "offsets.c").write_text(_PROGRAM % "\n".join(lines))
        options = ["-w", f"-I{include}", f"-I{include}/internal", f"-I{include}/internal/mimalloc"]
        subprocess.run(["cc", *options, "offsets.c", "-o", "offsets"], cwd=folder, check=True)
        printed = subprocess.check_output([f"{folder}/offsets"], text=True)
    return {field: int(offset) for field, offset in map(str.split, printed.splitlines())}


def instructions_of(python: str) -> str:
    return _ask(python, _INSTRUCTIONS)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    python = sys.argv[1]
    print(", ".join(f"{field}={offset}" for field, offset in offsets_of(python).items()))
    table = Path(bytecode.__file__).parent / bytecode.table_name(minor_of(python))
    table.write_text(instructions_of(python))


if __name__ == "__main__":
    main()
