"""How to run a command on a node. A new way is one more class with these three methods."""

import os
import re
import shlex
import subprocess
from typing import Protocol

from gputop_dist.errors import UserError
from gputop_dist.probes.linux import permissions
from gputop_dist.sources.remote.host_lists import expand, hosts_in


class Transport(Protocol):
    def hosts(self) -> list[str]: ...

    def command(self, host: str, script: str) -> list[str]:
        """The local command that runs the shell `script` on `host`, with its streams as ours."""

    def job_variables(self) -> dict[str, str]:
        """What the environment of the job that is meant holds, once `hosts` has been asked."""


class Ssh:
    def __init__(self, hosts: str) -> None:
        self._hosts = hosts
        try:
            self._program = shlex.split(os.environ.get("GPUTOP_DIST_SSH", "")) or ["ssh"]
        except ValueError as error:
            problem = f"GPUTOP_DIST_SSH is not a command ({str(error).lower()})"
            raise UserError(problem, "quote it as for a shell") from None

    def hosts(self) -> list[str]:
        return hosts_in(self._hosts)

    def command(self, host: str, script: str) -> list[str]:
        options = ["BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=5"]
        # A forward in the user's config would open a port on our behalf.
        options.append("ClearAllForwardings=yes")
        flags = [word for option in options for word in ("-o", option)]
        return [*self._program, "-T", *flags, "--", host, f"sh -c {shlex.quote(script)}"]

    def job_variables(self) -> dict[str, str]:
        return {}


class Slurm:
    def __init__(self, job: str) -> None:
        if not re.fullmatch(r"\d+(_\d+)?", job, re.ASCII):
            raise UserError(f"{job!r} is not a Slurm job id", "give a number from `squeue --me`")
        self._job = job

    def hosts(self) -> list[str]:
        command = ["squeue", "--noheader", f"--jobs={self._job}", "--format=%A %T %N"]
        try:
            done = subprocess.run(command, capture_output=True, errors="replace", timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = f"squeue cannot be run: {error}"
            raise UserError(problem, "use --slurm on a login node, or use --hosts") from None
        words = done.stdout.split()
        if len(words) != 3 or words[1] != "RUNNING":
            said = done.stderr.strip().partition("\n")[0] or " ".join(words[1:2]) or "not listed"
            problem = f"Slurm job {self._job} is not one running job ({said})"
            raise UserError(problem, "give a running job from `squeue --me`")
        self._job = words[0]  # An array's task has an id of its own, which its processes carry.
        return expand(words[2])

    def command(self, host: str, script: str) -> list[str]:
        # Inside an allocation srun would take its defaults from the variables of that step.
        unset = [f"--unset={name}" for name in os.environ if re.match(r"SLURM_(?!CONF)", name)]
        place = [f"--jobid={self._job}", f"--nodelist={host}", "--nodes=1", "--ntasks=1"]
        options = ["--overlap", "--quiet", "--mpi=none", "--job-name=gputop-dist", "--chdir=/"]
        return ["env", *unset, "srun", *place, *options, "sh", "-c", script]

    def job_variables(self) -> dict[str, str]:
        return {"SLURM_JOB_ID": self._job}


def agent_script(remote_command: str | None) -> str:
    """By default our own path, as clusters share their home folders, and then the PATH."""
    if remote_command:
        return f"{remote_command} node"
    own = permissions.own_command(["node"])
    return f"test -x {shlex.quote(shlex.split(own)[0])} && exec {own}; exec gputop-dist node"
