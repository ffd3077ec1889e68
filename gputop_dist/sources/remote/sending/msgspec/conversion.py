import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any

from .structs import Struct

Converter = Callable[[Any], Any]
_SCALARS = types.NoneType, int, float, str


class DecodeError(ValueError):
    pass


def convert(value: object, kind: Any) -> Any:
    try:
        return _converter(kind)(value)
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise DecodeError(f"not a {kind}: {error}") from None


def to_builtins(value: object, builtin_types: object = ()) -> object:
    if isinstance(value, Struct):
        value = shallow(value)
    if isinstance(value, dict):
        return {key: to_builtins(item) for key, item in value.items()}
    return list(map(to_builtins, value)) if isinstance(value, list | tuple) else value


def shallow(struct: Struct) -> dict[str, object]:
    values = struct.__dict__
    tag = {"type": struct._tag} if struct._tag else {}
    return tag | {name: values[name] for name in struct.__struct_fields__}


def _same(value: object) -> object:
    return value


@cache
def _converter(kind: Any) -> Converter:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _of_union([part for part in parts if part is not types.NoneType])
    if origin is dict:
        key, item = int if parts[0] is int else _same, _converter(parts[1])
        return lambda value: {key(k): item(v) for k, v in value.items()}
    if origin is list or (origin is tuple and parts[-1] is ...):
        item, container = _converter(parts[0]), list if origin is list else tuple
        return lambda value: container(map(item, value))
    if origin is tuple:
        each = list(map(_converter, parts))
        return lambda value: tuple(own(v) for own, v in zip(each, value, strict=True))
    if origin is None and isinstance(kind, type) and issubclass(kind, Struct):
        return _of_struct(kind)
    return _same


def _of_union(kinds: list[Any]) -> Converter:
    tagged = {kind._tag: _converter(kind) for kind in kinds if getattr(kind, "_tag", None)}
    if tagged:
        return lambda value: tagged[value["type"]](value)
    only = next((found for found in map(_converter, kinds) if found is not _same), None)
    if only is None:
        return _same
    return lambda value: value if isinstance(value, _SCALARS) else only(value)


def _of_struct(kind: type[Struct]) -> Converter:
    hints = typing.get_type_hints(kind)
    fields = [(name, _converter(hints[name])) for name in kind.__struct_fields__]

    def converted(value: Any) -> Struct:
        return kind(**{name: own(value[name]) for name, own in fields if name in value})

    return converted
