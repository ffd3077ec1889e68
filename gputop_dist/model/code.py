"""A place in a job's Python code."""

from msgspec import Struct


class Frame(Struct, frozen=True, gc=False):
    file: str
    line: int
    function: str
    text: str = ""
    """The source line, where it could be read."""
    in_handler: bool = False
    """The line is inside an `except` or `finally` block."""

    @property
    def place(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"
