"""A gradient that is zero throughout, which a backward reaches by cancelling."""

import pytest

FIRST_TOKEN = """
import torch

def reference(q, k, g):
    return (q * ({faded} + k)).sum(-1)

class Cancelling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, g):
        ctx.save_for_backward(q, k)
        return (q * k).sum(-1)

    @staticmethod
    def backward(ctx, up):
        q, k = ctx.saved_tensors
        dq, dk = up[:, None] * k, up[:, None] * q
        return dq, dk, (q * dq - {share} * k * dk).sum(-1, keepdim=True)

a = suite(
    reference=reference,
    kernel=lambda *given: Cancelling.apply(*given),
    inputs=lambda c: (torch.randn(8, 64), torch.randn(8, 64), torch.randn(8, 1)),
    probes="gradients",
)
"""
NOTHING, NEARLY_EXACT = "torch.zeros_like(k) * g.exp()", "(g.exp() - g.exp()) / 1024"


@pytest.mark.parametrize(
    ("faded", "share", "verdict"), [(NOTHING, 1, "pass"), (NEARLY_EXACT, 1, "pass"), (NOTHING, 1.0001, "wrong")]
)
def test_it_may_be_off_by_the_rounding_of_the_other_gradients_and_no_more(judging, faded, share, verdict):
    result = judging(FIRST_TOKEN.format(faded=faded, share=share))(n=1)
    assert result.verdict == verdict
    assert all(found.mismatches[0].output == "gradient of g" for found in result.findings)


BINARISED = """
import torch

class Straight(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.sign())
    backward = staticmethod(lambda ctx, up: up)

a = suite(
    reference=lambda x, w: x.sign() @ w,
    kernel=lambda x, w: Straight.apply(x) @ w,
    inputs=lambda c: (torch.randn(512, 16).bfloat16(), torch.randn(16, 64).bfloat16() / 32),
    probes="gradients",
)
"""


def test_a_sum_over_the_batch_excuses_nothing_in_the_gradient_of_an_input(judging):
    (found,) = judging(BINARISED)(n=1).findings
    assert (found.verdict, found.mismatches[0].output) == ("wrong", "gradient of x")
