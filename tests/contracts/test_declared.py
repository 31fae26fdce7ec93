"""Close, Exact, Unordered, a user's function, and how contracts are matched with outputs."""

import random
import subprocess
import sys

import pytest
import torch

import kernvet as kv
from kernvet.core.result import BadInput


def rows_in_use(x, lengths):
    return (torch.arange(x.shape[1]) < lengths[:, None])[..., None]


def ragged_softmax(x, lengths):
    return x.softmax(-1).masked_fill(~rows_in_use(x, lengths), torch.nan)


def test_importing_kernvet_imports_no_torch():
    code = "import sys, kernvet; assert 'TopK' in dir(kernvet) and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_anything_may_stand_outside_the_mask_and_nothing_else(under):
    x, lengths = torch.randn(3, 8, 16), torch.tensor([8, 3, 0])
    judge, right = under(kv.Close(where=rows_in_use), ragged_softmax, x, lengths), x.softmax(-1)
    for garbage in (torch.nan, -torch.inf, 7.0):
        comparison = judge(right.masked_fill(~rows_in_use(x, lengths), garbage))
        assert (comparison.standing, comparison.notes, comparison.blurred) == ("inside", (), False)
    right[1, 2, 5] *= 1.001
    assert judge(right).mismatches[0].index == (1, 2, 5)
    assert judge(right, tolerances=(1e-2, 0.0)).standing == "inside"


def test_a_large_undefined_region_does_not_dilute_a_bias(under):
    x, lengths = torch.randn(1, 512, 256).bfloat16(), torch.tensor([4])
    judge = under(kv.Close(where=rows_in_use), lambda x, lengths: x.exp(), x, lengths)
    assert judge(x.exp()).standing == "inside" and not judge(x.exp()).blurred
    assert judge((x.float().exp() * 1.012).bfloat16()).standing == "outside"


@pytest.mark.parametrize("contract", [kv.Close, kv.Exact])
def test_an_all_false_mask_proves_nothing(under, contract):
    x = torch.randn(2, 4, 4)
    comparison = under(contract(where=rows_in_use), ragged_softmax, x, torch.tensor([0, 0]))(x)
    assert comparison.standing == "unclear" and "prove nothing" in comparison.reason


def test_callables_see_the_arguments_as_they_were_before_the_call(under):
    x = torch.randn(64)
    judge = under(kv.Close(where=lambda x: x < 0), lambda x: x.clone().abs_(), x)
    assert judge(-x).standing == "inside"
    assert judge(x).standing == "outside"


def test_exact_allows_no_rounding(under):
    x = torch.tensor([0.0, 1.5, torch.nan, 3.0])
    judge = under(kv.Exact(), lambda x: x * 3, x)
    assert judge(torch.tensor([-0.0, 4.5, torch.nan, 9.0])).standing == "inside"
    (found,) = judge(torch.tensor([0.0, 4.5, torch.nan, 9.000001])).mismatches
    assert (found.index, found.exact, found.allowed) == ((3,), 9.0, 0.0)
    assert under(None, lambda x: x * 3, x)(torch.tensor([0.0, 4.5, torch.nan, 9.000001])).standing == "inside"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_unordered_is_equality_of_multisets(under, seed, dtype):
    draw = random.Random(seed)
    rows = [[draw.randrange(4) for _ in range(5)] for _ in range(2)]
    judge = under(kv.Unordered(dim=0), torch.clone, torch.tensor(rows, dtype=dtype).T)
    for _ in range(20):
        other = [draw.sample(row, len(row)) for row in rows]
        for _ in range(draw.randrange(3)):
            other[draw.randrange(2)][draw.randrange(5)] = draw.randrange(4)
        same = list(map(sorted, other)) == list(map(sorted, rows))
        assert (judge(torch.tensor(other, dtype=dtype).T).standing == "inside") == same


def test_unordered_values_keep_their_envelope_and_the_candidates_positions(under):
    x = torch.randn(4, 512, 64) * torch.where(torch.rand(4, 512, 1) < 0.1, 1e3, 1.0)
    x[..., -1] -= x.sum(-1) - torch.randn(4, 512)  # loose sums lie among tight ones
    judge = under(kv.Unordered(), lambda x: x.sum(-1), x)
    shuffled = x.flip(-1).cumsum(-1)[..., -1][:, torch.randperm(512)]
    assert judge(shuffled).standing == "inside"
    at = int(shuffled[2].argmax())
    shuffled[2, at] += 1
    assert judge(shuffled).mismatches[0].index == (2, at)


