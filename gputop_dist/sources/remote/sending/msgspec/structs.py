import dataclasses
import inspect
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

S = TypeVar("S", bound="Struct")


class Meta:
    def __init__(self, **bounds: float) -> None:
        pass


class Struct:
    __dataclass_fields__: ClassVar[dict[str, Any]]
    __struct_fields__: ClassVar[tuple[str, ...]] = ()
    __struct_config__: ClassVar[SimpleNamespace]
    _tag: ClassVar[str | None] = None

    def __init_subclass__(
        cls, tag: bool | str = False, kw_only: bool = False, **rest: bool
    ) -> None:
        super().__init_subclass__()
        for name in inspect.get_annotations(cls):
            if isinstance(default := vars(cls).get(name), list | dict):
                setattr(cls, name, dataclasses.field(default_factory=type(default)))
        cls.__doc__ = cls.__doc__ or cls.__name__  # To make one up is most of dataclass's work.
        dataclasses.dataclass(cls, repr=False, unsafe_hash=True, kw_only=kw_only)
        cls.__struct_fields__ = tuple(field.name for field in dataclasses.fields(cls))
        cls._tag = cls.__name__ if tag is True else tag or None
        cls.__struct_config__ = SimpleNamespace(cache_hash=rest.get("cache_hash", False))
        if cls.__struct_config__.cache_hash:
            _cache_hash(cls)


def _cache_hash(kind: type[Any]) -> None:
    compute = kind.__hash__

    def cached(self: Any) -> int:
        found: int | None = self.__dict__.get("_hash")
        if found is None:
            found = self._hash = compute(self)  # type: ignore[call-arg]
        return found

    kind.__hash__ = cached  # type: ignore[assignment]


def replace(struct: S, **changes: object) -> S:
    copy = object.__new__(type(struct))
    copy.__dict__ = struct.__dict__ | changes
    copy.__dict__.pop("_hash", None)
    return copy
