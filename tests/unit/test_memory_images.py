"""The reader on memory captured from other releases of torch and Python, whole and damaged."""

import contextlib
import random
import re

import pytest

from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.torch import layouts
from tests.support import images
from tests.support.damage import damaged
from tests.support.reading import check_allocator, check_history, check_work_in_hand, fields_of

PATHS = sorted((images.FOLDER).glob("*.image"))
UNRECORDED = [path for path in PATHS if "-unrecorded-" in path.name]
NEWEST = images.FOLDER / "torch2.14-gloo-python3.11.image"


@pytest.mark.parametrize(
    "path", [p for p in PATHS if p not in UNRECORDED], ids=lambda path: path.stem
)
def test_the_ring_matches_torchs_own_dump(path):
    image = images.load(path)
    check_history(images.whole_history(image.reader()), image.entries)


@pytest.mark.parametrize("path", UNRECORDED, ids=lambda path: path.stem)
def test_work_in_hand_and_the_allocator(path):
    image = images.load(path)
    check_work_in_hand(image.reader().read().groups[0])
    check_allocator(image.allocator(), image.stats)


def test_damage_to_an_allocator_or_a_queue_raises_nothing_else_and_is_told():
    rng, reasons = random.Random(6), set()
    for image in map(images.load, UNRECORDED):
        for at in rng.choices(range(len(image.pieces)), k=40):
            address, whole = image.pieces[at]
            image.pieces[at] = address, damaged(whole, rng)
            with contextlib.suppress(BadRead):
                image.reader().read()
            reader = image.allocator()
            reasons |= set() if reader.read() or not reader.problem else {reader.problem.reason}
            image.pieces[at] = address, whole
    assert "this torch build's allocator has an unknown layout" in reasons


def test_no_image_tells_where_it_was_captured():
    """/home/conda is where conda-forge built its torch."""
    for path in PATHS:
        pieces = b" ".join(data for _, data in images.load(path).pieces)
        assert not re.findall(rb"(?:root|home|tmp)/(?!conda/)[\w.]+|\.cache", pieces), path


def test_every_layout_has_an_image():
    releases = {path.name.removeprefix("torch").partition("-")[0] for path in PATHS}
    assert {
        end for layout in layouts.RING_LAYOUTS for end in layout.releases.split("-")
    } <= releases


@pytest.mark.slow
def test_random_damage_never_raises_anything_but_a_bad_read():
    image, rng, outcomes = images.load(NEWEST), random.Random(4), set()
    for _ in range(400):
        at = rng.randrange(len(image.pieces))
        address, whole = image.pieces[at]
        image.pieces[at] = address, damaged(whole, rng)
        with contextlib.suppress(BadRead):
            outcomes.add(len(image.reader().read().history))
        image.pieces[at] = address, whole
    assert {0, len(image.entries) - 1} < outcomes


def ring_of(image):
    return max(range(len(image.pieces)), key=lambda at: len(image.pieces[at][1]))


def test_garbage_in_the_ring_is_left_out():
    image, rng = images.load(NEWEST), random.Random(5)
    right = [fields_of(entry) for entry in image.reader().read().history]
    ring = image.pieces[ring_of(image)][1]
    ring[2048:8192] = rng.randbytes(8192 - 2048)
    found = [fields_of(entry) for entry in image.reader().read().history]
    assert 0 < len(found) < len(right) and all(entry in right for entry in found)


def test_an_unknown_layout_falls_back_to_the_counters_and_says_so(monkeypatch):
    monkeypatch.setattr(layouts, "RING_LAYOUTS", layouts.RING_LAYOUTS[1:])
    state = images.load(NEWEST).reader().read()
    assert (state.sight, state.unknown_layout, state.groups[0].issued) == ("counters", True, 76)
