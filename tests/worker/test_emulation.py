"""The emulated graph by itself: what it freezes, what it refuses, and what it cannot record."""

import ctypes
from contextvars import ContextVar
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import kernvet as kv
from kernvet.backends.devices import Device
from kernvet.backends.standin import cuda
from kernvet.core import aborts
from kernvet.worker.graphs import Graphs
from kernvet.worker.graphs.freed import free_blocks
from kernvet.worker.graphs.observer import CaptureError

ON_HOST = torch.tensor([3, 1])
NUMBERS = [1.0, 2.0, 3.0, 4.0]


@pytest.fixture(autouse=True)
def _no_stop_is_left():
    yield
    aborts.Abort.recent.clear()


def replayed(model, calls=3):
    """Each call's input and result, and what the graphs tell."""
    graphs, seen = Graphs(Device()), []
    for number in range(calls):
        x = torch.tensor(NUMBERS).roll(number) * (number + 1)
        seen.append((x.clone(), graphs.calling(model, {"1": {}})(x).clone()))
    return seen, graphs.replays()


LIBRARY = torch.library.Library("kernvet_emulation", "DEF")
LIBRARY.define("scaled(Tensor x, bool listed) -> Tensor")
LIBRARY.impl("scaled", lambda x, listed: x * (x.tolist()[0] if listed else x[0]), "CPU")
scaled = torch.ops.kernvet_emulation.scaled
MODES = [torch.no_grad, torch.inference_mode]


def swallowed(x):
    try:
        return x * x.sum().item()
    except Exception:
        return x


BREAKS = {
    "item": lambda x: x * x.sum().item(),
    "tolist": lambda x: x * x.tolist()[0],
    "bool": lambda x: x if (x > 0).all() else -x,
    "slice": lambda x: x[: x[0].long()],
    "equal": lambda x: x * torch.equal(x, x + 1),
    "print": lambda x: x * len(f"{x}"),
    "nonzero": lambda x: x.nonzero(),
    "where": lambda x: torch.where(x > 1)[0],
    "mask": lambda x: x[x > 1],
    "masked write": lambda x: x.clone().index_put_((x > 0,), x),
    "unique": lambda x: x.unique(),
    "repeat": lambda x: x.repeat_interleave(x.long()),
    "one_hot": lambda x: F.one_hot(x.long()),
    "cpu": lambda x: x.cpu(),
    "to cpu": lambda x: x.to("cpu"),
    "made on the device": lambda x: x * torch.ones(2, device=x.device).sum().item(),
    "upload": lambda x: x + torch.tensor(NUMBERS, device=x.device),
    "upload by to": lambda x: x + torch.tensor(NUMBERS).to(x.device),
    "upload by copy": lambda x: torch.empty_like(x).copy_(torch.tensor(NUMBERS)),
    "a list as an index": lambda x: x[[0, 2]],
    "an index on the host": lambda x: x[torch.tensor([0, 2])],
    "synchronize": lambda x: cuda.synchronize() or x,
    "stream": lambda x: cuda.current_stream().synchronize() or x,
    "in a custom op": lambda x: scaled(x, True),
    "swallowed": swallowed,
}


@pytest.mark.parametrize("name", BREAKS)
def test_what_breaks_a_capture(name):
    for mode in MODES:
        with pytest.raises(CaptureError, match="a graph cannot be captured, because this"):
            replayed(mode()(BREAKS[name]))


def masked_fill(x):
    x = x.clone()
    x[x > 2] = 0
    return x


def into_a_literal(x):
    total = torch.tensor(NUMBERS)
    total += x
    return total


def reshaped_later(x):
    square = (x + 1).view(2, 2).clone()
    doubled = square * 2
    return doubled + square.t_()


