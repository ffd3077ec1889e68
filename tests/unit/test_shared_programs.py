"""Ranks share what was worked out from a function's instructions."""

import sys

import pytest

from gputop_dist.probes.cpython.bytecode import program_of


def summed(count):
    total = 0
    for number in range(count):
        total += number
    return total


def program_now(function):
    code = function.__code__
    return program_of(
        sys.version_info.minor, code._co_code_adaptive, code.co_exceptiontable, code.co_stacksize
    )


@pytest.mark.skipif(sys.version_info < (3, 11), reason="instructions do not change as they run")
def test_code_that_has_warmed_up_is_the_same_program():
    cold, before = summed.__code__._co_code_adaptive, program_now(summed)
    for _ in range(100):
        summed(100)
    assert summed.__code__._co_code_adaptive != cold
    assert program_now(summed) is before
    assert program_now(program_now) is not before
