"""Races between the warps of one program, which need a target's layouts and barriers."""

import re

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends.triton import compiler, metered

SIZE = 1024


@triton.jit
def fetch(pointers):
    return tl.load(
        pointers,
    )


@triton.jit
def relay(x, mid, out, n, KIND: tl.constexpr, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    mirror = i ^ (B - 1)
    values = fetch(x + i)
    tl.store(mid + i, values)
    if KIND == "barrier":
        for _ in range(n):
            tl.debug_barrier()
    elif KIND == "reduction":
        values = tl.sum(values)
    elif KIND == "reductions of loads":
        for k in range(n):
            values += tl.sum(fetch(x + (i ^ k)))
    elif KIND == "reduction or none":
        for _ in range(n // B):
            values += tl.sum(values)
    if KIND == "own":
        found = fetch(mid + i)
    elif KIND == "scalar":
        found = fetch(mid + tl.program_id(0) * B)
    elif KIND == "discarded":
        found = tl.where(n > 0, 0.0, fetch(mid + mirror))
    else:
        found = fetch(mid + mirror)
    tl.store(out + i, found + values, i % B < n)


def relayed(kind, target="sm_80", n=SIZE, block=SIZE, **options):
    x, out = torch.arange(1.0, 2 * block + 1), torch.zeros(2 * block)
    with metered(None, unlucky=True, target=target) as meter:
        relay[(2,)](x, torch.zeros_like(x), out, n, kind, block, **options)
    return meter, out


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_loading_what_another_warp_stored_is_a_race(target):
    words = rf"stores to element \d+ of mid at .*:\d+, and another loads it at .*, called from .* on {target}.* of out"
    assert re.search(words, relayed("mirror", target)[0].raced[0])


def test_an_unlucky_launch_leaves_the_stale_result():
    meter, out = relayed("mirror")
    assert len(meter.raced) == 1
    assert torch.equal(out, torch.arange(1.0, 2 * SIZE + 1))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("own", {}),
        ("own", {"block": 32}),
        ("mirror", {"block": 32}),
        ("mirror", {"num_warps": 1}),
        ("barrier", {"n": 2}),
        ("reduction", {}),
        ("reductions of loads", {"n": 2}),
        ("discarded", {}),
    ],
)
def test_what_is_no_race(kind, options):
    meter, out = relayed(kind, **options)
    assert not (meter.raced or meter.unchecked)
    assert torch.equal(out, relayed(kind, None, **options)[1])


def test_a_barrier_that_may_have_been_passed_is_left_open():
    meter, _ = relayed("reduction or none")
    assert not meter.raced
    assert "may need a barrier" in meter.unchecked[0]


def test_a_scalar_is_stale_only_in_the_warps_that_did_not_store_it():
    meter, out = relayed("scalar")
    assert meter.raced
    assert (out[0], out[SIZE - 1]) == (2, SIZE)
    assert not relayed("scalar", n=16)[0].raced


def test_without_a_target_nothing_is_compiled():
    meter, _ = relayed("mirror", None)
    assert not (meter.raced or meter.unchecked)
    assert not compiler._known


@triton.jit
def staged(x, mid, out, n, B: tl.constexpr):
    tile = tl.arange(0, B)[:, None] * B + tl.arange(0, B)[None, :]
    for k in range(n):
        tl.store(mid + k * B * B + tl.trans(tile), tl.load(x + k * B * B + tl.trans(tile)))
    total = tl.zeros([B, B], tl.float32)
    for k in range(n):
        rows = tl.load(mid + k * B * B + (tile ^ (B * B - B)))
        total = tl.dot(rows, tl.load(x + tile), total)
    tl.store(out + tile, total)


def test_a_pipelined_load_races_only_ahead_of_the_first_barrier():
    x = torch.ones(4, 32, 32).half()
    mid = x.clone()

    def run(stale):
        mid[stale] = 0
        with metered(None, unlucky=True, target="sm_80") as meter:
            staged[(1,)](x, mid, torch.zeros(32, 32), 4, 32)
        return len(meter.raced), meter.unchecked

    assert run(0) == (1, [])
    assert run(3) == (0, [])