def factors(actual, expected, a):
    q, r = actual
    torch.testing.assert_close(q @ r, a)
    return None if torch.equal(r, r.triu()) else "r is not triangular"


def test_a_function_judges_several_outputs_together(under):
    a = torch.randn(6, 6)
    (q, r), judge = torch.linalg.qr(a), under(factors, lambda a: tuple(torch.linalg.qr(a)), a)
    right = judge((-q, -r))
    assert right.standing == "inside" and not right.zeros_pass
    assert "not close" in judge((q, -r)).mismatches[0].message
    assert judge((torch.eye(6), a)).mismatches[0].message == "the contract factors rejects it: r is not triangular"


def test_a_function_may_point_at_elements_and_one_that_checks_nothing_shows(under):
    x = torch.arange(1.0, 5.0)
    judge = under(lambda actual, expected, x: actual.abs() == expected, torch.clone, x)
    assert judge(-x).standing == "inside"
    assert judge(x.clamp(max=3)).mismatches[0].index == (3,)
    assert under(lambda *anything: None, torch.clone, x)(x).zeros_pass


def test_contracts_are_shaped_like_the_output(under):
    x = torch.randn(32)
    judge = under({"pair": (kv.Unordered(), None)}, lambda x: {"pair": [x + 1, x + 2], "rest": x + 3}, x)
    assert judge({"pair": ((x + 1).flip(0), x + 2), "rest": x + 3}).standing == "inside"
    flipped = judge({"pair": (x + 1, (x + 2).flip(0)), "rest": (x + 3).flip(0)})
    assert [found.output for found in flipped.mismatches] == ["output['pair'][1]", "output['rest']"]


@pytest.mark.parametrize(
    ("contracts", "complaint"),
    [
        ((None,), r"are for \[0\], and output has \[0, 1\]"),
        ({"values": kv.Exact()}, r"are for \['values'\]"),
        (((None, None), None), r"are a tuple, and output\[0\] is a float32 tensor"),
        (kv.Exact, r"Write kv.Exact\(\)"),
        ("exact", "is no contract"),
        (kv.TopK(scores=lambda x: x), "is for one tensor"),
        (kv.Close(where=lambda x: x[0] > 0), "Return a bool mask with the output's axes"),
        (kv.Close(where=lambda x: x), "Return a bool mask"),
        (kv.Close(where=lambda x: x.nothing), r"raised AttributeError.*test_declared.py:\d+"),
        (lambda actual, expected, x: False, "the reference's own output does not pass"),
        (lambda actual, expected, x: 0.0, "returned float"),
    ],
)
def test_a_contract_that_does_not_fit_is_the_problems_fault(under, contracts, complaint):
    x = torch.randn(4, 4)
    with pytest.raises(BadInput, match=complaint):
        under(contracts, lambda x: (x + 1, x + 2), x)((x + 1, x + 2))


RAGGED = """
import kernvet as kv

def in_use(x):
    return (torch.arange(len(x)) < 5)[:, None]

def get_contracts():
    return kv.Close(where=in_use)
"""


@pytest.mark.parametrize("slack", ["torch.nan", "torch.rand(x.shape)"])
def test_every_probe_uses_a_files_contracts_whatever_the_reference_leaves_undefined(files, check, slack):
    problem = files.problem(f"torch.where(in_use(x), x.softmax(-1), {slack})", top=RAGGED)
    right = check(problem, files.candidate("x.softmax(-1)"))
    assert right.verdict == "pass" and {p.probe: p.status for p in right.probes}["values"] == "ok"
    assert check(problem, files.candidate("x.exp() / x.exp().sum(-1, keepdim=True)")).verdict == "fragile"


def test_a_contract_that_raises_breaks_the_problem_or_skips_a_probes_case(files, check):
    top = "import kernvet as kv\ndef mask(x):\n    assert x.abs().max() < {}\n    return x == x\n"
    top += "def get_contracts():\n    return kv.Close(where=mask)\n"
    with pytest.raises(BadInput, match=r"get_contracts: kv.Close\(where=\) raised AssertionError.*assert x.abs"):
        check(files.problem("x * 2", top=top.format(0)), files.candidate("x + x"))
    result = check(files.problem("x * 2", top=top.format(10)), files.candidate("x + x"))
    assert result.verdict == "pass" and any("kv.Close(where=) raised" in gap.message for gap in result.unchecked)
