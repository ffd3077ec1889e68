"""Whatever a dump or an archive of them holds, the answer is a verdict or a refusal."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

from gputop_dist.errors import UserError
from gputop_dist.monitor.replay import Still
from gputop_dist.report.document import dump
from gputop_dist.report.json_report import json_line
from gputop_dist.sources.dumps.snapshot import read_dumps
from tests.support.damage import mangled, rounds
from tests.support.dumps import write_dumps

ODD_VALUES = [None, -1, 0, 2**61, 2**70, 1e300, True, "", "\udce9", "[0, 0]", "[999]", [], {}, [[]]]


def verdict_or_refusal(path):
    try:
        view = Still(*read_dumps([path])).view
    except UserError as error:
        assert str(path) in error.problem
        return None
    assert dump(view) and json.loads(json_line(view, whole=True))
    return view.verdict.identity


def test_damaged_bytes(tmp_path):
    write_dumps(tmp_path, [("lock", 5)], only_unfinished=True)
    whole, outcomes = (tmp_path / "trace_4").read_bytes(), set()
    for rng in rounds(40):
        (tmp_path / "trace_4").write_bytes(mangled(whole, rng))
        outcomes.add(verdict_or_refusal(tmp_path) is None)
    assert outcomes == {True, False}


def with_an_odd_value(value, rng):
    if not (value and isinstance(value, dict | list | tuple)) or rng.random() < 0.05:
        return rng.choice(ODD_VALUES)
    copy = dict(value) if isinstance(value, dict) else list(value)
    key = rng.choice(list(copy)) if isinstance(copy, dict) else rng.randrange(len(copy))
    copy[key] = with_an_odd_value(copy[key], rng)
    return copy


def test_odd_values_in_a_sound_pickle(tmp_path):
    write_dumps(tmp_path, [("lock", 5)], only_unfinished=True)
    whole, outcomes = pickle.loads((tmp_path / "trace_4").read_bytes()), set()
    for rng in rounds(40):
        (tmp_path / "trace_4").write_bytes(pickle.dumps(with_an_odd_value(whole, rng)))
        outcomes.add(verdict_or_refusal(tmp_path) is None)
    assert outcomes == {True, False}


@pytest.mark.parametrize("form", ["gztar", "xztar", "zip"])
def test_a_damaged_archive_never_changes_the_verdict(tmp_path, form):
    write_dumps(tmp_path / "clean", [("lock", 5)], only_unfinished=True)
    path = Path(shutil.make_archive(tmp_path / "dumps", form, tmp_path / "clean"))
    whole, outcomes = path.read_bytes(), {verdict_or_refusal(path)}
    for rng in rounds(20):
        path.write_bytes(mangled(whole, rng))
        outcomes.add(verdict_or_refusal(path))
        assert outcomes <= {None, ("hung", "absent", (5,))}
    assert len(outcomes) == 2
