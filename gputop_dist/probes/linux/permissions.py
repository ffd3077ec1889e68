"""Which restriction keeps us out of a process, and the exact command that gets past it."""

import os
import pwd
import shlex
import sys
from collections.abc import Sequence

from gputop_dist.model.unavailable import Unavailable
from gputop_dist.probes.linux import procfs
from gputop_dist.probes.linux.helpers import ARCHIVE
from gputop_dist.probes.linux.launchers import is_python_name
from gputop_dist.probes.memory.reading import ProcessMemory

_CAP_SYS_PTRACE = 19


def yama_scope(proc: str = "/proc") -> int:
    scope = procfs.read_text(f"{proc}/sys/kernel/yama/ptrace_scope")
    return int(scope) if scope.isdecimal() else 0


def has_ptrace_capability(which: str = "CapEff", proc: str = "/proc") -> bool:
    mask = procfs.read_table(f"{proc}/self/status").get(which, "0")
    return bool(int(mask, 16) >> _CAP_SYS_PTRACE & 1)


def is_call_forbidden() -> bool:
    """Whether we may not even read our own memory in the way that we read a job's."""
    return ProcessMemory(os.getpid()).is_denied()


def is_in_a_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def own_command(arguments: Sequence[str]) -> str:
    """With an absolute path, because sudo has its own PATH."""
    if ARCHIVE:
        return shlex.join(["gputop-dist", *arguments])
    script = os.path.join(os.path.dirname(sys.executable), "gputop-dist")
    if os.path.basename(sys.argv[0]) == "gputop-dist":
        script = os.path.abspath(sys.argv[0])
    program = [script] if os.path.isfile(script) else [sys.executable, "-m", "gputop_dist"]
    return shlex.join([*program, *arguments])


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def owner_of(pid: int) -> str:
    uid = procfs.read_table(f"/proc/{pid}/status").get("Uid")
    return _user_name(int(uid.split()[0])) if uid else ""


def _way_to_privilege(own_uid: int, job_pid: int | str, proc: str) -> str:
    if is_in_a_pod():
        # A capability that a pod adds does not reach any user but root.
        user = "" if own_uid == 0 else "runAsUser: 0, "
        return (
            f"give the container `securityContext: {{{user}capabilities: {{add: [SYS_PTRACE]}}}}` "
            "in the job's pod template, if the namespace's Pod Security level is `privileged`"
        )
    command = own_command(["attach", str(job_pid)])
    if own_uid == 0 or not has_ptrace_capability("CapBnd", proc):
        return (
            "give the container CAP_SYS_PTRACE (`docker run --cap-add SYS_PTRACE`), enter it with "
            f"`docker exec --privileged -it CONTAINER {command}`, or attach as root on the host"
        )
    return "log in as root, with `--hosts root@HOST`" if ARCHIVE else f"run `sudo {command}`"


def _allowing(pid: int, proc: str) -> str:
    """Launchers start a rank by the whole path of its Python, which may be another than ours."""
    python = os.fsdecode(procfs.read(f"{proc}/{pid}/cmdline").partition(b"\0")[0])
    is_known = os.path.isabs(python) and is_python_name(python) and pid != os.getpid()
    return shlex.join(["gputop-dist", "allow", *(["--python", python] if is_known else [])])


def restriction(pid: int, job_pid: int | str, proc: str = "/proc") -> Unavailable:
    """Why the memory of process `pid` cannot be read."""
    theirs, ours = (procfs.read_table(f"{proc}/{name}/status") for name in (pid, "self"))
    uid, own_uid = (int(status.get("Uid", "0").split()[0]) for status in (theirs, ours))
    same_group = theirs.get("Gid", "0").split()[0] == ours.get("Gid", "0").split()[0]
    scope = yama_scope(proc)
    as_root = _way_to_privilege(own_uid, job_pid, proc)
    if is_call_forbidden():
        reason = "a seccomp filter, or the kernel's build, forbids process_vm_readv"
        remedy = (
            "allow that call, as a container's SYS_PTRACE capability does, or attach on the host"
        )
    elif scope == 3:
        reason = "Yama forbids all reading of other processes (ptrace_scope 3)"
        remedy = "set kernel.yama.ptrace_scope to 1 in /etc/sysctl.d and reboot"
    elif has_ptrace_capability(proc=proc):
        reason = "a security module or a sandbox forbids reading the job's memory"
        remedy = "attach from the host, or allow ptrace in the AppArmor or SELinux profile"
    elif uid != own_uid:
        reason, remedy = f"process {pid} belongs to {_user_name(uid)}", as_root
    elif not same_group:
        reason, remedy = f"process {pid} runs under another group", as_root
    elif scope == 2:
        reason, remedy = "Yama lets only administrators read processes (ptrace_scope 2)", as_root
    elif scope == 1:
        reason = "Yama lets a process read only its own descendants (ptrace_scope 1)"
        remedy = (
            f"{as_root}; without root, run `{_allowing(pid, proc)}` and start the job again, "
            "or call gputop_dist.allow_attach() in its script"
        )
    else:
        reason, remedy = f"process {pid} is more privileged than we are, or not dumpable", as_root
    return Unavailable("memory", reason, remedy)
