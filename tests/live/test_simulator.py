"""The simulator against gloo. tests/gpu holds it against NCCL."""

import pytest

from tests.support.likeness import PROGRAMS, program_named, real, simulated, write_program


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_simulator_leaves_what_gloo_does(work, forker, name):
    program = program_named(name, "gloo")
    pid = work.fork(forker, ["program.py"], write_program(work, program))
    work.hear()
    assert simulated(program) == real(pid, len(program.steps))
