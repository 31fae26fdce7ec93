import socket
from dataclasses import replace

import pytest
import torch

from kernvet.core.codec import Garbled, restored
from kernvet.core.protocol import Packed
from kernvet.process.channel import HEADER, Channel
from kernvet.tensors import transport

DTYPES = [torch.bool, torch.int8, torch.int64, torch.bfloat16, torch.float8_e4m3fn, torch.float64, torch.complex64]


@pytest.mark.parametrize("dtype", DTYPES)
def test_bytes_layouts_and_aliases_survive(dtype):
    base = (torch.arange(60.0) % 7).to(dtype).view(6, 10)
    sent = {"window": base.T[2:, 1::2], "expanded": base[:1].expand(4, 10), "empty": base[:0], "scalar": base[1, 1]}
    ours, theirs = map(Channel, socket.socketpair())
    ours.send(transport.pack(sent))
    got = transport.unpack(restored(Packed, *theirs.receive()))
    for name, tensor in sent.items():
        assert transport.same_bytes(got[name], tensor)
        assert (got[name].stride(), got[name].storage_offset()) == (tensor.stride(), tensor.storage_offset())
    assert len({tensor.untyped_storage().data_ptr() for tensor in got.values()}) == 1


@pytest.mark.parametrize("lie", [{"storage": (0, 2**40)}, {"shape": [99]}, {"dtype": "load"}, {"stride": []}])
def test_a_placement_that_does_not_fit_its_file_is_refused(lie):
    packed = transport.pack({"x": torch.ones(4)})
    with pytest.raises(Garbled):
        transport.unpack(Packed({"x": replace(packed.placements["x"], **lie)}, packed.blob))


@pytest.mark.parametrize("data", [b"\xff" * 16, HEADER.pack(3, 0) + b"[1}"])
def test_bytes_that_are_no_message_are_refused(data):
    ours, theirs = socket.socketpair()
    ours.sendall(data)
    with pytest.raises(Garbled):
        Channel(theirs).receive()


def test_same_bytes_sees_one_bit_in_any_layout():
    base = torch.arange(35.0).view(5, 7)
    forms = [base, base.T, base[1:], base[:, :4], base.bfloat16()[1:], base.to(torch.complex64).conj()]
    for form in forms:
        other = form.resolve_conj().clone(memory_format=torch.contiguous_format)
        assert transport.same_bytes(form, other)
        other.view(-1).view(torch.uint8)[-1] ^= 1
        assert not transport.same_bytes(form, other)
    assert not transport.same_bytes(torch.zeros(1), -torch.zeros(1))
    assert transport.same_bytes(torch.empty(0, 3), torch.empty(0, 3))
