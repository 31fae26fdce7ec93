"""An output against the reference's own, where no envelope fits."""

import math
from types import SimpleNamespace

import torch

from kernvet.contracts.comparison import Standing
from kernvet.numerics.envelope import Band
from kernvet.oracle import nearness

X = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))


def standing(own, actual):
    band = Band(own, own.double(), 1e-7 * own.double().abs(), torch.zeros_like(own, dtype=torch.bool), None)
    envelope = SimpleNamespace(bands=lambda runs: {"output": band}, truth=SimpleNamespace(picks=(), edges=()))
    return nearness.judge({"output": own}, {"output": actual}, envelope, 1000).standing


def test_the_fill_of_a_mask_hides_no_error():
    masked = X.where(torch.ones_like(X).tril().bool(), -1e9)
    assert standing(masked, masked * (1 + 2e-7)) is Standing.INSIDE
    assert standing(masked, masked.where(masked == -1e9, 0)) is Standing.OUTSIDE


def test_an_overflow_of_the_references_blames_nobody():
    assert standing(X.where(X < 1, math.inf), X) is Standing.UNCLEAR
    assert standing(X, X.where(X < 1, math.inf)) is Standing.OUTSIDE
