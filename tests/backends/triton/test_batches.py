"""Programs run in step leave what they would have left one at a time, with every call put to the type checker."""

import csv
import importlib.util
import inspect
import random
import re
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends.meter import Meter
from kernvet.backends.triton import batches, launch, metered, recipes, scheduler
from kernvet.backends.triton.device import device
from kernvet.backends.triton.rewriter import definition
from kernvet.core.aborts import Abort

pytestmark = pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")

CORPUS = Path(__file__).parents[3] / "benchmarks" / "corpus"
with open(CORPUS / "manifest.tsv", encoding="utf-8") as manifest:
    ROWS = [row for row in csv.DictReader(manifest, delimiter="\t") if row["backend"] == "triton"]


def imported(path):
    spec = importlib.util.spec_from_file_location("sample", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def opaque(*_):
    raise recipes._Opaque


def outcome(run, batched, limit=None, **manner):
    """All that can be seen of `run`, which is given a list to put its tensors in."""
    tensors, stop = [], None
    with pytest.MonkeyPatch.context() as patch, metered(limit, **manner) as meter:
        meter.batched = batched
        if not batched:
            patch.setattr(recipes, "_form", opaque)
        try:
            run(tensors)
        except Abort as error:
            stop = type(error).__name__, str(error), getattr(error, "projected", None)
    values = [t.detach().double().nan_to_num(-0.123, torch.inf, -torch.inf).numpy().tobytes() for t in tensors]
    # Of several arguments that a race changes, the one that is named depends on their addresses.
    return re.sub(r"timing, element \d+ of \w+", "", repr((stop, meter.summary()))), meter.work, values


@pytest.fixture
def chunks(monkeypatch):
    """The number of programs in each chunk that was kept."""
    kept, run = [], batches.Batches._run_chunk

    def counted(*args):
        kept.append(run(*args))
        return kept[-1]

    monkeypatch.setattr(batches.Batches, "_run_chunk", counted)
    return kept


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['problem']}/{row['file']}")
def test_the_corpus(row, monkeypatch):
    problem, candidate = (imported(CORPUS / row["problem"] / name) for name in ("problem.py", row["file"]))
    for name in ("empty", "empty_like"):
        monkeypatch.setattr(torch, name, getattr(torch, name.replace("empty", "zeros")))
    monkeypatch.setattr(torch.Tensor, "new_empty", torch.Tensor.new_zeros)

    def run(tensors):
        torch.manual_seed(0)
        outputs = candidate.ModelNew(*getattr(problem, "get_init_inputs", list)())(*problem.get_inputs())
        tensors += outputs if isinstance(outputs, (tuple, list)) else [outputs]

    assert outcome(run, True, unlucky=True) == outcome(run, False, unlucky=True)


# Generated kernels. Each statement keeps `s` a scalar, `v` a row and `t` a tile of float32.

