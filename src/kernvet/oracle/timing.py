"""The oracle's side of a timing: draws that no call has had before, and a quick look at every pair of results."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from kernvet.backends.devices import Device
from kernvet.core.protocol import Inputs, Returned
from kernvet.numerics.formats import as_real, equal_or_nan, is_inexact
from kernvet.oracle.cases import Cases
from kernvet.oracle.requests import Screening, Traffic
from kernvet.oracle.runner import STATE
from kernvet.tensors import transport

SAMPLED = 4096  # elements of an output that tell one answer from another
COPIES = 5  # the quickest counts, since the machine can only slow one


def fresh(cases: Cases, numbers: Sequence[int]) -> list[Inputs]:
    draws, runner = [cases.reference.draw(number) for number in numbers], cases.own.runner
    packed, states = transport.pack_each([drawn.tensors for drawn in draws]), runner.states(cases.steps - 1)
    packed[0].blob.sealed()  # both sides read it
    calls = [replace(runner.invocation(0, drawn), states=states) for drawn in draws]
    return [Inputs(call, tensors) for call, tensors in zip(calls, packed, strict=True)]


def screen(ours: Returned, theirs: Returned) -> Screening:
    expected, actual = transport.unpack(ours.tensors), transport.unpack(theirs.tensors)
    states = {name: expected.pop(name) for name in list(expected) if name.startswith(STATE)}
    kept = {name: actual.pop(name) for name in list(actual) if name.startswith(STATE)}  # it may keep them otherwise
    drift = max(
        (_distance(t, kept[n]) for n, t in states.items() if n in kept and t.shape == kept[n].shape), default=0.0
    )
    alike = expected.keys() == actual.keys()
    distance = max((_distance(expected[name], actual[name]) for name in expected), default=0.0) if alike else math.inf
    return Screening(
        distance=distance,
        drift=drift,
        discrete=not all(map(is_inexact, expected.values())),
        eps=max(
            (torch.finfo(t.dtype).eps for t in (*expected.values(), *states.values()) if is_inexact(t)), default=0.0
        ),
        same=not distance and ours.kinds == theirs.kinds,
        expected=_fingerprint(expected),
        actual=_fingerprint(actual),
    )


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


def traffic(cases: Cases, device: Device) -> Traffic:
    first, second = cases.own.own.tensors, cases.given(1).own.tensors
    tensors = (*cases.reference.draw(0).tensors.values(), *cases.reference.weights, *first.values())
    comparable = [name for name in first if name in second and first[name].shape == second[name].shape]
    changing = sum(int((first[name] != second[name]).sum()) * first[name].itemsize for name in comparable)
    return Traffic(
        bytes=sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors),
        changing=changing // cases.steps,
        bandwidth=bandwidth(device),
    )


@cache
def bandwidth(device: Device) -> float:
    """Bytes read and written in a second, by a copy between two buffers that the cache cannot hold."""
    source = torch.ones(min(2 * device.cache_bytes, 2**28) // 4, device=device.name)
    target = source.clone()
    return 2 * source.nbytes / min(device.seconds(lambda: target.copy_(source)) for _ in range(COPIES))
