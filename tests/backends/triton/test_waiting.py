"""Programs that wait for each other."""

import threading

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends.triton import metered, scheduler
from kernvet.core.aborts import Deadlock, NotEmulated, OutOfBounds, OverBudget

PLACE = r"test_waiting.py:\d+"


def zeros(size):
    return torch.zeros(size, dtype=torch.int32)


@pytest.fixture(autouse=True)
def _no_thread_outlives_a_launch():
    before = threading.active_count()
    yield
    assert threading.active_count() == before


@triton.jit
def barrier(arrived, count):
    tl.atomic_add(arrived, 1)
    while tl.load(arrived, volatile=True) < count:
        pass


@triton.jit
def meet(arrived, count):
    barrier(arrived, count)


def test_grid_barriers():
    @triton.jit
    def kernel(arrived, x):
        me, everyone = tl.program_id(0), tl.num_programs(0)
        tl.store(x + me, me)
        barrier(arrived, everyone)
        neighbour = tl.load(x + (me + 1) % everyone)
        barrier(arrived, 2 * everyone)
        tl.store(x + tl.program_id(0), neighbour)

    x = zeros(132)
    kernel[(132,)](zeros(1), x)
    assert x.tolist() == [*range(1, 132), 0]


@pytest.mark.parametrize("direction", [-1, 1])
def test_a_chain_of_waits_in_either_direction(direction):
    @triton.jit
    def kernel(x, direction):
        other = tl.program_id(0) + direction
        found = 0
        if (other >= 0) & (other < tl.num_programs(0)):
            while found == 0:
                found = tl.atomic_add(x + other, 0)
        tl.atomic_xchg(x + tl.program_id(0), found + 1)

    x = zeros(100)
    with metered(0.5):
        kernel[(100,)](x, direction)
    assert x.tolist()[::-direction] == list(range(1, 101))


def test_a_lock_held_while_waiting():
    @triton.jit
    def kernel(lock, arrived, total):
        tl.atomic_add(arrived, 1)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        seen = tl.load(total)
        while tl.load(arrived) < 8:
            pass
        tl.store(total, seen + 1)
        tl.atomic_xchg(lock, 0)

    total = zeros(1)
    kernel[(8,)](zeros(1), zeros(1), total)
    assert total.item() == 8


def test_a_lock_never_released_is_a_deadlock():
    @triton.jit
    def kernel(lock):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass

    with pytest.raises(Deadlock, match=rf"{PLACE} never ends.*3 of 4"):
        kernel[(4,)](zeros(1))


def test_a_barrier_for_too_many_is_a_deadlock():
    with pytest.raises(Deadlock, match=PLACE):
        meet[(3,)](zeros(1), 4)


def test_a_cycle_that_reads_nothing_is_a_deadlock():
    @triton.jit
    def kernel(n):
        i = 0
        while i < n:
            i = (i + 1) % 3

    with pytest.raises(Deadlock, match="reads no memory"):
        kernel[(10**6,)](5)


@triton.jit
def count_while_waiting(flag, spins, setter, IN_MEMORY: tl.constexpr):
    if tl.program_id(0) == setter:
        tl.store(flag, 1)
    count = 0
    while tl.load(flag) == 0:
        if IN_MEMORY:
            tl.atomic_add(spins, 1)
        else:
            count += 1


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_counting_spin_gives_way_or_runs_out_of_budget(in_memory):
    flag = zeros(1)
    with metered(0.1):
        count_while_waiting[(4,)](flag, zeros(1), 3, in_memory)
    assert flag.item() == 1
    with pytest.raises(OverBudget) as stop, metered(0.1):
        count_while_waiting[(4,)](zeros(1), zeros(1), -1, in_memory)
    assert "test_waiting.py:" in stop.value.stuck_at


def test_a_loop_that_moves_through_memory_is_not_stuck():
    @triton.jit
    def kernel(x, n):
        i = 0
        while i < n:
            tl.load(x + i)
            i += 1

    with pytest.raises(OverBudget) as stop, metered(0.05):
        kernel[(1,)](zeros(10**5), 10**5)
    assert stop.value.stuck_at is None


def test_a_fault_in_a_later_program_ends_those_that_wait():
    @triton.jit
    def kernel(flag):
        while tl.load(flag + tl.program_id(0) // 3, volatile=True) == 0:
            pass

    with pytest.raises(OutOfBounds, match=r"program \(3, 0, 0\)"):
        kernel[(4,)](zeros(1))


def test_more_waiting_programs_than_fit_is_not_emulated(monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_RESIDENT", 4)
    with pytest.raises(NotEmulated, match="more than 4 programs"):
        meet[(6,)](zeros(1), 6)