HEAD = """
import triton
import triton.language as tl
from triton.language.extra import libdevice

@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b

@triton.jit
def linear(a, x, b, y):
    return a * b, x * b + y

@triton.jit
def kernel(x, out, sums, n, B: tl.constexpr):
    p = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))
    i = tl.arange(0, B)
    square = i[:, None] * B + i[None, :]
    mine = out + p * B * B
    s = tl.load(x + p).to(tl.float32)
    v = tl.load(x + p * 3 + i, p * 3 + i < n, 0.5).to(tl.float32)
    t = tl.load(x + p + square, (i[:, None] < 3 + p) & (i[None, :] != 2)).to(tl.float32)
"""
TAIL = "    tl.store(mine + square, t + v[None, :] + s, square != p)\n"
NARROW = ["tl.float16", "tl.bfloat16", "tl.float64"]
WORK = [
    "{a} = {a} {op} s",
    "t = t {op} v[:, None]",
    "{a} = ({a}.to({narrow}) {op} s.to({narrow})).to(tl.float32)",
    "{a} = ({a}.to(tl.float8e4nv).to(tl.float32) * 9).to({whole}).to(tl.float32)",
    "{a} = ((({a} * 50).to(tl.int32) // {k} % (p + 2)) << 1).to(tl.float32)",
    "{a} = tl.{math}(tl.abs({a}) + 0.5)",
    "{a} = libdevice.tanh({a}) + libdevice.erfc(s)",
    "{a} = tl.where({a} > s, -{a}, {k})",
    "{a} = tl.clamp(tl.fma({a}, {a}, {a}), -1.0, 2.5)",
    "v = tl.{reduction}(t.to({narrow}), {axis}).to(tl.float32)",
    "s = tl.sum({a} + v) + tl.max(tl.full((B, B), p, tl.float32))",
    "v = tl.argmax(tl.sqrt(t + {k}), {axis}).to(tl.float32)",
    "s = tl.reduce(v, 0, larger)",
    "t = tl.cumsum(t, {axis}, reverse={flag})",
    "v, _ = tl.associative_scan((v, i * 0.5), 0, linear)",
    "t = tl.dot(t.to({operand}), tl.trans(t).to({operand}), t) * 0.1",
    "t = tl.dot(v[:, None] + tl.zeros((B, B), tl.float32), square * 0.01, input_precision='ieee')",
    "a, b = tl.split(tl.join(v, s))\nv = tl.interleave(a, b).reshape(2, B).sum(0)",
    "v = tl.gather(v, (i * 3 + p) % B, 0) + tl.histogram((i + p) % 5, B)",
    "v += tl.sum(tl.sort(tl.sum(v.reshape(4, 4), 1)) * tl.arange(0, 4))",
    "v += tl.load(x + (i * {k} + p) % n, i % 3 < p % 4, s).to(tl.float32)",
    "v += tl.load(x + i - p * 4, i >= p * 4).to(tl.float32)",
    "tl.store(mine + i * {k} // 4, v, i > p)",
    "v += tl.load(mine + i).to(tl.float32)",
    "tl.atomic_add(sums + (i + p) // {k} % 8, v, v > 0)",
    "tl.atomic_add(sums + p % 2, s)",
    "t += tl.make_tensor_descriptor(x, [5 + p, 24], [24, 1], [B, B]).load([p - 2, 8 * (p % 3)]).to(tl.float32)",
    "if p % 5 == {k}:\n    return",
]
if hasattr(triton.runtime.interpreter, "BlockPointerHandle"):
    WORK.append(
        "tile = tl.advance(tl.make_block_ptr(x, (20, 19), (1, 20), (p, -1), (B, B), (0, 1)), (1, p))\n"
        "t += tl.load(tile, boundary_check=(0, 1)).to(tl.float32)"
    )
TROUBLE = [
    "v += tl.load(x + p * n // 4 + i).to(tl.float32)",
    "v += tl.load(out + (p + 1) % 4 * B * B + i).to(tl.float32)",
    "tl.store(out + p // 2, s)",
    "tl.store(out + 1, 2.0)",
    "tl.store(x + p, s + 1)",
    "s += tl.atomic_add(sums, 1.0) == tl.atomic_add(sums + 1, s)",
    "tl.atomic_add(sums + p % 8, s)\ns += tl.load(sums + 3)",
    "v += tl.load(tl.where(i < p, x + i, x.to(tl.int64).to(x.dtype))).to(tl.float32)",
]
CONTROL = [
    "if p % {k} == 1:",
    "if s > 0:",
    "if n > {k}:",
    "for _ in range({k}):",
    "for _ in range(p % 4):",
    "for j in range(p, p + 5, {k}):\n    s += j",
    "for j in range(p, 11, tl.num_programs(0)):\n    s -= j",
    "c{depth} = p % 3\nwhile c{depth} < 3:\n    s += tl.load(x + c{depth} * {axis}).to(tl.float32)\n    c{depth} += 1",
]
CHOICES = {
    "a": "svt",
    "op": "+-*/",
    "k": [1, 2, 3, 4],
    "axis": [0, 1],
    "flag": [False, True],
    "narrow": NARROW,
    "operand": ["tl.float16", "tl.bfloat16", "tl.float32"],
    "whole": ["tl.int8", "tl.uint16", "tl.int64"],
    "math": ["log", "sqrt", "rsqrt", "erf", "sin", "sigmoid"],
    "reduction": ["sum", "max", "min"],
}


def statements(draw, count, depth=1):
    for _ in range(count):
        forms = draw.choices([WORK, CONTROL, TROUBLE], [20, 5 if depth < 3 else 0, 1])[0]
        text = draw.choice(forms).format(depth=depth, **{name: draw.choice(of) for name, of in CHOICES.items()})
        yield from (f"{'    ' * depth}{line}\n" for line in text.splitlines())
        if forms is CONTROL:
            yield from statements(draw, draw.randint(1, 3), depth + 1)


