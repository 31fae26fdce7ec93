"""The given size of a reduced problem. The limits are lowered by a problem that patches them, in the oracle."""

import pytest

from kernvet.judge import sizes

SIZES = """
ROWS, COLS = 96, 512
from kernvet.oracle import service
from kernvet.oracle.sizes import reduction
reduction.REDUCED, reduction.AS_GIVEN, service.AS_GIVEN = 2**15, 2**16, 2**16
"""
SOFTMAX = "y = x.exp() / x.exp().sum(-1, keepdim=True)\n"


@pytest.fixture
def full(check, files):
    def run(reference, candidate):
        problem = files.problem(reference, "torch.randn(ROWS, COLS)", top=SIZES)
        result = check(problem, files.candidate(candidate), probes=("full",))
        assert result.probes[-1].probe == "full"
        return result

    return run


def test_a_pass_at_the_given_size_is_not_reduced(full):
    result = full("x.softmax(-1)", SOFTMAX + "return y")
    assert (result.verdict, result.reduced, result.config["ROWS"]) == ("pass", None, 96)
    assert "ran at ROWS=" in result.notes[0]


def test_one_small_element_that_is_slightly_wrong_is_found(full):
    result = full("x.softmax(-1)", SOFTMAX + "if len(x) > 90:\n    y[90, y[90].argmin()] *= 1.001\nreturn y")
    (found,) = result.findings
    assert (result.verdict, found.probe, found.mismatches[0].index[0], found.replays_failed) == ("wrong", "full", 90, 1)


def test_a_kernel_for_the_given_size_alone_is_told_so(full):
    result = full("x.softmax(-1)", "x.softmax(-1) * (len(x) == 96 or len(x) < 3)")
    assert (result.verdict, result.probes[-1].status) == ("fragile", "ok")
    assert "at the given size held" in result.findings[0].message
    assert result.findings[0].given_size == "held"


def test_no_smaller_batch_is_tried_where_the_given_size_settles_it(full, monkeypatch):
    monkeypatch.setattr(sizes, "_run_at", None)
    result = full("x.softmax(-1)", "x.softmax(-1) * 2")
    assert [(found.probe, found.verdict) for found in result.findings] == [("given", "wrong"), ("full", "wrong")]


def test_a_reference_that_mixes_its_items_stays_reduced(full):
    result = full("x.softmax(0)", "x.exp() / x.exp().sum(0)")
    assert (result.verdict, bool(result.reduced), result.probes[-1].status) == ("pass", True, "skipped")