HOLDS = {
    "a tensor that is kept on the host": lambda x: x[: ON_HOST[0].item()] * ON_HOST.tolist()[1],
    "one that is made there": lambda x: x * torch.tensor(NUMBERS, device="cpu").sum().item(),
    "a move to where it is": lambda x: x.to(x.device).to(torch.float64),
    "an upload that does not wait": lambda x: x + torch.tensor(NUMBERS).to(x.device, non_blocking=True),
    "a masked fill": masked_fill,
    "one_hot with its classes": lambda x: F.one_hot(x.long(), 20),
    "repeat with its size": lambda x: x.repeat_interleave(torch.full((4,), 2), output_size=8),
    "a write to a literal": into_a_literal,
    "a reshape in place": reshaped_later,
    "a copy that looks like a view": lambda x: x.view(2, 2).T.contiguous().reshape(4),
    "autocast": torch.autocast("cpu")(lambda x: x[None] @ x[:, None]),
    "out=": lambda x: torch.add(x, 1, out=torch.empty(0)),
    "several results": lambda x: torch.stack([part.float() for part in x.sort()]),
    "a custom op": lambda x: scaled(x, False),
    "a branch for capture": lambda x: x * 2 if cuda.is_current_stream_capturing() or x.sum() > 0 else x,
}


@pytest.mark.parametrize("name", HOLDS)
def test_what_a_capture_allows(name):
    for mode in MODES:
        seen, told = replayed(mode()(HOLDS[name]))
        assert all(torch.equal(result, HOLDS[name](x)) for x, result in seen)
        assert (told.most, told.doubt) == (3, "")


def test_a_read_of_a_tensor_that_may_be_on_either_side_is_noted():
    assert "test_emulation.py" in replayed(HOLDS["a tensor that is kept on the host"])[1].notes[1]
    assert len(replayed(HOLDS["one that is made there"])[1].notes) == 1


class Rebinding(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(4)

    def forward(self, x):
        self.total = self.total + x
        return self.total


def test_addresses_are_frozen():
    _, result = replayed(Rebinding())[0][2]
    assert result.isnan().all()  # the graph goes on reading what the warm-up left, which has been freed


HIDDEN = torch.zeros(4)
LIBRARY.define("total(Tensor x) -> Tensor")
LIBRARY.impl("total", lambda x: HIDDEN.add_(x), "CPU")


def test_state_advances_once_wherever_it_is_kept():
    context, cached = ContextVar("total"), cache(lambda: torch.zeros(4))
    context.set(torch.zeros(4))
    for model in (lambda x: context.get().add_(x), lambda x: cached().add_(x), torch.ops.kernvet_emulation.total):
        inputs, results = zip(*replayed(model)[0], strict=True)
        assert torch.equal(torch.stack(results), torch.stack(inputs).cumsum(0))


class Planned(nn.Module):
    def __init__(self, move, use):
        super().__init__()
        self.move, self.use, self.kept = move, use, None

    def host_step(self, x):
        self.kept = self.move(x.cpu()) if self.kept is None else self.kept.copy_(x)

    def forward(self, x):
        return x * self.use(self.kept, x)


def test_what_the_host_computes_is_frozen_and_an_upload_is_not():
    there = torch.device("cpu")  # a name that does not say which side it is
    for move, use, call in [
        (lambda t: t, lambda kept, x: kept.max(), 0),
        (lambda t: t, lambda kept, x: kept.to(x.device, non_blocking=True).max(), 2),
        (lambda t: t.to(there), lambda kept, x: kept.max(), 2),
    ]:
        seen, _ = replayed(Planned(move, use))
        assert torch.equal(seen[2][1], seen[2][0] * seen[call][0].max())


def test_arguments_that_overlap_do_so_in_the_graph():
    graphs = Graphs(Device())
    for start in range(3):
        whole = torch.arange(8.0)[start : start + 4]
        expected = whole.sum() + 2
        assert (
            graphs.calling(lambda whole, part: (part.add_(1), whole.sum())[1], {"1": {}})(whole, whole[2:]) == expected
        )
        assert whole.sum() == expected
    assert graphs.replays().most == 3


def test_a_host_step_does_not_make_one_graph_of_two_paths():
    def kernel(x, negate):
        return -x if negate else x + 0

    kernel.host_step, x = lambda x, negate: None, torch.ones(2)
    call = Graphs(Device()).calling(kernel, {"1": {}})
    assert [call(x, negate=negate)[0].item() for negate in (False, True, False)] == [1, -1, 1]


def test_random_numbers_are_drawn_anew():
    (_, first), (_, second) = replayed(torch.rand_like, 2)[0]
    assert not torch.equal(first, second)


WORKSPACE = torch.zeros(4)
ADDRESS = WORKSPACE.data_ptr()


def through_a_kept_address(x):
    ctypes.memset(ADDRESS, 64, 16)
    return x + WORKSPACE


def through_an_extension(x):
    from psutil._psutil_linux import getpagesize

    return x * getpagesize()


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (through_a_kept_address, "such as a write through a raw pointer"),
        (lambda x: torch.from_numpy(x.numpy() * 2), r"outside torch \(test_emulation.py:\d+\)"),
        (through_an_extension, r"the extension getpagesize \(test_emulation.py:\d+\)"),
        (lambda x: x.to_sparse().to_dense(), "only ordinary dense tensors"),
    ],
)
def test_what_cannot_be_recorded(model, why):
    with pytest.raises(aborts.NotEmulated, match=why):
        replayed(model)


