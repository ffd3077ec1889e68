"""The reader on memory captured from other releases of torch and Python, whole and damaged."""

import contextlib
import os
import random
import re

import pytest

from gputop_dist.probes.memory import elf
from gputop_dist.probes.memory.reading import BadRead
from gputop_dist.probes.torch import layouts
from tests.stand_ins.build import nvml_library
from tests.support import images
from tests.support.damage import damaged
from tests.support.reading import check_history, fields_of

PATHS = sorted((images.FOLDER).glob("*.image"))
NEWEST = images.FOLDER / "torch2.14-gloo-python3.11.image"


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_ring_matches_torchs_own_dump(path):
    image = images.load(path)
    check_history(image.reader().read().history, image.entries)


def test_no_image_tells_where_it_was_captured():
    for path in PATHS:
        pieces = b" ".join(data for _, data in images.load(path).pieces)
        assert not re.findall(rb"(?:root|home|tmp)/[\w.]+|\.cache", pieces), path


def test_every_layout_has_an_image():
    releases = {path.name.removeprefix("torch").partition("-")[0] for path in PATHS}
    assert {
        end for layout in layouts.RING_LAYOUTS for end in layout.releases.split("-")
    } <= releases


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


def test_a_damaged_library_never_raises(tmp_path):
    whole, rng = nvml_library().read_bytes(), random.Random(6)
    name, outcomes = b"nvmlShutdown", set()
    for round_number in range(600):
        head, middle, tail = whole[:64], whole[64:-4096], whole[-4096:]
        parts = (
            (damaged(head, rng), middle, tail)
            if round_number % 3
            else (head, middle, damaged(tail, rng))
        )
        (tmp_path / "library").write_bytes(b"".join(parts))
        fd = os.open(tmp_path / "library", os.O_RDONLY)
        found = elf.local_symbols(fd, [name])
        os.close(fd)
        outcomes.add(None if found is None else name in found)
    assert {None, True} <= outcomes
