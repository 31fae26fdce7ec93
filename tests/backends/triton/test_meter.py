"""Counted work, and refusing a launch that is too large."""

import contextlib

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends.triton import metered
from kernvet.core.aborts import OverBudget


@triton.jit
def count(total, repeats):
    for _ in range(repeats):
        tl.atomic_add(total, 1)


def work_of(programs, repeats):
    with metered(None) as meter:
        count[(programs,)](torch.zeros(1), repeats)
    return meter.work


def test_launches_are_listed_and_wrapped():
    total, seen = torch.zeros(1), []

    @contextlib.contextmanager
    def on_launch():
        seen.append(total.item())
        yield
        seen.append(total.item())

    with metered(None, on_launch) as meter:
        count[(2, 3)](total, 1)
        count[lambda arguments: [arguments["repeats"], 0]](total, repeats=4)
    count[(1,)](total, 1)
    assert meter.launches == [("count", (2, 3)), ("count", (4, 0))]
    assert seen == [0, 6, 6, 6]


def test_work_repeats_exactly_and_grows_with_the_grid():
    assert work_of(10, 3) == work_of(10, 3)
    assert work_of(100, 3) == pytest.approx(10 * work_of(10, 3), rel=0.1)


@pytest.mark.parametrize(("programs", "repeats"), [(10**6, 2), (2, 10**6)])
def test_a_large_launch_is_refused_early(programs, repeats):
    total = torch.zeros(1)
    with pytest.raises(OverBudget) as stop, metered(5):
        count[(programs,)](total, repeats)
    assert total.item() < 10
    assert stop.value.projected == pytest.approx(work_of(20, 10) * 10**4, rel=0.2)
    assert stop.value.stuck_at is None


def test_one_heavy_program_does_not_condemn_a_launch():
    @triton.jit
    def kernel(total):
        if tl.program_id(0) == 0:
            count(total, 200)

    total = torch.zeros(1)
    with metered(0.2):
        kernel[(1000,)](total)
    assert total.item() == 200


def test_the_limit_spans_launches():
    with pytest.raises(OverBudget), metered(2.5 * work_of(2, 2)) as meter:
        for _ in range(5):
            count[(2,)](torch.zeros(1), 2)
    assert len(meter.launches) == 3
