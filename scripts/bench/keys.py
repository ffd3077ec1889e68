"""How long the screen takes to answer a key."""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace
from textual import events

from gputop_dist.model.view import View
from gputop_dist.tui.app import MonitorApp, ScreenOutput

_KEYS = "down n enter escape s 2 3 4 6 7 c 8 1 greater_than_sign z end slash w escape"
_REST_SECONDS = 0.3


class _Quiet:
    def views(self) -> Iterator[View]:
        return iter(())

    def request_stacks(self, native: bool = False) -> None: ...
    def stop(self) -> None: ...


async def key_times(view: View) -> list[tuple[float, str]]:
    """From each key to the first painting that shows all that it leads to, but for the footer."""
    app, times, paintings = MonitorApp(_Quiet(), ascii_only=False), [], []
    started, display = 0.0, app._display

    def painted(screen: Any, update: object) -> None:
        nonlocal started
        display(screen, update)
        now = time.perf_counter()
        text = [strip.text for strip in screen._compositor.render_strips()[:-1]]
        paintings.append((now - started, text))
        started += time.perf_counter() - now

    app._display = painted
    async with app.run_test(size=(160, 45)):
        for key in ("", *_KEYS.split()):
            # A new view, so that nothing is left from the last key.
            ScreenOutput(app).observe(replace(view))
            await asyncio.sleep(_REST_SECONDS)
            started, paintings[:] = time.perf_counter(), []
            if key:
                app.post_message(events.Key(key, key if len(key) == 1 else None))
            await asyncio.sleep(_REST_SECONDS)
            if key and paintings:
                times.append((next(at for at, text in paintings if text == paintings[-1][1]), key))
    if app.failure:
        raise app.failure
    return times


def slowest_key(view: View) -> tuple[float, str]:
    return max(asyncio.run(key_times(view)))
