"""Adds the text of its source line to a frame."""

import contextlib
import os
from collections.abc import Sequence

from gputop_dist.errors import if_readable
from gputop_dist.model.code import Frame
from gputop_dist.model.owners import is_users, site_of
from gputop_dist.model.secrets.masking import LONGEST_TEXT, Secrets
from gputop_dist.probes.cpython.cells import cell_lines, is_cell
from gputop_dist.probes.cpython.frames import LiveFrame
from gputop_dist.probes.cpython.objects import Objects
from gputop_dist.probes.linux.job_files import open_regular, path_in
from gputop_dist.probes.memory.reading import BadRead

_LARGEST_FILE = 4 << 20
_LONGEST_LINE = 200
_MOST_FRAMES, _MOST_CELLS = 4096, 256
_CLOCK_SLACK = 1.0


class SourceLines:
    def __init__(self, pid: int, started_at: float, secrets: Secrets) -> None:
        self._secrets, self._masked_values = secrets, secrets.values
        self._pid = pid
        self._started_at = started_at
        self._known: dict[Frame, Frame] = {}
        self._cells: dict[str, list[bytes]] = {}

    def learn_cells(self, frames: Sequence[LiveFrame], objects: Objects) -> None:
        for file in {frame.code.file for frame in frames} - self._cells.keys():
            if is_cell(file) and len(self._cells) < _MOST_CELLS:
                with contextlib.suppress(BadRead):
                    self._cells[file], self._known = cell_lines(file, frames, objects), {}

    def annotate(self, frames: Sequence[Frame]) -> list[Frame]:
        """Text for the frames that are shown: the user's, the site, the innermost."""
        if self._masked_values is not self._secrets.values:
            self._known, self._masked_values = {}, self._secrets.values
        also = (site_of(frames), *frames[:1])
        return [
            self._with_text(frame) if frame.line and (is_users(frame) or frame in also) else frame
            for frame in frames
        ]

    def _with_text(self, frame: Frame) -> Frame:
        known = self._known.get(frame)
        if known is None:
            if len(self._known) >= _MOST_FRAMES:
                self._known = {}
            known = self._known[frame] = _annotated(frame, self._lines(frame.file), self._secrets)
        return known

    def _lines(self, path: str) -> list[bytes]:
        if path in self._cells:
            return self._cells[path]
        file = open_regular(path_in(self._pid, path))
        if file is None:
            return []
        with file, if_readable():
            # A file that was edited after the start may no longer hold the code that runs.
            if os.fstat(file.fileno()).st_mtime <= self._started_at + _CLOCK_SLACK:
                return file.read(_LARGEST_FILE).splitlines()
        return []


def _annotated(frame: Frame, lines: list[bytes], secrets: Secrets) -> Frame:
    if not 1 <= frame.line <= len(lines):
        return frame
    text = lines[frame.line - 1].decode("utf-8-sig", errors="replace").strip()
    text = secrets.masked(text[:LONGEST_TEXT], is_source=True)[:_LONGEST_LINE]
    return Frame(frame.file, frame.line, frame.function, text)
