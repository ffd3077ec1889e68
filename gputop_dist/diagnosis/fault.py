"""One thing that is wrong with a job, before time has decided whether it is an alarm."""

from collections.abc import Iterable
from enum import Enum

from msgspec import Struct

from gputop_dist.diagnosis.blocking import Block
from gputop_dist.model.code import Frame
from gputop_dist.model.verdict import Side


class Patience(Enum):
    AT_ONCE = "a stopped rank or a debugger"
    PROVEN = "a deadlock"
    STALL = "a stall"
    SLOW = "start-up or I/O"
    ENDLESS = "never an alarm"


class Fault(Struct, frozen=True, kw_only=True):
    kind: str
    """A verdict's kind, or `unknown` for a wait that ends out of sight."""
    summary: str
    """A clause: no capital and no full stop."""
    since: float
    seen_until: float
    """Every rank that it involves stood still from `since` until at least then."""
    patience: Patience
    ranks: tuple[int, ...] = ()
    sites: tuple[Frame | None, ...] = ()
    sides: tuple[Side, ...] = ()
    evidence: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
    glimpsed: bool = False
    """It has been watched too briefly to raise an alarm, however old it is."""
    disagreement: tuple[str, int] | None = None

    @property
    def age(self) -> float:
        return self.seen_until - self.since


def at(site: Frame | None) -> str:
    return f" ({site.place})" if site else ""


def call_text(block: Block) -> str:
    """Like `all_reduce #97 (train.py:12)`, with the group unless it is the default one."""
    group = block.group
    within = (
        f" {'in' if block.transfers else 'of'} {group.label}" if group and group.name != "0" else ""
    )
    return f"{block.name}{within}{at(block.site)}"


def first_few(lines: Iterable[str], most: int = 6) -> tuple[str, ...]:
    found: dict[str, None] = {}
    for line in lines:
        found[line] = None
        if len(found) == most:
            break
    return tuple(found)
