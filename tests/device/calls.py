"""Calls on the simulated device, in one process, which the last of them costs its device."""

import pytest
import simulated_cuda
import torch
import torch.nn.functional as F

import kernvet as kv


def failure(kernel, reference, *args, **options):
    with pytest.raises(kv.Failure) as raised:
        kv.using(**options).verify(kernel, reference, *args)
    return raised.value.result


def plus_one(x):
    return x + 1


@pytest.fixture
def x():
    """The device is torch's default too, so that our own tensors may go astray either way."""
    with torch.device("cuda"):
        torch.manual_seed(0)
        yield torch.randn(8, 64)


def test_an_index_that_a_probe_sends_out_of_range_costs_only_its_case(x):
    result = kv.using(probes="values").verify(*[lambda x: x.gather(1, (x.abs() / 4).long())] * 2, x)
    assert "the reference raises" in str(result)


def test_a_backward_is_judged_and_the_generator_is_left_alone(x):
    layer = torch.nn.Linear(64, 8)
    before = torch.cuda.get_rng_state()
    result = kv.using(probes="given", backward=True).verify(layer, layer, x)
    assert [probe.status for probe in result.probes if probe.probe == "gradients"] == ["ok"]
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_half_left_unwritten_when_strided(x):
    def kernel(x):
        out = torch.empty(x.shape)
        rows = len(x) if x.is_contiguous() or not all(x.stride()) else len(x) // 2
        torch.add(x[:rows], 1, out=out[:rows])
        return out

    assert failure(kernel, plus_one, x, probes="layout").findings[0].case == "layout/transposed:0"


def test_half_left_unwritten_on_every_other_call_is_not_hidden_by_the_last_block(x):
    calls = iter(range(1, 10**6))

    def kernel(x):
        out, call = torch.empty_like(x), next(calls)
        rows = len(x) // 2 if call > 4 and call % 2 else len(x)
        torch.add(x[:rows], 1, out=out[:rows])
        return out

    assert failure(kernel, plus_one, x, probes="repeat", skip="sizes").verdict == "flaky"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_ops_without_a_float64_form(device):
    a, b = torch.randn(32, 16, device=device).bfloat16(), torch.randn(2, 16, 16, device=device).bfloat16()
    ends, one = torch.tensor([16, 32], dtype=torch.int32, device=device), torch.ones(1, device=device)
    kv.using(probes="given").verify(*[lambda a, b: torch._grouped_mm(a, b, ends)] * 2, a, b)
    a, b, whole = a.to(torch.float8_e4m3fn), a.to(torch.float8_e4m3fn).t(), F.ScalingType.TensorWise
    kv.using(probes="given").verify(*[lambda a, b: F.scaled_mm(a, b, one, whole, one, whole)] * 2, a, b)


def test_an_offset_is_tried_only_where_a_vector_stays_aligned(x):
    def vectorised(x):
        if (x := x.contiguous()).data_ptr() % 16:
            simulated_cuda.fault("misaligned address")
        return x + 1

    assert "under 16 bytes" in str(kv.using(probes="layout").verify(vectorised, plus_one, x).unchecked)
    ignoring = failure(lambda x: x.as_strided(x.shape, x.stride(), 0) + 1, plus_one, x, probes="layout")
    assert ignoring.findings[0].case == "layout/aligned-offset:0"


def test_a_fault_of_the_device_ends_in_a_report_that_names_its_case(x):
    def kernel(x):
        if not x.is_contiguous():
            simulated_cuda.fault("an illegal memory access was encountered")
        return x + 1

    result = failure(kernel, plus_one, x)
    (found,) = result.findings
    assert (result.verdict, found.case, found.replays) == ("fragile", "layout/transposed:0", 0)
    assert "illegal memory access" in found.message and "cannot use the device again" in str(result)
    with pytest.raises(kv.BadInput, match="only a new process"):
        kv.verify(plus_one, plus_one, x)
