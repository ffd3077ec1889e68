"""One srun that carries the links of many nodes.

srun labels each line with its task, and gives our input to all tasks. So a request names the tasks
that it is for, and one that is the same for many is sent once.
"""

import selectors
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from gputop_dist.sources.remote import protocol
from gputop_dist.sources.remote.link import ProcessLink

_HOST, _EXIT = b"@gputop-dist host ", b"@gputop-dist exit "
_START_SECONDS = 4.0
NO_GPUS = "--gres=none"


def framed(script: str) -> str:
    """srun tells neither which node a task is on nor, until all have ended, how one has."""
    host, status = _HOST.decode(), _EXIT.decode()
    return f'echo "{host}$SLURMD_NODENAME"; ({script}) 2>&1; echo "{status}$?"'


class TaskLink:
    def __init__(self, host: str, on_data: Callable[[], None]) -> None:
        self.host, self.on_data = host, on_data
        self.is_open = True
        self.was_heard = False
        self.lines: list[bytes] = []
        self.unsent: list[bytes] = []
        self.ending = 0, ""

    def send(self, data: bytes) -> None:
        self.unsent += data.splitlines()

    def receive(self) -> list[bytes]:
        lines, self.lines = self.lines, []
        return lines

    def hang_up(self) -> None:
        if self.is_open:
            self.is_open, self.unsent = False, [protocol.GOODBYE]

    def close(self, seconds: float) -> tuple[int, str]:
        self.hang_up()
        return self.ending


class Step:
    def __init__(
        self, command: Sequence[str], links: Sequence[TaskLink], selector: selectors.BaseSelector
    ) -> None:
        self.links = {link.host: link for link in links}
        for link in links:
            link.was_heard = False  # It may come from a step that was given up.
        self._tasks: dict[bytes, TaskLink] = {}
        self._heard_at = 0.0
        self._asks_for_gpus = NO_GPUS not in command
        self.lacks_gpus = False
        """Slurm has refused them. The links stay open, to go into another step."""
        self._srun: ProcessLink | None = ProcessLink(command, selector, self._on_data)

    @property
    def is_used(self) -> bool:
        return self._srun is not None and any(link.is_open for link in self.links.values())

    @property
    def is_held_up(self) -> bool:
        """srun passes on no input until every node has started its task."""
        is_partly_started = 0 < len(self._tasks) < len(self.links)
        return is_partly_started and time.monotonic() - self._heard_at > _START_SECONDS

    def give_up(self) -> list[TaskLink]:
        """Returns the links whose nodes did start, to go into another step."""
        self.close(0)
        links = [link for link in self.links.values() if link.is_open]
        for link in links:
            link.unsent = []
            if not link.was_heard:
                link.is_open, link.ending = False, (1, "its slurmd has not started our task")
                link.on_data()
        return [link for link in links if link.was_heard]

    def flush(self) -> None:
        wanted: dict[tuple[int, bytes], list[int]] = defaultdict(list)
        for task, link in self._tasks.items():
            for turn, line in enumerate(link.unsent):
                wanted[turn, line].append(int(task))
            link.unsent = []
        if self._srun and wanted:
            lines = (protocol.addressed(tasks, line) for (_, line), tasks in sorted(wanted.items()))
            self._srun.send(b"".join(lines))

    def close(self, seconds: float) -> tuple[int, str]:
        srun, self._srun = self._srun, None
        return srun.close(seconds) if srun else (0, "")

    def _on_data(self) -> None:
        if self._srun is None:
            return
        heard = dict.fromkeys(map(self._take, self._srun.receive()))
        if not self._srun.is_open:
            ending = self.close(0.2)
            is_refused = not self._tasks and "gres" in ending[1].lower()
            self.lacks_gpus = is_refused and self._asks_for_gpus
            for link in self.links.values():
                if link.is_open and not self.lacks_gpus:
                    link.is_open, link.ending, heard[link] = False, ending, None
        for link in filter(None, heard):
            link.on_data()

    def _take(self, labelled: bytes) -> TaskLink | None:
        task, _, line = labelled.lstrip().partition(b": ")
        if line.startswith(_HOST) and task.isdigit():
            if link := self.links.get(line.removeprefix(_HOST).decode(errors="replace")):
                self._tasks[task], link.was_heard = link, True
                self._heard_at = time.monotonic()
            return None
        link = self._tasks.get(task)
        if link is None or not link.is_open:
            return None
        if line.startswith(_EXIT) and (status := line.removeprefix(_EXIT)).isdigit():
            link.is_open, link.ending = False, (int(status), link.ending[1])
        elif line.startswith(b"@"):
            link.lines.append(line)
        elif line:
            link.ending = 0, line.decode(errors="replace").strip()[:200]
        return link
