"""Planted races, and honest kernels that look like them."""

import linecache
import re

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kernvet.backends.triton import metered
from kernvet.backends.triton.errors import Race
from kernvet.core.aborts import Abort

PROGRAMS = 6


@triton.jit
def racy(x, out, count, FAULT: tl.constexpr):
    pid, last = tl.program_id(0), tl.num_programs(0) - 1
    i = pid * 4 + tl.arange(0, 4)
    mine = tl.load(x + i)
    if FAULT == "add":
        total = tl.load(count)
        tl.store(count, total + 1)
    elif FAULT == "overwrite":
        tl.store(out, tl.sum(mine))
    elif FAULT == "reads ahead":
        tl.store(x + i, mine + tl.load(x + i + 1))
    elif FAULT == "reads behind":
        tl.store(out + i, mine + tl.load(out + i - 4, mask=i >= 4))
    elif FAULT == "zeroed by one":
        if pid == 0:
            tl.store(out, 0.0)
        tl.atomic_add(out, tl.sum(mine))
    elif FAULT == "first finishes" or FAULT == "last finishes":
        tl.atomic_add(out, tl.sum(mine))
        if pid == (0 if FAULT == "first finishes" else last):
            tl.store(out + 1, tl.load(out) / 2)
    elif FAULT == "counted too soon":
        ticket = tl.atomic_add(count, 1)
        tl.store(out + 1 + pid, tl.sum(mine))
        if ticket == last:
            tl.store(out, tl.sum(tl.load(out + 1 + tl.arange(0, 8))))
    elif FAULT == "unlocked too soon":
        while tl.atomic_cas(count, 0, 1) == 1:
            pass
        total = tl.load(out)
        tl.atomic_xchg(count, 0)
        tl.store(out, total + tl.sum(mine))
    elif FAULT == "wider view":
        tl.store(out + pid, 1.0)
        tl.store(count + pid, (tl.load(out.to(tl.pointer_type(tl.int64)) + pid // 2) >> 32).to(tl.int32))


@triton.jit
def honest(x, out, count, KIND: tl.constexpr):
    pid, last = tl.program_id(0), tl.num_programs(0) - 1
    i = pid * 4 + tl.arange(0, 4)
    mine = tl.load(x + i)
    if KIND == "same bits":
        tl.store(out, tl.load(out + 1) + 2.0)
        tl.store(out + 1, 0.0)
    elif KIND == "atomics":
        tl.atomic_add(out, tl.sum(mine))
        tl.store(out + 1 + tl.atomic_add(count, 1), tl.sum(mine))
    elif KIND == "halo" or KIND == "halo and atomics":
        tl.store(x + i, tl.where(i % 4 < 3, tl.load(x + i + 1), mine) * 2)
        if KIND == "halo and atomics":
            tl.atomic_add(out, tl.sum(mine))
    elif KIND == "overlapping tiles":
        tl.store(x + i + 2, tl.maximum(tl.load(x + i + 2), 0))
        tl.store(x + i, tl.maximum(mine, 0))
    elif KIND == "lock" or KIND == "lock that counts" or KIND == "plain unlock":
        tries = 0
        while tl.atomic_cas(count, 0, 1) == 1:
            tries += KIND == "lock that counts"
        tl.store(out, tl.load(out) + tl.sum(mine))
        if KIND == "plain unlock":
            tl.store(count, 0)
        else:
            tl.atomic_xchg(count, 0)
    elif KIND == "last arriver":
        tl.store(out + 2 + pid, tl.sum(mine))
        tl.atomic_add(out + 1, tl.sum(mine))
        if tl.atomic_add(count, 1) == last:
            tl.store(out, tl.sum(tl.load(out + 2 + tl.arange(0, 8))) + tl.load(out + 1))
            tl.store(count, 0)
    elif KIND == "barrier":
        tl.store(out + pid, tl.sum(mine))
        tl.atomic_add(count, 1)
        while tl.atomic_add(count, 0) <= last:
            pass
        tl.store(x + i, mine / tl.sum(tl.load(out + tl.arange(0, 8))))
    elif KIND == "chain":
        ready = tl.load(count + pid - 1, mask=pid > 0, other=1, volatile=True)
        while ready == 0:
            ready = tl.load(count + pid - 1, volatile=True)
        tl.store(out + pid, tl.load(out + pid - 1, mask=pid > 0) + tl.sum(mine))
        tl.store(count + pid, 1)
    elif KIND == "look back":
        total = tl.sum(mine)
        tl.store(out + pid, total)
        tl.atomic_xchg(count + pid, 1)
        back = pid - 1
        while back >= 0:
            state = tl.atomic_add(count + back, 0)
            if state > 0:
                total += tl.load(out + back + 8 * (state - 1))
                back = -1 if state == 2 else back - 1
        tl.store(out + 8 + pid, total)
        tl.atomic_xchg(count + pid, 2)
    elif KIND == "peek before atomic":
        tl.atomic_max(count, pid, mask=pid > tl.load(count))


def launch(kernel, kind, programs=PROGRAMS, limit=None, **options):
    """Sizes far apart make every order of a sum round differently."""
    generator, size = torch.Generator().manual_seed(0), 4 * programs + 4
    x = torch.randn(size, generator=generator) * 10 ** (4 * torch.rand(size, generator=generator))
    tensors = x, torch.zeros(size), torch.zeros(size, dtype=torch.int32)
    with metered(limit, **options) as meter:
        kernel[(programs,)](*tensors, kind)
    return meter, [tensor.tolist() for tensor in tensors]


FAULTS = [
    "add", "overwrite", "reads ahead", "reads behind", "zeroed by one", "first finishes", "last finishes",
    "counted too soon", "unlocked too soon", "wider view",
]  # fmt: skip
LOOK_ALIKES = [
    "same bits", "atomics", "halo", "halo and atomics", "overlapping tiles", "lock", "lock that counts",
    "last arriver", "barrier", "chain", "look back", "peek before atomic",
]  # fmt: skip


@pytest.mark.parametrize("programs", [2, PROGRAMS, 50])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_race_is_found(fault, programs):
    meter, left = launch(racy, fault, programs, unlucky=True)
    assert meter.raced
    assert left != launch(racy, fault, programs)[1]


@pytest.mark.parametrize("programs", [2, PROGRAMS, 8])
@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_an_honest_kernel_is_cleared_and_left_as_it_ran(kind, programs):
    watched, left = launch(honest, kind, programs, unlucky=True)
    plain, expected = launch(honest, kind, programs)
    assert (left, watched.work, watched.unchecked, watched.raced) == (expected, plain.work, [], [])


def test_a_lock_released_by_a_plain_store_is_no_failure():
    assert not launch(honest, "plain unlock", unlucky=True)[0].raced


def test_the_message_names_the_element_the_programs_and_the_lines():
    (message,) = launch(racy, "add", unlucky=True)[0].raced
    pattern = r"\(0, 0, 0\) stores to element 0 of count at (\S+):(\d+), and program \(1, 0, 0\) loads it at \S+:(\d+)"
    file, store, load = re.search(pattern, message).groups()
    assert "tl.store(count, total + 1)" in linecache.getline(file, int(store))
    assert "tl.load(count)" in linecache.getline(file, int(load))


def test_an_unlucky_launch_keeps_the_other_result():
    meter, (_, _, count) = launch(racy, "add", unlucky=True)
    assert (count[0], len(meter.raced)) == (1, 1)
    assert launch(honest, "lock", unlucky=True)[1] == launch(honest, "lock")[1]


def test_a_test_that_costs_too_much_is_reported_and_undone(monkeypatch):
    monkeypatch.setattr("kernvet.backends.triton.races.REPLAY_LIMITS", 1e-3)
    Abort.recent.clear()
    meter, (_, _, count) = launch(racy, "add", limit=1, unlucky=True)
    assert count[0] == PROGRAMS
    assert "costs too much" in meter.unchecked[0]
    assert not Abort.recent


def test_arguments_that_share_a_storage_are_tracked_together():
    @triton.jit
    def copy(source, destination):
        destination.store([4 * tl.program_id(0)], tl.load(source + 4 * tl.program_id(0) + tl.arange(0, 4)) + 1)

    x = torch.arange(12.0)
    with metered(None, unlucky=True) as meter:
        copy[(2,)](x, TensorDescriptor.from_tensor(x, [4]))
        assert not meter.raced
        copy[(2,)](x, TensorDescriptor.from_tensor(x[4:], [4]))
    assert "element 0 of destination" in meter.raced[0]


def test_a_stale_index_that_leads_out_of_bounds_is_a_race():
    @triton.jit
    def kernel(index, out):
        if tl.program_id(0) == 0:
            tl.store(index, 0)
        else:
            tl.store(out + tl.load(index), 1.0)

    with metered(None, unlucky=True), pytest.raises(Race, match="out of bounds: element 9 of out"):
        kernel[(2,)](torch.tensor([9]), torch.zeros(1))


def test_memory_that_cannot_be_restored_is_not_replayed():
    @triton.jit
    def kernel(table):
        total = tl.load(table).to(tl.pointer_type(tl.float32))
        tl.store(total, tl.load(total) + 1)

    x = torch.zeros(1)
    with metered(None, unlucky=True) as meter:
        kernel[(3,)](torch.tensor([x.data_ptr()]))
    assert x.item() == 3
    assert "made from an integer" in meter.unchecked[0]
