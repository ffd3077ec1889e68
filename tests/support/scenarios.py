"""Tables of scenarios, for tests that run one job for each row."""

import pytest


def for_each_scenario(names, rows):
    """The first value names the case, and so its golden file, whatever else the row expects."""
    return pytest.mark.parametrize(names, rows, ids=[row[0] for row in rows])
