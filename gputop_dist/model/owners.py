"""Whose code a file is, and so which frame of a stack is worth citing."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from gputop_dist.model.code import Frame


class Owner(IntEnum):
    """Whose code a file is, from the most telling to the least."""

    USER = 0
    PACKAGE = 1
    FRAMEWORK = 2
    STDLIB = 3
    TORCH = 4


_INNERMOST, _OUTERMOST = 150, 50
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/]+?)(?:\.py$|/)")
_STDLIB = re.compile(r"^<frozen |^<built-in|^<shim>|^<left out>|/lib(?:64)?/python3\.\d+t?/")
_TORCH_CHECKOUT = re.compile(
    r"/torch/(?:(?:autograd|cuda|distributed|multiprocessing|nn|optim|utils|_\w+)/"
    r"|(?:_\w+|serialization|functional)\.py$)"
)
_FRAMEWORK_CHECKOUT = re.compile(
    r"/(?:megatron/(?:core|training)|deepspeed/(?:comm|runtime)"
    r"|src/(?:accelerate|lightning|transformers))/"
    r"|/bin/[\w-]+$|^<string>$"
)
# torch/_inductor/codecache.py names a file by its hash, wherever the cache is; torch/fx names none.
_GENERATED = re.compile(r"/torchinductor_[^/]+/|/[a-z2-7]{2}/c[a-z2-7]{51}\.py$|^<eval_with_key>")
_FRAMEWORKS = frozenset(
    {
        *("accelerate", "apex", "composer", "deepspeed", "fairscale", "hydra", "ignite"),
        *("lightning", "lightning_fabric", "lightning_utilities", "pytorch_lightning"),
        *("megatron", "mmengine", "nemo", "ray", "torchmetrics", "torchtitan", "tqdm"),
        *("transformer_engine", "transformers", "triton", "trl"),
    }
)


@lru_cache(maxsize=4096)
def package(file: str) -> str | None:
    """The installed package that a file belongs to."""
    found = _INSTALLED.match(file)
    return found[1] if found else None


@lru_cache(maxsize=4096)
def owner(file: str) -> Owner:
    name = package(file)
    if name is not None:
        if name == "torch":
            return Owner.TORCH
        return Owner.FRAMEWORK if name in _FRAMEWORKS else Owner.PACKAGE
    if _STDLIB.search(file):
        return Owner.STDLIB
    if _TORCH_CHECKOUT.search(file):
        return Owner.TORCH
    return Owner.FRAMEWORK if _FRAMEWORK_CHECKOUT.search(file) or is_generated(file) else Owner.USER


def is_generated(file: str) -> bool:
    return _GENERATED.search(file) is not None


def is_users(frame: Frame) -> bool:
    """Native code has no lines, and is taken for a library's."""
    return frame.line > 0 and owner(frame.file) is Owner.USER


def site_of(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame of the most telling owner. `frames` runs from the innermost outwards."""
    best = min(frames, key=lambda frame: owner(frame.file), default=None)
    return None if best is None or owner(best.file) is Owner.TORCH else best


def confirms(one: Sequence[Frame], other: Sequence[Frame]) -> bool:
    """Whether two reads of a running thread agree well enough to cite the site of either.

    A loop can be on another line at every read, so it is enough that the site's function and
    all its callers have stayed.
    """
    site, other_site = site_of(one), site_of(other)
    if site is None or other_site is None or site == other_site:
        return site == other_site
    return (site.file, site.function) == (other_site.file, other_site.function) and (
        one[one.index(site) + 1 :] == other[other.index(other_site) + 1 :]
    )


def both_ends(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """Of a very deep stack: what it does, who began it, and its site wherever that is."""
    middle = frames[_INNERMOST:-_OUTERMOST]
    if len(middle) < 4:
        return tuple(frames)
    site = site_of(frames)
    kept = _left_out(len(middle))
    if site is not None and site in middle and site not in frames[:_INNERMOST]:
        at = middle.index(site)
        kept = (*_left_out(at), site, *_left_out(len(middle) - at - 1))
    return (*frames[:_INNERMOST], *kept, *frames[-_OUTERMOST:])


def _left_out(count: int) -> tuple[Frame, ...]:
    return (Frame("<left out>", 0, f"{count} more frames"),) if count else ()
