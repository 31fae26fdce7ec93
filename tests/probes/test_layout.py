import pytest
import torch

from kernvet.core.case import Case
from kernvet.core.result import BadInput
from kernvet.judge.check import replay as replayed
from kernvet.judge.task import Task
from kernvet.oracle.inputs import floats
from kernvet.oracle.probes import layout
from kernvet.problems.pair import Pair, Problem

PACKED = "x.as_strided(x.shape, torch.empty(x.shape).stride())"


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8, torch.bool, torch.complex64, torch.float8_e4m3fn])
@pytest.mark.parametrize("form", [form for form in layout.FORMS if form != "contiguous"])
def test_a_form_keeps_the_values(form, dtype):
    tensor = torch.arange(120).remainder(7).view(2, 3, 4, 5).to(dtype)
    other = layout.relaid(tensor, form)
    assert (other.stride(), other.storage_offset()) != (tensor.stride(), 0)
    assert torch.equal(other.to(torch.complex64), tensor.to(torch.complex64))


@pytest.mark.parametrize(
    ("inputs", "faulty", "case"),
    [
        ("torch.randn(8, 16)", PACKED, "transposed:0"),
        ("torch.randn(8, 16)", f"{PACKED} if x.stride(1) == 1 and x.stride(0) else x", "sliced:0"),
        ("torch.randn(64)", PACKED, "strided:0"),
        ("torch.randn(8, 16)", "x.as_strided(x.shape, x.stride(), 0)", "offset:0"),
        ("torch.randn(2, 3, 4, 5)", f"{PACKED} if x.stride(1) == 1 else x", "channels-last:0"),
        ("torch.randn(8, 16)", "x if x.stride(0) else x * (torch.arange(8)[:, None] == 0)", "expanded:0"),
        ("torch.rand(1024, 512).bfloat16()", "x if x.stride(0) else -x", "expanded:0"),
        ("torch.randn(8, 16).clamp(-1, 1)", "x if x.stride(0) else -x", "expanded:0"),
        ("torch.randn(32, 128, 128).bfloat16().tril()", "x if x.stride(0) else -x", "expanded:0"),
        ("torch.randn(2, 8, 8).tril()", "x if x.stride(0) else -x", "expanded:0"),
    ],
)
def test_each_form_finds_its_fault(check, files, inputs, faulty, case):
    (finding,) = check(files.problem("2 * x", inputs), files.candidate(f"2 * ({faulty})"), probes=("layout",)).findings
    assert (finding.verdict, finding.case) == ("fragile", f"layout/{case}")


@pytest.mark.parametrize(
    ("inputs", "relying"),
    [
        ("torch.rand(16, 16).triu()", "x.triu()"),
        ("torch.randn(16, 16).fill_diagonal_(1)", "x.clone().fill_diagonal_(1)"),
        ("torch.randn(8, 16) * (torch.arange(8)[:, None] < 6)", "x * (torch.arange(8)[:, None] < 6)"),
    ],
)
def test_expanding_breaks_no_structure_that_every_draw_has(check, files, inputs, relying):
    result = check(files.problem("2 * x", inputs), files.candidate(f"2 * ({relying})"), probes=("layout",))
    assert result.verdict == "pass"


def test_rolling_keeps_a_unit_triangle():
    tensor = torch.rand(6, 6).tril(-1) + torch.eye(6)
    moved = floats.rolled(tensor, floats.structure(tensor, []), 2)
    assert moved.triu().equal(torch.eye(6)) and not moved.equal(tensor)
    assert moved.flatten().sort().values.equal(tensor.flatten().sort().values)


def test_one_input_at_a_time(check, files):
    problem = files.problem("x + y", "torch.randn(8, 8), torch.randn(8, 8)", args="x, y")
    shared = files.candidate("x + (y if x.stride(0) != 1 or y.stride(0) == 1 else y.T)", args="x, y")
    assert check(problem, shared, probes=("layout",)).findings[0].case == "layout/transposed:0"


def test_a_layout_that_the_reference_refuses_does_not_count(check, files):
    assert (
        check(files.problem("x.view(-1) * 2"), files.candidate("x.view(-1) + x.view(-1)"), probes=("layout",)).refusals
        == 0
    )


def test_a_candidate_may_refuse(check, files):
    result = check(
        files.problem("x * 2"), files.candidate("assert x.is_contiguous()\nreturn x + x"), probes=("layout",)
    )
    assert (result.verdict, result.refusals) == ("pass", 4)


def test_an_effect_must_reach_the_callers_tensor_and_nothing_beside_it(check, files):
    problem = files.problem("x.mul_(2).sum()")
    copied = files.candidate("x.contiguous().mul_(2).sum()")
    whole = files.candidate(
        "x.as_strided((8, x.stride(0)), x.stride()).mul_(2) if x.stride(0) == 80 else x.mul_(2)\nreturn x.sum()"
    )
    assert check(problem, copied, probes=("layout",)).verdict == "fragile"
    assert "larger tensor" in check(problem, whole, probes=("layout", "memory")).findings[0].message


def test_an_unknown_form_is_no_case(session, files):
    pair = Pair(Problem(files.problem("x + 1")), files.candidate("1 + x"))
    with pytest.raises(BadInput, match="is not a case"):
        replayed(session, Task(pair, session.options), [Case("layout", "folded:0").id])
