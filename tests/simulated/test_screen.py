"""The screen on generated jobs with a fixed clock. UPDATE_SNAPSHOTS=1 rewrites the pictures."""

import asyncio
import os
import random
import re
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from gputop_dist.model.hardware import Allocator, Gpu, GpuUse
from gputop_dist.model.snapshot import Exit
from gputop_dist.monitor.history import History
from gputop_dist.report.document import dump
from gputop_dist.report.spans import as_text
from gputop_dist.tui.app import MonitorApp, Sampled
from tests.support import paces
from tests.support.programs import inject, parallel_job
from tests.support.simulation import Simulation

SNAPSHOTS = Path(__file__).parent.parent / "data/screens"


@pytest.fixture(autouse=True)
def fixed_surroundings(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("gputop_dist.tui.app._OVERDUE_SECONDS", 1e9)
    time.tzset()


class Quiet:
    """A feed that gives nothing, as the tests post the views themselves."""

    def views(self):
        return iter(())

    def request_stacks(self, native=False):
        pass

    def stop(self):
        pass


def with_gpus(snapshot):
    figures = {"memory_used": 18 << 30, "memory_total": 24 << 30, "utilization": 100}
    gpus = tuple(
        Gpu(at, "", "Test GPU", **figures, power=71.0, power_limit=350.0) for at in range(8)
    )
    hosts = (
        replace(h, gpus=gpus, memory_used=41 << 30, memory_limit=64 << 30) for h in snapshot.hosts
    )
    ranks = (
        replace(
            s,
            gpus=(GpuUse(s.local_rank, 17 << 30),),
            allocators=(
                Allocator(s.local_rank, (6 + s.local_rank) << 30, 16 << 30, 15 << 30, 0, 0),
            ),
        )
        for s in snapshot.ranks
    )
    return replace(snapshot, hosts=tuple(hosts), ranks=tuple(ranks))


def with_a_death(snapshot):
    exits = [
        Exit(snapshot.time - 0.1 * (s.rank == 1), -9 if s.rank == 1 else -15)
        for s in snapshot.ranks
    ]
    return replace(
        snapshot,
        ranks=tuple(replace(s, exit=e) for s, e in zip(snapshot.ranks, exits, strict=True)),
    )


def views(fault, shape=(4, 1, 1), edit=with_gpus, backend="nccl"):
    program = parallel_job(backend, *shape)
    rank = len(program.steps) - 1
    assert fault is None or inject(program, fault, rank, len(program.steps[rank]) // 2 + 1)
    simulation, history = Simulation(program), History(None)
    times = (simulation.last_move + later for later in (1, 2, 3, 71, 72, 73))
    return [history.view_of(edit(simulation.snapshot(moment))) for moment in times]


def drive(view, size, script, **options):
    async def run():
        app = MonitorApp(Quiet(), options.pop("ascii_only", False), **options)
        async with app.run_test(size=size) as pilot:
            app.post_message(Sampled(view))
            await pilot.pause()
            return await script(app, pilot)

    return asyncio.run(run())


def text_of(app, *names):
    return as_text(line for name in names or app.panes for line in app.panes[name].lines)


def slow_views():
    def step(rank, *_):
        return paces.usual((paces.spot("augment"), 0.1 * (rank == 2)))

    return paces.views(step, 20, ranks=4)


SCREENS = {
    "straggler-80x24-profile": (slow_views, "7"),
    "straggler-120x35-against-the-others": (slow_views, "c"),
    "mismatch-80x24": (lambda: views("skip"), ""),
    "mismatch-120x35-compared": (lambda: views("skip", backend="gloo"), "s"),
    "mismatch-80x24-collectives": (lambda: views("extra"), "2"),
    "absent-200x60": (lambda: views("lock", (2, 2, 2)), ""),
    "absent-120x35-folded-waits": (lambda: views("lock", (8, 4, 2)), "3"),
    "healthy-80x24-no-gpus": (lambda: views(None, (2, 1, 1), lambda s: s, "gloo"), ""),
    "healthy-120x35-resources": (lambda: views(None, (8, 1, 1)), "4"),
    "died-80x24-why": (lambda: views(None, edit=with_a_death), "6"),
}


@pytest.mark.parametrize("name", SCREENS)
def test_screen(name):
    make, keys = SCREENS[name]

    async def script(app, pilot):
        await pilot.press(*keys)
        await pilot.pause()
        return re.sub(r"terminal-\d+", "t", app.export_screenshot(title=name, simplify=True))

    size = tuple(map(int, re.search(r"(\d+)x(\d+)", name).groups()))
    picture, path = drive(make()[-1], size, script), SNAPSHOTS / f"{name}.svg"
    # The pictures need no web font, and so no address.
    picture = re.sub(r"@font-face \{.*?\}", "", picture, flags=re.DOTALL)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(picture)
    assert picture == path.read_text()


def test_the_cursor_and_the_scroll_position_survive_a_refresh():
    *_, before, after = views("lock", (8, 4, 2))

    async def script(app, pilot):
        await pilot.press("z", *["down"] * 12, "6", "pagedown")
        seen = app.controls.table.chosen.key, app.controls.table.top, text_of(app, "tabs")
        app.post_message(Sampled(after))
        await pilot.pause()
        assert (app.controls.table.chosen.key, app.controls.table.top, text_of(app, "tabs")) == seen
        assert seen[1] > 0 and "↑" in seen[2] and "1m12s" in text_of(app, "banner")

    drive(before, (80, 24), script)


def test_filter_sort_pause_and_next_suspect():
    *_, before, after = views("lock", (8, 1, 1))

    async def script(app, pilot):
        def ranks():
            return [row.key for row in app.controls.table.rows]

        await pilot.press("slash", *"1-2,7", "enter")
        assert ranks() == [1, 2, 7]
        await pilot.press("greater_than_sign")
        assert ranks() == [7, 1, 2]
        await pilot.press("escape", "slash", *"wait", "enter")
        assert ranks() == list(range(7))
        await pilot.press("escape", "n", "space")
        assert app.controls.table.chosen.key == 7
        app.post_message(Sampled(after))
        await pilot.pause()
        assert "PAUSED" in text_of(app) and "1m11s" in text_of(app, "banner")
        await pilot.press("space")
        assert "1m12s" in text_of(app, "banner")

    drive(before, (120, 35), script)


@pytest.mark.parametrize("make", [lambda: views("skip", (3, 4, 2)), slow_views])
def test_no_key_at_any_size_raises_and_ascii_is_ascii(tmp_path, monkeypatch, make):
    monkeypatch.chdir(tmp_path)
    rng, view = random.Random(7), make()[-1]
    keys = [
        *"sScdfnjkz1234567?/<> yg[x",
        "tab",
        "enter",
        "escape",
        "pagedown",
        "home",
        "end",
        "left",
    ]

    async def script(app, pilot):
        for _ in range(14):
            await pilot.resize_terminal(
                rng.choice((1, 20, 30, 47, 200)), rng.choice((1, 7, 8, 11, 60))
            )
            for key in rng.choices(keys, k=12):
                app.press_key(key)
                panes = app.panes.values()
                drawn = [p.render_line(y).text for p in panes for y in range(p.size.height)]
                assert "".join(drawn).isascii()

    drive(view, (80, 24), script, ascii_only=True)


def test_the_last_call_of_a_dead_rank_is_not_shown_as_finished():
    def table(edit):
        return as_text(dump(views("lock", edit=edit, backend="gloo")[-1])).partition("==")[0]

    assert "✓" in table(with_gpus) and "✓" not in table(with_a_death)


def test_a_numbered_thread_and_a_stack_without_frames():
    def edit(snapshot):
        sample = snapshot.ranks[0]
        if sample.stack is None:
            return snapshot
        main = sample.stack.main
        threads = replace(main, frames=()), replace(main, name="Thread-12 (load)", is_main=False)
        sample = replace(sample, stacks=(replace(sample.stack, threads=threads),))
        return replace(snapshot, ranks=(sample,))

    text = as_text(dump(views("lock", edit=edit)[-1]))
    assert re.search(r"^no Python frame.* 0\nThread \(load\)  taken", text, re.MULTILINE), text


def test_a_culprit_under_a_framework_is_placed_inside_it():
    def edit(snapshot):
        sample = snapshot.ranks[-1]
        if sample.stack is None:
            return snapshot
        threads = (replace(sample.stack.main, frames=paces.FORWARD.frames),)
        sample = replace(sample, stacks=(replace(sample.stack, threads=threads),))
        return replace(snapshot, ranks=(*snapshot.ranks[:-1], sample))

    text = as_text(dump(views("lock", edit=edit)[-1]))
    assert "Where\n  rank 3: forward · modeling_llama.py:17 forward  train.py:15\n" in text
