"""Hosts that the user names, reached with the user's own ssh."""

import os
import shlex
from collections.abc import Sequence

from gputop_dist.errors import UserError
from gputop_dist.sources.remote.host_lists import hosts_in
from gputop_dist.sources.remote.transport import Machine, Transport


class Ssh(Transport):
    def __init__(self, hosts: str) -> None:
        try:
            self._program = shlex.split(os.environ.get("GPUTOP_DIST_SSH", "")) or ["ssh"]
        except ValueError as error:
            problem = f"GPUTOP_DIST_SSH is not a command ({str(error).lower()})"
            raise UserError(problem, "quote it as for a shell") from None
        self._machines = [Machine(name) for name in hosts_in(hosts)]

    def machines(self) -> Sequence[Machine]:
        return self._machines

    def command(self, host: str, script: str) -> list[str]:
        options = ["BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=5"]
        # A forward in the user's config would open a port on our behalf.
        options.append("ClearAllForwardings=yes")
        flags = [word for option in options for word in ("-o", option)]
        return [*self._program, "-T", *flags, "--", host, f"sh -c {shlex.quote(script)}"]

    def remedy(self, complaint: str) -> str:
        return "check that you can log in to it without a prompt"