def generated(seed, folder):
    draw, path = random.Random(seed), folder / f"kernel_{seed}.py"
    path.write_text(HEAD + "".join(statements(draw, 6)) + TAIL)
    kernel, grid = imported(path).kernel, draw.choice([(5,), (3, 2), (2, 2, 2)])
    dtype = draw.choice([torch.float32, torch.float16, torch.bfloat16])

    def run(tensors):
        x = torch.randn(480, generator=torch.Generator().manual_seed(seed)).to(dtype)
        tensors += [x, torch.ones(12 * 16 * 16, dtype=dtype), torch.zeros(8, dtype=dtype)]
        kernel[grid](*tensors, 30 if seed % 3 else 400, 16)

    return run


@pytest.mark.parametrize("seed", range(48))
def test_generated_kernels(seed, tmp_path, monkeypatch):
    run, draw = generated(seed, tmp_path), random.Random(seed)
    monkeypatch.setattr(batches, "MAX_PROGRAMS", draw.choice([3, 5, 1024]))
    expected = outcome(run, False)
    assert outcome(run, True) == expected
    manner = {"unlucky": True} if seed % 2 else {"limit": expected[1] * draw.choice([0.3, 0.9, 1.01, 1.3])}
    assert outcome(run, True, **manner) == outcome(run, False, **manner)


def test_most_generated_kernels_do_run_in_step(tmp_path, chunks):
    kept = 0
    for seed in range(12):
        chunks.clear()
        outcome(generated(seed, tmp_path), True)
        kept += bool(chunks)
    assert kept >= 6


@triton.jit
def number(out, B: tl.constexpr):
    p = tl.program_id(0) + 100 * tl.program_id(1)
    tl.store(out + tl.program_id(0) + 8 * tl.program_id(1), tl.max(p + tl.arange(0, B)) - B + 2)


@triton.jit
def meeting(x, KIND: tl.constexpr):
    p = tl.program_id(0)
    if KIND == "load, then a later program's store":
        tl.store(x + p, tl.load(x + p + 1) + 1)
    elif KIND == "store, then an earlier program's load":
        tl.store(x + p, p + 10.0)
        tl.store(x + 8 + p, tl.load(x + p + 1))
    elif KIND == "shared load":
        tl.store(x + p + 1, tl.load(x + 2) + 1)
    elif KIND == "two stores":
        tl.store(x + p, 1.0)
        tl.store(x + p + 1, 2.0)
    elif KIND == "store, then divergence":
        tl.store(x + p, tl.load(x + p) * 3)
        tl.atomic_add(x + 15, 0.1 * p)
        if p % 2 == 0:
            tl.store(x + p, tl.load(x + p) + 1)
    elif KIND == "store, then a fault":
        tl.store(x + p, tl.load(x + p) * 3)
        tl.load(x + p * 4)
    elif KIND == "two kinds of atomic":
        tl.atomic_add(x.to(tl.pointer_type(tl.int32)), p)
        tl.atomic_xor(x.to(tl.pointer_type(tl.int32)), p * 5)
    elif KIND == "atomic, then a load":
        tl.atomic_add(x + 15, 1.0)
        tl.store(x + p, tl.load(x + 15))
    elif KIND == "narrower view":
        tl.store(x.to(tl.pointer_type(tl.int16)) + p, tl.load(x + p // 2).to(tl.int16))


@pytest.mark.parametrize("kind", re.findall(r'KIND == "(.*)"', inspect.getsource(meeting.fn)))
@pytest.mark.parametrize("unlucky", [False, True])
@pytest.mark.parametrize("width", [2, 6])
def test_programs_that_meet(kind, unlucky, width, monkeypatch):
    def run(tensors):
        tensors.append(torch.arange(16.0))
        meeting[(6,)](*tensors, kind)

    monkeypatch.setattr(batches, "MAX_PROGRAMS", width)
    batches._habits.cache_clear()
    assert outcome(run, True, unlucky=unlucky) == outcome(run, False, unlucky=unlucky)


def test_large_blocks_make_narrow_batches(chunks):
    number[(8,)](torch.zeros(8), batches.MAX_LANES // 4)
    assert chunks == [4, 4]
    assert device.batch is None


@pytest.mark.parametrize("batched", [False, True])
def test_a_chosen_sample_of_programs(batched):
    out = torch.zeros(3, 8)
    values = launch.on_device(definition(number), {"out": out, "B": 2})
    scheduler.execute(number, values, (8, 3), Meter(batched=batched), programs=[23, 0, 9])
    assert out[out != 0].tolist() == [1, 102, 208]
