"""Text takes the cells that the screen's library gives it, so that columns stay aligned."""

import pytest
from rich.cells import cell_len

from gputop_dist.report.spans import SYMBOLS, as_text, cell_width, fit, to_ascii, wrap

# A vowel sign and a presentation selector are where the Unicode properties alone go wrong.
TEXTS = [
    "train.py",
    "訓練.py",
    "cafe\u0301.py",
    "\u0915\u0941\u0915.py",
    "\u2764\ufe0f.py",
    f"⣀⡇{SYMBOLS}",
]


@pytest.mark.parametrize("text", TEXTS)
def test_text_is_cut_and_padded_to_the_cell(text):
    assert cell_width(text) == cell_len(text) == len(to_ascii(text))
    assert [cell_len(fit(text, width)) for width in range(12)] == list(range(12))


@pytest.mark.parametrize("text", TEXTS[:-1])
def test_a_long_word_is_wrapped_whole(text):
    lines = as_text(wrap(text * 3, 5)).splitlines()
    assert "".join(lines) == text * 3 and max(map(cell_len, lines)) <= 5
