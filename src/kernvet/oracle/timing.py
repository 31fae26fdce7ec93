"""The oracle's side of a timing: draws that no call has had before, and a quick look at every pair of results."""

import math
import zlib
from functools import cache

import torch
from torch import Tensor

from kernvet.backends.devices import Device
from kernvet.numerics.formats import as_real, equal_or_nan, is_inexact
from kernvet.oracle.cases import Cases
from kernvet.oracle.runner import STATE
from kernvet.process.channel import Blob, Message
from kernvet.tensors import transport

SAMPLED = 4096  # elements of an output that tell one answer from another
COPIES = 5  # the quickest counts, since the machine can only slow one


def fresh(cases: Cases, numbers: list[int]) -> tuple[Message, Blob]:
    """Call number N has the inputs of the case `given/N`. The first also draws the round's core."""
    draws, call = [cases.reference.draw(number) for number in numbers], (runner := cases.own.runner).call(0)
    manifests, blob = transport.pack_each([drawn.tensors for drawn in draws])
    told = {
        "root": call["root"],
        "effects": call["effects"],
        "core": numbers[0],
        "states": runner.states(cases.steps - 1),
    }
    return {
        "calls": [told | {"frame": d.frame, "tensors": m} for d, m in zip(draws, manifests, strict=True)]
    }, blob.sealed()


def screen(ours: Message, our_blob: Blob, theirs: Message, their_blob: Blob) -> Message:
    """How far the candidate's result is from the baseline's, beside that one's size; and a fingerprint of each."""
    expected, actual = transport.unpack(ours["tensors"], our_blob), transport.unpack(theirs["tensors"], their_blob)
    states = {name: expected.pop(name) for name in list(expected) if name.startswith(STATE)}
    kept = {name: actual.pop(name) for name in list(actual) if name.startswith(STATE)}  # it may keep them otherwise
    drift = max(
        (_distance(t, kept[n]) for n, t in states.items() if n in kept and t.shape == kept[n].shape), default=0.0
    )
    alike = expected.keys() == actual.keys()
    distance = max((_distance(expected[name], actual[name]) for name in expected), default=0.0) if alike else math.inf
    return {
        "distance": distance,
        "drift": drift,
        "discrete": not all(map(is_inexact, expected.values())),
        "eps": max(
            (torch.finfo(t.dtype).eps for t in (*expected.values(), *states.values()) if is_inexact(t)), default=0.0
        ),
        "same": not distance and ours["kinds"] == theirs["kinds"],
        "expected": _fingerprint(expected),
        "actual": _fingerprint(actual),
    }


def _distance(expected: Tensor, actual: Tensor) -> float:
    if expected.shape != actual.shape:
        return math.inf
    if not expected.numel() or (expected.dtype == actual.dtype and torch.equal(expected, actual)):
        return 0.0
    first, second = (t.float() if t.dtype != torch.float64 else t for t in map(as_real, (expected, actual)))
    gap, size = float((first - second).abs_().max()), float(torch.stack(first.aminmax()).abs().max())
    if not math.isfinite(gap + size):
        gaps = (first - second).abs_().nan_to_num_(math.inf, math.inf)
        gap = float(gaps.masked_fill_(equal_or_nan(first, second), 0).max())
        size = float(first.nan_to_num(0, 0, 0).abs().max())
    return max(gap / (size or 1.0), math.ulp(0.0))


def _fingerprint(tensors: dict[str, Tensor]) -> int:
    mark = 0
    for flat in (tensor.detach().reshape(-1) for tensor in tensors.values() if tensor.numel()):
        sampled = flat[:: len(flat) // SAMPLED | 1].clone(memory_format=torch.contiguous_format)
        mark = zlib.crc32(sampled.view(torch.uint8).numpy().data, mark)
    return mark


def traffic(cases: Cases, device: Device) -> Message:
    """The bytes that a call reads and writes, and those of its output that change from draw to draw."""
    first, second = cases.own.own.tensors, cases.given(1).own.tensors
    tensors = (*cases.reference.draw(0).tensors.values(), *cases.reference.weights, *first.values())
    comparable = [name for name in first if name in second and first[name].shape == second[name].shape]
    changing = sum(int((first[name] != second[name]).sum()) * first[name].itemsize for name in comparable)
    return {
        "bytes": sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors),
        "changing": changing // cases.steps,
        "bandwidth": bandwidth(device),
    }


@cache
def bandwidth(device: Device) -> float:
    """Bytes read and written in a second, by a copy between two buffers that the cache cannot hold."""
    source = torch.ones(min(2 * device.cache_bytes, 2**28) // 4, device=device.name)
    target = source.clone()
    return 2 * source.nbytes / min(device.seconds(lambda: target.copy_(source)) for _ in range(COPIES))
