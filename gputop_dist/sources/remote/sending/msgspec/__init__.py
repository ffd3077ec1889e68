"""The part of msgspec that a node's reader uses, in plain Python.

The real one is compiled for one release of Python and one architecture, and a job's image may have
any. This takes its name in the archive that is sent. It checks nothing: the monitor does that.
"""

from . import json, msgpack, structs
from .conversion import DecodeError, to_builtins
from .structs import Meta, Struct

__all__ = ["DecodeError", "Meta", "Struct", "json", "msgpack", "structs", "to_builtins"]
