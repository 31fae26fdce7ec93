from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from kernvet.backends import devices
from kernvet.core.result import BadInput
from kernvet.numerics.formats import ADA, AMPERE, BLACKWELL, CDNA3, HOPPER, TF32, VOLTA, Arithmetic
from kernvet.tensors import state


@pytest.fixture
def npu(monkeypatch):
    module = Mock(**{"is_available.return_value": True, "device_count.return_value": 2})
    monkeypatch.setattr(torch, "npu", module, raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    return module


def gpu(properties):
    answers = {"get_device_properties": properties, "mem_get_info": (2**36, 2**36), "memory_reserved": 0}
    return Mock(**{f"{name}.return_value": answer for name, answer in answers.items()})


@pytest.mark.parametrize(
    ("flush", "wall", "charged"),
    [(8.0, 0.0092, 0.001), (8.0, 0.010, 0.0015), (13.0, 0.0142, 0.004)],
    ids=["alone", "another stream ends later", "another stream overlaps the flush"],
)
def test_a_cold_call_is_launched_while_the_flush_runs(monkeypatch, flush, wall, charged):
    module = gpu(SimpleNamespace(major=9, minor=0))
    device = devices.Cuda("cuda", module)
    first, start, _ = device._events = [module.first, module.start, module.end]
    first.elapsed_time.side_effect, start.elapsed_time.return_value, device._slack = [8.0, flush], 1.0, 0.0005
    monkeypatch.setattr(device, "flush", module.flush)
    monkeypatch.setattr(devices, "perf_counter", iter([0.0, 0.0, 0.0, wall]).__next__)
    assert device.seconds(module.launch, cold=True) == pytest.approx(charged)
    order = ["synchronize", "first.record", "flush", "start.record", "launch", "end.record", "synchronize"]
    assert [call[0] for call in module.method_calls[-9:-2]] == order


def test_the_generic_adapter_finds_selects_and_waits_for_its_device(npu):
    assert devices.choose("auto") == "npu"
    assert not npu.method_calls  # any of them may start a driver, in a process that has yet to fork
    device = devices.open_device(devices.choose("npu:1"))
    npu.set_device.assert_called_once_with(1)
    device.seconds(npu.launch)
    assert [call[0] for call in npu.method_calls[-3:]] == ["synchronize", "launch", "synchronize"]
    assert (device.tested, device.reference_device) == (False, "cpu")


@pytest.mark.parametrize(
    ("asked", "words"), [("tpu", "not a device"), ("npu:x", "not a device"), ("npu:2", "no such"), ("mlu", "no such")]
)
def test_a_device_that_is_not_there(npu, asked, words):
    with pytest.raises(BadInput, match=words):
        devices.choose(asked)


@pytest.mark.parametrize(
    ("major", "minor", "expected"),
    [
        (7, 0, Arithmetic(units=VOLTA)),
        (8, 0, Arithmetic(conv=TF32, units=AMPERE)),
        (8, 9, Arithmetic(conv=TF32, units=ADA)),
        (9, 0, Arithmetic(conv=TF32, units=HOPPER)),
        (10, 0, Arithmetic(conv=TF32, units=BLACKWELL)),
        (20, 0, Arithmetic(conv=TF32, units=ADA)),
    ],
)
def test_cuda_allows_its_matrix_units_and_the_tf32_that_torch_uses_by_default(major, minor, expected):
    properties = SimpleNamespace(major=major, minor=minor, total_memory=2**36)
    module = gpu(properties)
    assert devices.Cuda("cuda", module).arithmetic() == expected


@pytest.mark.parametrize(("name", "units"), [("gfx942:sramecc+:xnack-", CDNA3), ("gfx1100", ADA)])
def test_rocm_allows_its_matrix_units(monkeypatch, name, units):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    properties = SimpleNamespace(major=9, minor=4, gcnArchName=name, total_memory=2**36)
    module = gpu(properties)
    assert devices.Cuda("cuda", module).arithmetic() == Arithmetic(units=units)


@pytest.mark.parametrize("started", [False, True])
def test_a_call_restores_an_accelerator_and_never_starts_one(npu, monkeypatch, started):
    npu.configure_mock(**{"is_initialized.return_value": started, "current_device.return_value": 1})
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: "npu")
    monkeypatch.setattr(torch, "get_device_module", {"npu": npu}.get)
    with state.preserved():
        pass
    assert npu.set_device.call_args_list == [((1,),)] * started
    assert npu.get_rng_state.call_count == npu.set_rng_state.call_count == 2 * started
