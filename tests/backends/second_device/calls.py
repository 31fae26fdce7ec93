"""Judges calls on the second device. It is also torch's default, so that our tensors may go astray either way."""

import pytest
import torch
import torch_npu  # noqa: F401

import kernvet as kv


def failure(kernel, reference, *args, **options):
    with pytest.raises(kv.Failure) as raised:
        kv.using(**options).verify(kernel, reference, *args)
    return raised.value.result.findings[0]


torch.set_default_device("npu")
torch.manual_seed(0)
x, rows, layer = torch.randn(4, 8), torch.randint(4, (3,)), torch.nn.Linear(8, 2)
generator = torch.npu.get_rng_state()

# Large values make this index go out of range. That costs their cases, and the calls below find the device working.
looked_up = kv.using(probes="values").verify(*[lambda x: x.gather(1, (x.abs() / 4).long())] * 2, x)
assert "the reference raises" in str(looked_up), looked_up

found = failure(lambda x: 2 * x.as_strided(x.shape, x.stride(), 0), lambda x: 2 * x, x, probes="layout")
assert found.case == "layout/offset:0", found
found = failure(lambda x: x + torch.empty_like(x).nan_to_num(0).clamp(0, 1), lambda x: x + 0, x, probes="memory")
assert found.verdict == "wrong", found

kv.using(probes="given", graph=True).verify(lambda x, i: x[i], lambda x, i: x.index_select(0, i), x, rows)
kv.using(probes="given", backward=True).verify(layer, layer, x)
assert torch.equal(torch.npu.get_rng_state(), generator)
