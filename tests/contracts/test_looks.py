"""What a mismatch is said to look like, and the look-alikes of which nothing may be said."""

import pytest
import torch

from kernvet.contracts import allclose
from kernvet.contracts.compare import compare
from kernvet.contracts.comparison import FINITE_BYTE, JUNK_WORD, NAN_BYTE
from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.formats import Arithmetic
from kernvet.reports import evidence
from kernvet.reports.text import bare

JUNK = list(JUNK_WORD.to_bytes(4, "little"))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def failure(reference, actual, *inputs):
    def run(context):
        with context:
            return {"output": reference(*inputs)}

    comparison = compare(Envelope(Truth(run), Arithmetic(), 0), {"output": actual})
    assert comparison.standing == "outside"
    return comparison.mismatches[0]


def draw(mismatch):
    return [*map(bare, evidence.error_map(vars(mismatch)))]


def spoilt(change, *shape, dtype=torch.float32):
    """The mismatch of `3 * x` after a change, which is made in place or returned."""
    x = torch.randn(shape, dtype=dtype) if dtype.is_floating_point or dtype.is_complex else torch.randint(1, 20, shape)
    x = x.to(dtype)
    y = 3 * x
    changed = change(y)
    return failure(lambda x: 3 * x, changed if changed is not None and changed.shape == y.shape else y, x)


def poisoned(like, pattern):
    return torch.tensor(pattern * (like.nbytes // len(pattern)), dtype=torch.uint8).view(like.dtype).view(like.shape)


@pytest.mark.parametrize(
    ("shape", "part", "look", "words"),
    [
        ((8, 1000), (slice(None), slice(960, None)), "tile", "indices 960 to 999 of axis 1 (the last partial tile"),
        ((8, 1000), (slice(None), slice(701, None)), "tail", "index 701 and later of axis 1 (of 1000)"),
        ((8, 1024), (slice(None), slice(960, None)), "tail", "index 960 and later of axis 1"),
        ((8, 48), (slice(None), slice(32, None)), "tail", "index 32 and later of axis 1"),
        ((7, 1000), (6, slice(144, None)), "tile", "indices 6144 to 6999 of the flattened output"),
        ((8, 100), (3,), "slice", "index 3 of axis 0"),
        ((2, 4, 16, 8), (slice(None), 2), "slice", "index 2 of axis 1"),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_errors_that_keep_to_one_part_are_placed(shape, part, look, words, dtype):
    found = spoilt(lambda y: y[part].normal_(), *shape, dtype=dtype)
    assert found.look == look
    assert words in found.pattern


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int8])
@pytest.mark.parametrize("pattern", [[NAN_BYTE], [FINITE_BYTE], JUNK])
def test_poison_is_named_where_the_dtype_has_no_other_reason_to_hold_it(dtype, pattern):
    found = spoilt(lambda y: y[:, 64:].copy_(poisoned(y, pattern)[:, 64:]), 4, 72, dtype=dtype)
    innocent = pattern == [NAN_BYTE] and dtype not in (torch.float32, torch.float16)
    assert (found.look == "unwritten") != innocent
    assert "indices 64 to 71 of axis 1" in found.pattern


@pytest.mark.parametrize("pattern", [[NAN_BYTE], [FINITE_BYTE], JUNK])
def test_sums_into_poison_are_named(pattern):
    assert spoilt(lambda y: poisoned(y, pattern) + y, 3).look == "unwritten"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_computed_nan_is_not_poison(dtype):
    assert spoilt(lambda y: (torch.zeros(y.shape) / 0).to(dtype), 4, 64, dtype=dtype).look is None


@pytest.mark.parametrize(("count", "value"), [(2, FINITE_BYTE), (64, 127)])
def test_a_byte_that_matches_by_chance_is_not_poison(count, value):
    assert spoilt(lambda y: y[:count].fill_(value), 128, dtype=torch.int8).look is None


@pytest.mark.parametrize(
    ("change", "look", "words"),
    [
        (lambda y: y * 0, "zero", "the whole output is zero"),
        (lambda y: y[5, 7].zero_(), "zero", "the wrong element is exactly zero"),
        (lambda y: y * 1.00025, "factor", "times 1.00025"),
        (lambda y: -y, "factor", "times -1"),
        (lambda y: y - 40, "offset", "minus 40"),
        (lambda y: y * torch.linspace(2, 3, 24)[:, None], "factor", "for each row (from 2 to 3"),
        (lambda y: y + torch.linspace(1, 2, 40), "offset", "for each index of axis 1 (from 1 to 2"),
        (lambda y: y[3].mul_(2), "factor", "index 3 of axis 0, where the candidate gives the right values times 2"),
        (lambda y: y.T.reshape(y.shape), "transposed", "axes 0 and 1"),
        (lambda y: y.roll(3, 1), "shifted", "along axis 1, index i holds the right value of i - 3"),
        (lambda y: y.roll((-1, -1), (0, 1)), "shifted", "i + 1 and along axis 1"),
    ],
)
def test_what_the_wrong_values_are(change, look, words):
    found = spoilt(change, 24, 40)
    assert found.look == look
    assert words in found.pattern


def test_a_tolerance_of_ones_own_is_diagnosed_too():
    right = torch.randn(16, 100)
    (found,) = allclose.compare({"y": right}, {"y": right * 1.5}, 1e-2, 1e-2).mismatches
    assert found.pattern.endswith("times 1.5")
    (found,) = allclose.compare({"y": right}, {"y": right * (torch.arange(100) < 96)}, 0.0, 0.0).mismatches
    assert found.look == "zero"
    assert draw(found)


@pytest.mark.parametrize(
    ("change", "shape"),
    [
        (lambda y: y * 2, ()),
        (lambda y: y * 2, (1,)),
        (lambda y: y * 2, (2,)),
        (lambda y: y[3, 5].add_(1), (8, 64)),
        (lambda y: y[1, :2].add_(torch.rand(2)), (2, 3)),
        (lambda y: y * 2 + 1, (8, 64)),
        (lambda y: y * (2 + 1e-3 * torch.randn_like(y)), (8, 64)),
        (lambda y: y * (1 + torch.randn_like(y) * torch.logspace(-8, -4, 256)), (64, 256)),
        (lambda y: y * (1 + 4e-7 * torch.randn_like(y).sign()) + (torch.arange(8) == 3)[:, None] * y * y, (8, 999)),
        (lambda y: y.T + 1e-2 * torch.randn_like(y), (16, 16)),
        (lambda y: y.half().float(), (16, 64)),
    ],
)
def test_nothing_is_said_without_clear_evidence(change, shape):
    assert spoilt(change, *shape).look is None


def test_a_factor_is_not_told_from_an_offset_where_the_values_are_alike():
    assert failure(lambda x: x * 3, torch.full((8, 8), 1.5), torch.ones(8, 8)).look is None


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 2), (1, 5), (3, 2), (2, 3, 2), (4, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32])
def test_small_outputs_of_noise_get_no_diagnosis(shape, dtype):
    for _ in range(20):
        assert spoilt(lambda y: y + (2 + 20 * torch.rand(shape)).to(dtype), *shape, dtype=dtype).look is None


