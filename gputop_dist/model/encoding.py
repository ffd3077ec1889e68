"""A job's text can hold lone surrogates, as a file name that is not UTF-8 does."""

from collections.abc import Callable

import msgspec


def encoded(encode: Callable[[object], bytes], value: object) -> bytes:
    """Neither JSON nor MessagePack can hold those, so they are written as Python shows them."""
    try:
        return encode(value)
    except UnicodeEncodeError:
        return encode(_escaped(msgspec.to_builtins(value, builtin_types=(bytes,))))


def _escaped(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    return list(map(_escaped, value)) if isinstance(value, list | tuple) else value
