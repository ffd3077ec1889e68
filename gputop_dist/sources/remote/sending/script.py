"""The shell text that starts a reader on a host."""

import shlex

from gputop_dist.probes.linux import permissions
from gputop_dist.sources.remote import protocol

NO_READER = 127
"""The status of a shell that finds no such command."""

_FITS = "import sys, ctypes, json, zlib; sys.exit(sys.version_info < (3, 10))"
# The alarm ends it if the link is cut before all has come.
_RECEIVE = (
    "import os, signal, sys; signal.alarm(600); "
    f'print(); print("{protocol.WANTS_READER.decode()}" + os.uname().machine, flush=True); '
    "take = lambda: sys.stdin.buffer.read(int(sys.stdin.buffer.readline())); exec(take())"
)
# The job's own Python is often not on a login's PATH. To run another user's would be unsafe.
SENT = (
    f"try() {{ \"$1\" -I -S -c '{_FITS}' 2>/dev/null && exec \"$1\" -I -S -c '{_RECEIVE}'; }}; "
    "try python3; try python; for p in /proc/[0-9]*; do "
    '[ -O $p ] && x=$(readlink $p/exe) && [ "$x" -ef $p/exe ] && '
    'case $x in */python*) try "$x";; esac; done 2>/dev/null; '
    f"echo no Python 3.10 or later was found >&2; exit {NO_READER}"
)


def installed_or_sent(arguments: str, may_send: bool) -> str:
    """Our own path comes first, as clusters share their home folders."""
    own = permissions.own_command([])
    program = shlex.split(own)[0]
    tries = [f"test -x {shlex.quote(program)} && exec {own} {arguments}"]
    if shlex.split(own)[1:]:  # A Python at the same path may well lack our package.
        tries = [f"{own} --version >/dev/null 2>&1 && exec {own} {arguments}"]
    if not may_send:
        return "; ".join([*tries, f"exec gputop-dist {arguments}"])
    tries.append(f"command -v gputop-dist >/dev/null && exec gputop-dist {arguments}")
    return "; ".join([*tries, SENT])
