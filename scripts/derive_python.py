"""Derives what the reader needs to know of a CPython release, from the release itself.

    python -m scripts.derive_python PATH/TO/python

It prints the release's row of `PUBLISHED` in gputop_dist/probes/cpython/layouts.py, and then the
true offsets, from the release's headers. It writes its table of instructions beside that file. It
needs cc.
"""

import shutil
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
    "first_line": {10: "offsetof(PyCodeObject, co_firstlineno)"},
    "filename": {10: "offsetof(PyCodeObject, co_filename)"},
    "name": {10: "offsetof(PyCodeObject, co_name)"},
    "line_table": {10: "offsetof(PyCodeObject, co_linetable)"},
    "ascii_text": {10: "sizeof(PyASCIIObject)"},
    "wide_text": {10: "sizeof(PyCompactUnicodeObject)"},
}
# Each field that _Py_DebugOffsets gives, with its name there and the first release that has it.
_PUBLISHED = {
    "interpreters": ("runtime_state.interpreters_head", 13),
    "threads": ("interpreter_state.threads_head", 13),
    "gil": ("interpreter_state.gil_runtime_state", 13),
    "collector": ("interpreter_state.gc", 13),
    "collecting": ("gc.collecting", 13),
    "thread_frame": ("thread_state.current_frame", 13),
    "thread_ident": ("thread_state.thread_id", 13),
    "thread_native_id": ("thread_state.native_thread_id", 13),
    "frame_previous": ("interpreter_frame.previous", 13),
    "frame_code": ("interpreter_frame.executable", 13),
    "frame_instruction": ("interpreter_frame.instr_ptr", 13),
    "frame_slots": ("interpreter_frame.localsplus", 13),
    "frame_owner": ("interpreter_frame.owner", 13),
    "frame_copy": ("interpreter_frame.tlbc_index", 14),
    "filename": ("code_object.filename", 13),
    "name": ("code_object.name", 13),
    "line_table": ("code_object.linetable", 13),
    "first_line": ("code_object.firstlineno", 13),
    "code_local_names": ("code_object.localsplusnames", 13),
    "code_instructions": ("code_object.co_code_adaptive", 13),
    "code_copies": ("code_object.co_tlbc", 14),
    "shared_keys": ("heap_type_object.ht_cached_keys", 15),
    "tuple_items": ("tuple_object.ob_item", 13),
    "ascii_text": ("unicode_object.asciiobject_size", 13),
    "generator_frame": ("gen_object.gi_iframe", 14),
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
    count = caches[number] if isinstance(caches, list) else caches.get(name, 0)
    row = [name, ",".join(map(str, [number, *also])), count, effect(number, False)]
    if number in dis.hasjrel or number in dis.hasjabs:
        row += [effect(number, True), "absolute" if number in dis.hasjabs else "relative"]
    print(*row)
"""


def _ask(python: str, program: str) -> str:
    return subprocess.check_output([python, "-c", program], text=True)


def minor_of(python: str) -> int:
    return int(_ask(python, "import sys; print(sys.version_info[1])"))


def _headers_of(python: str) -> str:
    return _ask(python, "import sysconfig; print(sysconfig.get_path('include'))").strip()


def has_headers(python: str) -> bool:
    return bool(shutil.which("cc")) and Path(_headers_of(python), "internal").is_dir()


def offsets_of(python: str) -> dict[str, int]:
    minor, expressions = minor_of(python), {}
    for field, by_release in _FIELDS.items():
        since = max((release for release in by_release if release <= minor), default=None)
        if since and (expression := by_release[since]):
            expressions[field] = expression
    return _evaluated(python, expressions)


def published_by(python: str) -> dict[str, int]:
    minor = minor_of(python)
    names = {field: name for field, (name, since) in _PUBLISHED.items() if since <= minor}
    return _evaluated(python, {f: f"offsetof(_Py_DebugOffsets, {n})" for f, n in names.items()})


def _evaluated(python: str, expressions: dict[str, str]) -> dict[str, int]:
    lines = [f'printf("{field} %zu\\n", {text});' for field, text in expressions.items()]
    include = _headers_of(python)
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
    for found in (published_by(python), offsets_of(python)):
        print(", ".join(f"{field}={offset}" for field, offset in found.items()))
    table = Path(bytecode.__file__).parent / bytecode.table_name(minor_of(python))
    table.write_text(instructions_of(python))


if __name__ == "__main__":
    main()
