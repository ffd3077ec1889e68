"""Generated runs are recorded, and then summed up and compared."""

import itertools
import json
import re

import pytest
from msgspec.structs import replace

from gputop_dist.diagnosis.runs.comparison import compared
from gputop_dist.interpret.tables.parts import spot_of
from gputop_dist.model.code import Frame
from gputop_dist.model.profile import Spot
from gputop_dist.monitor import replay
from gputop_dist.monitor.summing import summed_up
from gputop_dist.report.explain.comparison import comparison_text
from gputop_dist.report.run_summary import run_facts
from gputop_dist.sources.recording.reader import Recording
from tests.support import paces
from tests.support.recordings import record
from tests.support.tool import refusal, tool

SAVING = paces.spot("torch/serialization.py:save")


def line(number, file="/src/train.py", *inside):
    return spot_of((*paces.frames(*inside)[:-1], Frame(file, number, "train")))


def loop(*spots):
    return lambda *_: spots


@pytest.fixture
def run(tmp_path, monkeypatch):
    numbers = itertools.count()
    monkeypatch.setattr("gputop_dist.sources.recording.writer._LONGEST_QUEUE", 10_000)

    def recorded(step_of, seconds=30, edit=lambda snapshot: snapshot, **options):
        path = tmp_path / f"{(number := next(numbers))}.gputop"
        record(path, list(map(edit, paces.snapshots(step_of, seconds, seed=number, **options))))
        return path

    return recorded


def last_view(path):
    recording = Recording(path)
    try:
        return summed_up(replay.Replay(recording, None), lambda _: None)
    finally:
        recording.close()


def compare(a, b):
    return compared(last_view(a).run_summary, last_view(b).run_summary)


def lines_of(found):
    return [own.site.line for own in found.extra]


def test_runs_of_one_job_show_no_change(run):
    paths = [run(lambda *_: paces.usual(), 16, ranks=4) for _ in range(4)]
    summaries = [last_view(path).run_summary for path in paths]
    found = [compared(a, b) for a, b in itertools.permutations(summaries, 2)]
    assert {(own.change, own.extra, own.ranks) for own in found} == {("same", (), ())}


def test_of_two_commands_the_words_that_differ_are_shown_but_not_the_port(run):
    def launched(port, batch):
        command = f"torchrun --master_port {port} train.py --epochs 3 --batch {batch} --amp --tf32"
        edit = lambda s: replace(s, job=replace(s.job, command=command))  # noqa: E731
        return run(lambda *_: paces.usual(), 5, edit)

    first = launched(29500, 32)
    assert tool("compare", first, launched(41000, 32)).stdout.endswith("Nothing that was read.\n")
    changed = "  command\n    A  --batch 32 --amp\n    B  --batch 64 --amp\n"
    assert tool("compare", first, launched(41000, 64)).stdout.endswith(changed)


@pytest.mark.parametrize("slow_ranks", [(2,), (1, 3), (0, 1, 2, 3)])
def test_the_slower_line_is_named_with_its_ranks_and_not_the_others_waits(run, slow_ranks):
    a = run(lambda *_: paces.usual((line(5), 0.01)), ranks=4)
    b = run(lambda rank, *_: paces.usual((line(5), 0.01 + 0.06 * (rank in slow_ranks))), ranks=4)
    found = compare(a, b)
    assert (found.change, lines_of(found)) == ("slower", [5])
    assert found.ranks == (slow_ranks if len(slow_ranks) < 4 else ())
    assert found.extra[0].seconds == pytest.approx(0.06, rel=0.25)
    back = compare(b, a)
    assert back.change == "faster" and "A spends the extra time in train" in comparison_text(back)


def test_lines_that_an_edit_has_moved_are_not_new(run):
    model = paces.MODULE, "transformers/modeling_llama.py:forward"
    a = run(loop((line(10), 0.03), (line(11, "/src/train.py", *model), 0.05), (line(12), 0.02)))
    new = "/copy/train.py"
    moved = (line(11, new), 0.03), (line(12, new, *model), 0.05), (line(13, new), 0.02)
    assert lines_of(compare(a, run(loop((line(10, new), 0.08), *moved)))) == [10]
    assert compare(a, run(loop(*moved))).change == "same"


def test_under_a_framework_the_librarys_line_is_given_too(run):
    def step(forward):
        return loop((paces.FORWARD, forward), (paces.BACKWARD, 0.06))

    text = comparison_text(compare(run(step(0.03)), run(step(0.12))))
    assert text.endswith(
        "in forward (modeling_llama.py:17), from train (train.py:15), on all ranks."
    )


