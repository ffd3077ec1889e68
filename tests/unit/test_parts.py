"""Which part of a step a stack is in, and how a counter's stride gives the steps."""

import random

import pytest

from gputop_dist.interpret.tables.parts import spot_of, with_call
from gputop_dist.model.code import Frame
from gputop_dist.model.owners import site_of
from gputop_dist.model.stacks import Callee
from gputop_dist.report.place import place_line
from gputop_dist.report.spans import as_text
from gputop_dist.sources.local.training.steps import StepCounter
from tests.support.paces import FORWARD, LOADER, MODULE, frames, spot

STEP = "torch/optim/optimizer.py:wrapper"
BACKWARD = "torch/autograd/__init__.py:backward"
SAVE = "torch/serialization.py:save"
GATHER = "torch/distributed/distributed_c10d.py:all_gather_object"
CLOSURE = "lightning/pytorch/loops/optimization/automatic.py:closure"


@pytest.mark.parametrize(
    ("names", "part", "is_pause"),
    [
        ((LOADER, "__getitem__", MODULE), "data", False),
        ((LOADER, "__getitem__", "torch/serialization.py:load"), "data", False),
        ((STEP, CLOSURE, MODULE), "forward", False),
        ((STEP, CLOSURE, BACKWARD), "backward", False),
        ((STEP, CLOSURE), "other", False),
        ((STEP, "torch/optim/adam.py:step"), "optimizer", False),
        ((BACKWARD, "torch/utils/checkpoint.py:backward", MODULE), "backward", False),
        ((MODULE, "torch/utils/checkpoint.py:checkpoint"), "forward", False),
        ((MODULE, GATHER, SAVE), "communication", False),
        (("transformers/trainer.py:_save_checkpoint", GATHER), "checkpoint", True),
        ((MODULE, "torch/_dynamo/eval_frame.py:compile_wrapper"), "forward", False),
        ((MODULE, "torch/_dynamo/convert_frame.py:_compile", MODULE, SAVE), "compile", False),
        (("torch/_dynamo/convert_frame.py:<module>", "sympy/core.py:<module>"), "other", False),
        (("run_validation", MODULE), "forward", True),
        (("train_and_evaluate", MODULE), "forward", False),
        (("main_eval_loop", BACKWARD), "backward", False),
    ],
)
def test_parts(names, part, is_pause):
    assert (spot(*names).part, spot(*names).is_pause) == (part, is_pause)


@pytest.mark.parametrize(
    ("callee", "uses_gpu", "part"),
    [
        (Callee("item", "TensorBase"), True, "gpu"),
        (Callee("item", "TensorBase"), False, "forward"),
        (Callee("wait", "Work"), False, "communication"),
        (Callee("linear", "TensorBase"), True, "forward"),
    ],
)
def test_waits_that_leave_no_frame(callee, uses_gpu, part):
    assert with_call(FORWARD, callee, uses_gpu).part == part


@pytest.mark.parametrize(
    ("room", "text"),
    [
        (60, "forward · modeling_llama.py:17 forward  train.py:15"),
        (45, "forward · modeling_llama.py:17  train.py:15"),
        (35, "modeling_llama.py:17  train.py:15"),
        (25, "forward · train.py:15"),
        (20, "train.py:15"),
    ],
)
def test_the_place_under_a_framework(room, text):
    assert as_text([place_line(FORWARD, room)]) == f"{text}\n"


def test_a_generated_file_is_no_place_wherever_the_cache_is():
    generated = Frame(f"/scratch/cache/5x/c5x{'a' * 49}.py", 80, "call")
    stack = (generated, *frames("train", "torch/_inductor/compile_fx.py:compile_fx"))
    assert site_of(stack).function == "train"
    assert as_text([place_line(spot_of(stack), 40)]) == "compiling · train.py:15 train\n"


@pytest.mark.parametrize("passes_a_step", [1, 2, 3, 8])
@pytest.mark.parametrize("sign", ["version", "samples"])
def test_optimizer_steps_are_told_from_backward_passes(sign, passes_a_step):
    class Tensor:
        address = 1

        def read(self):
            return 7 + 2 * (passes // passes_a_step)

    rng, counter, passes, seen = random.Random(1), StepCounter(), 0, []
    counter.follow([Tensor()] * (sign == "version"))
    for look in range(400):
        passes += rng.randrange(1, 6)
        in_optimizer = sign == "samples" and passes % passes_a_step == 0 and rng.random() < 0.5
        counter.look(look, passes, in_optimizer)
        seen.append((passes, counter.steps))
    (began, first), (ended, last) = seen[-100], seen[-1]
    assert (last.basis, last.series) == ("optimizer", first.series)
    assert last.count - first.count == pytest.approx((ended - began) / passes_a_step, rel=0.1)


def test_to_learn_that_each_pass_is_a_step_does_not_start_the_count_anew():
    counter, seen = StepCounter(), set()
    for passes in range(1, 20):
        counter.look(passes, passes, in_optimizer=False)
        counter.look(passes + 0.5, passes, in_optimizer=True)
        seen |= {(counter.steps.basis, counter.steps.series)} if counter.steps else set()
    assert seen == {("backward", 1), ("optimizer", 1)}
