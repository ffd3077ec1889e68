"""What nodes' messages and recorded samples have in common: neither is trusted."""

import zlib

import msgspec

LARGEST_MESSAGE = 128 << 20
DAMAGE = zlib.error, msgspec.DecodeError, ValueError, LookupError, RecursionError
"""What a damaged message raises while it is decoded."""


class BadMessage(Exception):
    """The stream is damaged from here on."""
