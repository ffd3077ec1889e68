"""`make matrix` takes hours, so CI only checks that it could start."""

import subprocess
import sys

import pytest

from scripts import matrix


@pytest.mark.no_torch
def test_the_matrix_names_only_tests_that_exist():
    named = {test for row in matrix.ROWS for test in matrix.tests_of(*matrix.parsed(row))}
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *sorted(named)]
    listed = subprocess.check_output(command, cwd=matrix.ROOT, text=True)
    assert [test for test in named if test not in listed] == []
