"""The quick ways to run a taped reference again, against the full ones."""

import pytest
import torch
import torch.nn.functional as F

from kernvet.assertions.judging import AS_GOOD_AS_HONEST
from kernvet.assertions.replay import Replay
from kernvet.assertions.sketch import sketch, widened
from kernvet.assertions.tape import Tape
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.formats import Arithmetic


def taped(function, *inputs):
    with (tape := Tape(lambda *_: None)).recording():
        result = function(*inputs)
        with tape.aside():
            view = tape.view(result)
    return Replay({"out": (view, result.dtype)}, {}), result


def gradient_of_a_loop(x):
    out, state = torch.zeros_like(x), x[:, -1]
    for at in range(x.shape[1]):
        out[:, at] = state = state * 0.5 + x[:, at].sin() * x[:, 1:6:2].sum(1)
    return torch.autograd.grad(out, x, x.detach().cos())[0]


def test_a_loops_gradient_is_the_same_without_its_whole_copies():
    replay, result = taped(gradient_of_a_loop, torch.randn(4, 16, 8, requires_grad=True))
    with torch.no_grad():
        assert torch.equal(replay.as_recorded(lambda *_: None)["out"], result)
    whole = [step for step in replay.steps if step.results[0].shape == result.shape and "alias" not in str(step.func)]
    assert len(whole) < 16 + 8, "one a turn is left, for the zeros that a backward has made"


@pytest.mark.parametrize("precision", [None, "tf32", "bf16"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    "function", [lambda x: x * 3 + x.T, lambda x: (x @ x).softmax(1) @ x, lambda x: F.layer_norm(x.relu(), [64]).sum(0)]
)
def test_a_sketch_is_about_as_wide_as_its_envelope(function, dtype, precision):
    replay, _ = taped(function, torch.randn(64, 64, generator=torch.Generator().manual_seed(0)).to(dtype) / 4)
    envelope = Envelope(Truth(replay), Arithmetic().allowing(precision), 0)
    floor, full = envelope.bands(0)["out"], envelope.bands(16)["out"]
    quick = widened(floor, floor.own, sketch(envelope)["out"])
    assert 0.5 < (quick.sigma / full.sigma).mean() < 1 / AS_GOOD_AS_HONEST