def test_a_call_can_ask_for_a_graph():
    x, graphed = torch.randn(4, 8), kv.using(graph=True, probes="given")
    assert graphed.verify(lambda x: x / x.max(), lambda x: x / x.max(), x).verdict == "pass"
    with pytest.raises(kv.Failure, match=r"reads a value of a device tensor on the host \(test_emulation\.py:"):
        graphed.verify(lambda x: x / x.max().item(), lambda x: x / x.max(), x)


def test_a_launch_is_replayed_without_the_hosts_part_of_it():
    triton = pytest.importorskip("triton")
    import triton.language as tl

    from kernvet.backends import triton as interpreter

    @triton.jit
    def double(x, y):
        tl.store(y + tl.program_id(0), 2 * tl.load(x + tl.program_id(0)))

    def model(x, grid=lambda meta: asked.append("grid") or (len(meta["x"]),)):
        double[grid](x, y := torch.empty_like(x))
        return y

    asked = []
    interpreter.install()
    double.add_pre_run_hook(lambda x, y: asked.append("hook"))
    seen, told = replayed(lambda x: model(x), 4)
    assert all(torch.equal(result, 2 * x) for x, result in seen)
    assert (asked, told.most) == (["hook", "grid"] * 2, 3)  # for the warm-up and the capture
    for grid in (lambda x: (x[0].long(),), lambda x: lambda meta: (int(x[0]),)):
        with pytest.raises(CaptureError, match="reads a value of a device tensor"):
            replayed(lambda x, grid=grid: model(x, grid(x)))


# Freed memory


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("use", "right", "written"),
    [
        (lambda x, held: x + held, False, False),
        (lambda x, held: held.copy_(x) + 0, True, True),
        (lambda x, held: x + torch.zeros_like(held), True, False),  # which needs no more than its shape
    ],
)
@pytest.mark.parametrize("kept", [True, False])
def test_a_replay_finds_poison_where_memory_was_freed(mode, use, right, written, kept):
    held, x, graphs = [torch.zeros(8)], torch.arange(8.0), Graphs(Device())
    call = graphs.calling(lambda x: use(x, held[0]), {"1": {}})
    with mode():
        call(x)
        held[:] = [torch.zeros(8), *held[:kept]]
        same = torch.equal(call(x), x)
    told = graphs.replays()
    assert (same, told.holds_freed, told.wrote_freed) == ((True, False, False) if kept else (right, True, written))


def test_a_graph_owns_what_its_capture_made():
    def model(x):
        made[:] = [x * 2]
        return made[0] + 1

    made = []
    seen, told = replayed(model, calls=4)
    assert (told.most, told.holds_freed) == (3, False)
    assert all(torch.equal(result, x * 2 + 1) for x, result in seen)


def test_a_gpus_free_blocks_are_asked_for_in_sizes_that_their_segments_serve():
    def segment(kind, *sizes, device=0, pool=(0, 0)):
        blocks = [{"size": abs(size), "state": "inactive" if size > 0 else "active_allocated"} for size in sizes]
        return {"device": device, "stream": 7, "segment_type": kind, "segment_pool_id": pool, "blocks": blocks}

    others = segment("small", 512, device=1), segment("small", 512, pool=(0, 1))
    found = free_blocks([segment("small", -512, 2**21 - 512), segment("large", 2**22, -(2**22)), *others], 0)
    assert list(found) == [(2**20, 7), (2**20 - 512, 7), (2**22, 7)]