def test_a_slower_loader_leads_to_its_workers_line(run):
    found = compare(
        run(lambda *_: paces.usual()), run(lambda *_: paces.usual((paces.DATA, 0.1)), busy=0.9)
    )
    assert [(own.site.function, own.in_workers) for own in found.extra] == [
        ("decode", True),
        ("train", False),
    ]


def test_slower_collectives_are_nobodys_fault(run):
    a, b = (run(lambda *_: paces.usual(), transfer=own) for own in (0.001, 0.08))
    found = compare(a, b)
    assert ([own.part for own in found.extra], found.ranks) == (["communication"], ())


def test_one_long_checkpoint_neither_makes_a_change_nor_hides_one(run):
    def step(extra):
        return lambda _, at, __: paces.usual((line(5), extra), (SAVING, 8.0 * (at == 100)))

    plain = run(lambda *_: paces.usual((line(5), 0.001)))
    assert compare(plain, run(step(0.001))).change == "unclear"
    found = compare(plain, run(step(0.04), 40))
    assert (found.change, found.without_pauses, lines_of(found)) == ("slower", True, [5])


def test_checkpoints_in_every_few_steps_are_the_change(run):
    b = run(lambda _, at, __: paces.usual((SAVING, 0.4 * (at % 5 == 0))))
    assert [own.part for own in compare(run(lambda *_: paces.usual()), b).extra] == ["checkpoint"]


def test_a_job_with_no_backward_pass_is_timed_by_its_collectives(run):
    def uncounted(snapshot):
        ranks = (
            replace(s, backward_passes=0, profile=replace(s.profile, steps=None))
            for s in snapshot.ranks
        )
        return replace(snapshot, ranks=tuple(ranks))

    a, b = (run(loop((line(5), own), (line(6), 0.05)), edit=uncounted) for own in (0.05, 0.15))
    found = compare(a, b)
    assert (found.step_times[0].basis, lines_of(found)) == ("pattern", [5])
    assert found.seconds == pytest.approx((0.105, 0.21), rel=0.1)


def test_without_steps_or_places_it_says_what_it_cannot_tell(run):
    def without_places(snapshot):
        ranks = (
            replace(s, profile=s.profile.with_spots(lambda spot: Spot(spot.part)))
            for s in snapshot.ranks
        )
        return replace(snapshot, ranks=tuple(ranks))

    a = run(lambda *_: paces.usual(), edit=without_places)
    b = run(lambda *_: paces.usual((paces.FORWARD, 0.1)), edit=without_places)
    found = json.loads(tool("compare", a, b, "--json").stdout)
    assert found["sites"] == [] and found["summary"].endswith("time in forward, on all ranks.")
    found = json.loads(tool("compare", a, run(lambda *_: paces.usual(), 1), "--json").stdout)
    assert (found["change"], found["step_seconds"]) == ("unknown", {"a": None, "b": None})


def test_what_is_no_recording_is_refused(run, tmp_path):
    path, text = run(lambda *_: paces.usual(), 1), tmp_path / "job.log"
    text.write_text("step 1\n")
    assert "job.log is not a recording" in refusal("compare", path, text)
    assert "cannot be read" in refusal("profile", tmp_path / "missing")
    assert "holds no profile" in refusal("profile", path)


def eventful(rank, step, now):
    late = 0.2 * (rank == 1 and 60 < now < 90)
    return paces.usual((SAVING, 8.0 * (step in (100, 300))), (line(5), late))


def test_a_dump_sums_up_the_whole_run(run):
    facts = dict(run_facts(last_view(run(eventful, 130))))
    assert re.fullmatch(r"saving 2 times for (1[4-9]|20)s in all, the longest .*", facts["Pauses"])
    assert re.search(r"straggler on rank 1 for \d\ds", facts["Warnings"])
    assert re.match(r"1[3-6]\d ms a step, or 1[1-3]\d ms without", facts["Pace"])
    assert facts["End"].startswith("HEALTHY when last seen")


@pytest.mark.slow
def test_a_very_long_run_is_read_in_stretches_and_says_so(run, monkeypatch):
    for name, value in (("_MOST_RANK_SAMPLES", 1200), ("_STRETCH_SAMPLES", 100)):
        monkeypatch.setattr(replay, name, value)
    monkeypatch.setattr(replay, "WARM_UP_SECONDS", 50.0)
    view = last_view(run(loop((paces.FORWARD, 0.5)), 1000))
    assert view.run_summary.step_time.whole.mean == pytest.approx(0.525, rel=0.03)
    assert re.fullmatch(r"16m40s from .*, of which 30% was read", dict(run_facts(view))["Recorded"])