def stepped(a, b, dtype, step):
    total = torch.zeros(len(a), b.shape[1], dtype=dtype)
    for left, right in zip(a.split(step, 1), b.split(step), strict=True):
        total += (left.float() @ right.float()).to(dtype)
    return total.to(a.dtype)


@pytest.mark.parametrize("given", [torch.float32, torch.float16])
def test_a_16_bit_accumulator_is_told_from_errors_of_its_size(given):
    a, b = torch.randn(32, 2048).to(given), torch.randn(2048, 32).to(given)
    found = failure(torch.mm, stepped(a, b, torch.float16, 16), a, b)
    assert found.look == "accumulator"
    assert "float16 accumulator, 16 terms at a time" in found.pattern
    rounded_operands = (a.bfloat16().float() @ b.bfloat16().float()).to(given)
    assert failure(torch.mm, rounded_operands, a, b).look is None
    assert failure(torch.mm, a[:, 1:] @ b[1:], a, b).look is None


def test_16_bit_lanes_are_told_from_a_sum_that_stops_early():
    x, lanes = torch.rand(8, 2**14), torch.zeros(8, 128, dtype=torch.float16)
    for block in x.split(128, 1):
        lanes += block
    assert failure(lambda x: x.sum(1), lanes.float().sum(1), x).pattern.endswith("in 128 lanes")
    assert failure(lambda x: x.sum(1), x[:, :-2].sum(1), x).look is None


def test_rounded_operands_and_a_rounded_result_are_no_accumulator():
    a, b = torch.randn(32, 512), torch.randn(512, 32)
    assert failure(torch.mm, (a @ b).half().float(), a, b).look is None
    assert failure(torch.mm, (a.half() @ b.half()).float(), a, b).look is None


def test_the_map_shows_where_the_errors_are():
    lines = draw(spoilt(lambda y: y[:, 1, :, 72:].normal_(), 3, 4, 20, 96))
    assert lines == [
        "    " + "." * 48,
        "    " + "." * 36 + "#" * 12,
        *["    " + "." * 48] * 2,
        "    down: axis 1 (0 to 3), across: axis 3 (0 to 95)",
        "    . none wrong  # all",
    ]


def test_a_map_that_would_say_nothing_is_not_drawn():
    assert not draw(Mismatch("output", "is missing"))
    assert not draw(spoilt(lambda y: y + 1, 64, 512))
    assert not draw(spoilt(lambda y: y[3, 3].add_(1), 64, 512))
    assert not draw(spoilt(lambda y: y + (torch.rand_like(y) < 0.3), 256, 2048))
