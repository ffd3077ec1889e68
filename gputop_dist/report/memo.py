"""Work that goes through every rank is done once for a view, however many keys follow."""

import functools
from collections.abc import Callable, Hashable
from typing import Concatenate, ParamSpec, TypeVar

from gputop_dist.model.snapshot import RankSample
from gputop_dist.model.view import View

_P = ParamSpec("_P")
_T = TypeVar("_T")
_MOST_KEPT = 4


def once_a_view(work: Callable[Concatenate[View, _P], _T]) -> Callable[Concatenate[View, _P], _T]:
    """The result is kept in the view, and so goes with it. It must not be changed."""

    @functools.wraps(work)
    def remembered(view: View, /, *arguments: _P.args, **options: _P.kwargs) -> _T:
        results: dict[Hashable, _T] = vars(view).setdefault(work.__qualname__, {})
        key = *arguments, *options.items()
        if (result := results.get(key)) is None:
            if len(results) >= _MOST_KEPT:  # A paused view may see any number of keys.
                results.clear()
            result = results[key] = work(view, *arguments, **options)
        return result

    return remembered


@once_a_view
def by_rank(view: View) -> dict[int, RankSample]:
    return {sample.rank: sample for sample in view.snapshot.ranks}
