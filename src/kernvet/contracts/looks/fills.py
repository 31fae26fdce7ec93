"""Wrong elements that hold what the memory held before: the worker's poison, or zero."""

import math

import torch
from torch import Tensor

from kernvet.contracts.looks.evidence import CHANCE, Evidence, Look
from kernvet.contracts.poison import FINITE_BYTE, JUNK_WORD, NAN_BYTE
from kernvet.numerics.formats import finite_part, is_discrete

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
LEAST_MATCHES = {1: 8, 2: 2, 4: 1, 8: 1}  # by bytes an element: a narrow one can hold the pattern by chance
FAR_OUT = 4.0  # times the largest right value: one 16-bit match that far out is no chance either
ADDED_TO = 1e-4  # relative: what a few thousand additions to the finite pattern can lose
DISCRETE_ZEROS = 1 / 4  # a wrong integer is taken to be zero at least this often


def unwritten(evidence: Evidence, wrong: Tensor) -> Look | None:
    """`wrong` is the evidence's own mask, unless the output has several right answers."""
    if not wrong.any() or not (_holds_poison(evidence, wrong) or _added_to_poison(evidence, wrong)):
        return None
    return Look("unwritten", f"{_subject(wrong)} never written, or computed from memory that never was")


def zero(evidence: Evidence) -> Look | None:
    if not evidence.count or evidence.values[evidence.wrong].any():
        return None
    usual = float((evidence.right == 0).double().mean())  # behind a ReLU or a mask, any wrong value may be zero
    usual = max(usual, DISCRETE_ZEROS) if is_discrete(evidence.raw.dtype) else usual
    if usual and -evidence.count * math.log(usual) < CHANCE:
        return None
    if not evidence.values.any():
        return Look("zero", "the whole output is zero")
    if not evidence.rest_is_inside(evidence.values == 0):
        return None
    return Look("zero", f"{'the wrong element is' if evidence.count == 1 else 'every wrong element is'} exactly zero")


def _subject(wrong: Tensor) -> str:
    if wrong.all():
        return "the output was"
    return "the wrong element was" if wrong.sum() == 1 else "the wrong elements were"


def _holds_poison(evidence: Evidence, wrong: Tensor) -> bool:
    raw = evidence.raw.resolve_conj()
    raw = torch.view_as_real(raw) if raw.is_complex() else raw
    size = raw.element_size()
    bits = raw.view(BITS[size])[wrong]
    for pattern in _patterns(raw.dtype):
        words = torch.tensor(list(pattern), dtype=torch.uint8, device=bits.device).view(BITS[size]).unique()
        if not (torch.isin(bits[:1], words).all() and torch.isin(bits, words).all()):
            continue
        if size == 1:  # one byte of the junk word is 127, where integers saturate: all four must show
            return len(bits) >= LEAST_MATCHES[size] and len(bits.unique()) == len(words)
        near = evidence.values[wrong].abs() <= FAR_OUT * finite_part(evidence.right).abs().max()
        return len(bits) >= LEAST_MATCHES[size] or not near.any()
    return False


def _patterns(dtype: torch.dtype) -> list[bytes]:
    """Eight bytes of each pattern that this dtype has no other reason to hold.

    All ones are -1 or the maximum as an integer, an overflow in 8-bit floats, and what torch on a CPU makes of every
    NaN that it converts to bfloat16.
    """
    all_ones = [] if is_discrete(dtype) or dtype == torch.bfloat16 else [bytes([NAN_BYTE]) * 8]
    return [*all_ones, bytes([FINITE_BYTE]) * 8, JUNK_WORD.to_bytes(4, "little") * 2]


def _added_to_poison(evidence: Evidence, wrong: Tensor) -> bool:
    """The right value plus the finite pattern, as atomic additions into an output that was not cleared leave."""
    if evidence.raw.dtype != torch.float32:
        return False
    poison = float(torch.full((4,), FINITE_BYTE, dtype=torch.uint8).view(torch.float32))
    right = evidence.right[wrong]
    return bool((((evidence.values[wrong] - right - poison).abs() <= ADDED_TO * poison) & (right.abs() < poison)).all())
