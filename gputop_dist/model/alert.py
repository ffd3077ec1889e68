"""What is worth telling someone who is not at the terminal."""

from typing import Literal

from msgspec import Struct

from gputop_dist.model.findings import FindingKind
from gputop_dist.model.verdict import Kind
from gputop_dist.model.view import View

AlertType = Literal["hung", "failed", "finding", "recovered", "finished"]


class Alert(Struct, frozen=True):
    type: AlertType
    kind: Kind | FindingKind | None
    """The verdict's or the warning's. For `recovered`, that of the trouble which is over."""
    view: View
