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
    module = Mock(**{"get_device_properties.return_value": properties})
    assert devices.Cuda("cuda", module).arithmetic() == expected


@pytest.mark.parametrize(("name", "units"), [("gfx942:sramecc+:xnack-", CDNA3), ("gfx1100", ADA)])
def test_rocm_allows_its_matrix_units(monkeypatch, name, units):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    properties = SimpleNamespace(major=9, minor=4, gcnArchName=name, total_memory=2**36)
    module = Mock(**{"get_device_properties.return_value": properties})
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
