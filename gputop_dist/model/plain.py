"""A large job's samples and states only read as the real ones do, and cannot be copied as such."""

from typing import TypeVar

from msgspec import Struct

S = TypeVar("S", bound=Struct)


def plain(value: S, kind: type[S], **changes: object) -> S:
    """As `replace`, for anything that has the fields of `kind`."""
    fields = {name: getattr(value, name) for name in kind.__struct_fields__}
    return kind(**fields | changes)
