"""An envelope is built only as far as the answer needs."""

import pytest
import torch

from kernvet.contracts.compare import at_ease, compare, fit
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.formats import Arithmetic

X, W = (torch.randn(64, 64, generator=torch.Generator().manual_seed(seed)) for seed in (0, 1))


def envelope_of(function, arithmetic=None):
    def run(context):
        with context:
            return {"output": function()}

    return Envelope(Truth(run), arithmetic or Arithmetic(), 0)


def runs_made(envelope):
    return max((spread.runs for spread in envelope.spreads.values()), default=0)


def test_a_result_far_inside_needs_two_runs():
    envelope = envelope_of(lambda: X @ W)
    assert at_ease(envelope)
    assert compare(envelope, {"output": X.flip(1) @ W.flip(0)}).standing == "inside"
    assert runs_made(envelope) == 2


def test_what_two_runs_pass_four_would_pass():
    four, ways = envelope_of(lambda: X @ W).bands(4)["output"], set()
    for sigmas in (1, 3, 5, 7, 9, 12):
        result, envelope = (X.double() @ W.double()).float(), envelope_of(lambda: X @ W)
        result.view(-1)[::97] += sigmas * four.sigma.view(-1)[::97].float()
        compare(envelope, {"output": result})
        ways.add(runs_made(envelope))
        assert runs_made(envelope) > 2 or sigmas < 8
    assert {2, 16} <= ways


def test_two_runs_do_not_settle_a_reference_that_compares():
    envelope = envelope_of(lambda: torch.where(X @ W > 0, X @ W, 1.0))
    assert compare(envelope, envelope.truth.own).standing == "inside"
    assert runs_made(envelope) == 4


@pytest.mark.parametrize(
    ("result", "standing", "runs"), [(X @ W.T, "outside", 0), ((X.half() @ W.half()).float(), "inside", 2)]
)
def test_a_cheaper_precision_is_not_tried_for_a_gross_error(result, standing, runs):
    envelope = envelope_of(lambda: X @ W, Arithmetic().allowing("fp16"))
    assert (fit(envelope, {"output": result}).standing, runs_made(envelope)) == (standing, runs)


def test_rows_that_a_tie_reorders_keep_their_own_bands():
    tokens, experts = X * torch.tensor([1e4, 1.0]).repeat(32)[:, None], torch.arange(64) // 32

    def routed():
        order = experts.argsort()
        return torch.zeros(64, 64).index_copy(0, order, tokens[order] @ W)

    sloppy = tokens @ W
    sloppy[1::2] = tokens[1::2].half().float() @ W
    assert compare(envelope_of(routed), {"output": sloppy}).standing == "outside"
    assert compare(envelope_of(routed), {"output": tokens.flip(1) @ W.flip(0)}).standing == "inside"
