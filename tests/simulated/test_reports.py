"""What the tabs and pages say, as text."""

import contextlib
import re

import pytest
from msgspec.structs import replace
from textual.geometry import Size

from gputop_dist.model.snapshot import Exit
from gputop_dist.monitor.history import History
from gputop_dist.monitor.replay import Replay
from gputop_dist.report.document import dump
from gputop_dist.report.rank_page import rank_page
from gputop_dist.report.spans import as_text, folded, line_width
from gputop_dist.report.timeline import timeline
from gputop_dist.sources.recording.reader import Recording
from gputop_dist.tui.details import TABS, chosen_rank_page
from gputop_dist.tui.session import Session
from tests.support import paces
from tests.support.golden import FOLDER
from tests.support.programs import parallel_job
from tests.support.screens import Quiet, views, with_a_death, with_gpus
from tests.support.simulation import Simulation


def test_the_last_call_of_a_dead_rank_is_not_shown_as_finished():
    def table(edit):
        return as_text(dump(views("lock", edit=edit, backend="gloo")[-1])).partition("==")[0]

    assert "✓" in table(with_gpus) and "✓" not in table(with_a_death)


def test_a_dead_ranks_last_transfer_has_no_sequence_number():
    simulation = Simulation(parallel_job("nccl", 1, 1, 2))
    snapshot = simulation.snapshot(simulation.last_move)
    first, last = snapshot.ranks
    send = next(entry for entry in last.history if entry.operation.traits.is_p2p)
    last = replace(last, history=(send,), exit=Exit(snapshot.time, -9))
    evidence = History(None).view_of(replace(snapshot, ranks=(first, last))).explanation.evidence
    (line,) = (line for line in evidence if "last collective" in line)
    assert f"was {send.operation.op} (" in line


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


def last_view(name):
    with contextlib.closing(Recording(FOLDER / f"{name}.gputop")) as recording:
        return Replay(recording, None).last_view()


def page_of(name, rank):
    view = last_view(name)
    return as_text(rank_page(view, view.snapshot.ranks[rank], 100, False, False))


def rows_of_timeline(view):
    rows = re.findall(r"^(.) (\d+) +(.*)$", as_text(timeline(view, 100, None)), re.MULTILINE)
    return {int(rank): (mark == "▶", track) for mark, rank, track in rows}


@pytest.mark.parametrize(
    "name", ["why_a_job_is_slow-straggler", "nccl-a_slow_gpu_is_a_straggler-timed"]
)
def test_the_stragglers_row_is_the_one_without_waits(name):
    for rank, (is_marked, track) in rows_of_timeline(last_view(name)).items():
        assert is_marked == (rank == 1)
        assert track.count("■") < 5 if rank == 1 else track.count("■") > 50


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_a_skipped_call_is_a_missing_letter_and_another_colour(backend):
    view = views("skip", backend=backend)[-1]
    lines = timeline(view, 100, None)[:4]
    colours = [[style for text, style in line if "▒" in text][-1] for line in lines]
    assert len(set(colours[:3])) == 1 and colours[3] != colours[0]
    letters = [re.sub("[^A-Z]", "", track) for _, track in rows_of_timeline(view).values()]
    assert len(set(letters[:3])) == 1 and letters[3] != letters[0]


def test_the_timeline_of_a_large_job_starts_with_its_culprit():
    rows = rows_of_timeline(views("lock", (8, 4, 4))[-1])
    assert len(rows) == 64 and next(iter(rows)) == 127


def test_calls_that_were_not_read_are_not_drawn_as_other_work():
    def edit(snapshot):
        cut = (replace(s, history=s.history[:-12] + s.history[-6:]) for s in snapshot.ranks)
        return replace(snapshot, ranks=tuple(cut))

    whole, cut = (rows_of_timeline(views("lock", edit=e)[-1])[0][1] for e in (with_gpus, edit))
    assert " " * 10 in cut.partition("▒")[0] and " " not in whole.partition("▒")[0]


@pytest.mark.parametrize(
    ("name", "rank", "pattern"),
    [
        ("the_variable_that_split_the_ranks", 1, r"fewer_batches  ≠ batches=21  rank=1"),
        (
            "the_thread_that_trains_decides-beside_a_heartbeat",
            0,
            r"MainThread  in all_reduce #21.*\(beat\)  polling in.*#21 all_reduce pending",
        ),
        (
            "an_absent_rank_is_named_with_its_line_and_its_reason-loader",
            1,
            r"MainThread  waiting for its data loader.*pt_data_worker \d+  waiting in lock",
        ),
        (
            "kept-an_absent_rank_is_named_with_its_line_and_its_reason-loader",
            1,
            r"MainThread  waiting for its data loader.*pt_data_worker \d+  blocked on a lock",
        ),
        (
            "an_exception_that_was_never_printed",
            1,
            r"^Exception\n  \w+Error: .*raised at  \w+.py:\d+",
        ),
        (
            "nccl-hang-blocked_fsdp2",
            0,
            r"MainThread  in TensorBase.item, while all_gather_into_tensor #181 is pending",
        ),
        (
            "kept-nccl-hang-blocked_fsdp2",
            0,
            r"MainThread  while all_gather_into_tensor #181 is pending.*GPU 0 .* 100%   90/350 W",
        ),
    ],
)
def test_a_ranks_page(name, rank, pattern):
    assert re.search(pattern, page := page_of(name, rank), re.DOTALL), page


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.gputop"))[::3], ids=lambda path: path.stem)
def test_every_tab_and_page_of_a_real_job_fits_its_width(path):
    session = Session(Quiet())
    session.take(last_view(path.stem))
    session.table.move(1)
    for make in (*TABS.values(), chosen_rank_page):
        for line in make(session.shown, session, Size(79, 10)):
            parts = folded(line, 79)
            assert max(map(line_width, parts)) <= 79
            assert as_text(parts).replace("\n", "").replace(" ", "") == "".join(
                as_text([line]).split()
            )
