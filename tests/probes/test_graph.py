"""`--graph` on the emulation. The same verdicts are asked of a GPU's own graphs, where there is one."""

import shlex

import pytest
import torch

import kernvet as kv
from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.core.result import BadInput
from kernvet.judge.check import check as checked
from kernvet.judge.check import replay as replayed
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

ARGS = "x, lengths"
MEAN = "(x * (torch.arange(16, device=x.device) < lengths[:, None])).sum(1) / lengths"
FIXED = "torch.randn(3, 16), torch.tensor([12, 5, 9])"
KERNEL = """
import triton, triton.language as tl

@triton.jit
def row_mean(x, lengths, out, longest):
    row, at = tl.program_id(0), tl.arange(0, 16)
    length = tl.load(lengths + row)
    tl.store(out + row, tl.sum(tl.load(x + row * 16 + at, (at < length) & (at < longest), 0.0)) / length)

def launch(x, lengths, longest=16):
    out = torch.empty(len(x), device=x.device)
    row_mean[(len(x),)](x, lengths, out, longest)
    return out
"""


# Each fault, and its correct twin. All eight are right on every eager call that the problem's own inputs make.
STALE = {
    "cached item": (
        {"forward": "self.longest = self.longest or lengths.max().item()\nreturn launch(x, lengths, self.longest)"},
        {"forward": "self.longest = self.longest or x.shape[1]\nreturn launch(x, lengths, self.longest)"},
    ),
    "cached mask": (
        {
            "forward": "if self.mask is None:\n    self.mask = torch.arange(16, device=x.device) < lengths[:, None]\n"
            "return (x * self.mask).sum(1) / lengths"
        },
        {
            "forward": "if self.mask is None:\n    self.mask = torch.arange(16, device=x.device)\n"
            "return (x * (self.mask < lengths[:, None])).sum(1) / lengths"
        },
    ),
    "host metadata": (
        {"forward": "launch(x, lengths, int(self.host.max()))", "host_step": "self.host = lengths.cpu()"},
        {"forward": "launch(x, lengths, 16 + 0 * int(self.host.max()))", "host_step": "self.host = lengths.cpu()"},
    ),
    "rebound buffer": (
        {"forward": "launch(x, self.kept)", "host_step": "self.kept = lengths.clone()"},
        {"forward": "launch(x, self.kept)", "host_step": "self.kept.copy_(lengths)"},
    ),
}
INIT = "self.longest = self.mask = None\nself.register_buffer('kept', torch.zeros(3, dtype=torch.int64))"


def candidate(files, forward, host_step=None, top=KERNEL, init=INIT, args=ARGS):
    path = files.candidate(forward, args=args, top=top, init=init)
    if host_step:
        with open(path, "a") as file:
            file.write(f"    def host_step(self, {args}):\n        {host_step}\n")
    return path


@pytest.fixture
def graphed(check):
    return lambda problem, candidate, **options: check(problem, candidate, probes=("graph",), **options)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def on_each_device(request, graphed):
    if request.param == "cpu":
        yield graphed
        return
    with Session(Options(device="cuda", timing=False, probes=("graph",))) as session:
        yield lambda problem, candidate: checked(session, Task(Pair(Problem(problem), candidate), session.options))


def line(result):
    return next(probe for probe in result.probes if probe.probe == "graph")


@pytest.mark.parametrize("fault", STALE)
def test_a_stale_length_is_caught_and_its_twin_passes(files, on_each_device, fault):
    problem = files.problem(MEAN, FIXED, args=ARGS)
    faulty, twin = (on_each_device(problem, candidate(files, **how)) for how in STALE[fault])
    case = "graph/draws" if fault == "rebound buffer" else "graph/lengths"  # the old buffer is freed
    assert (faulty.verdict, [found.case for found in faulty.findings]) == ("wrong", [case])
    assert twin.verdict == "pass"
    assert line(twin).summary.startswith("replayed with fresh draws, other lengths")


def test_only_the_flag_asks_for_it_and_the_replay_command_spells_it(files, check, session):
    problem, faulty = files.problem(MEAN, FIXED, args=ARGS), candidate(files, **STALE["rebound buffer"][0])
    assert check(problem, faulty, probes=("repeat",)).verdict == "pass"
    words = shlex.split(check(problem, faulty, probes=("given",), graph=True).findings[0].replay)
    assert "--graph" in words
    case = Case.parse(words[words.index("--case") + 1])
    assert replayed(session, Task(Pair(Problem(problem), faulty), session.options), [case.id]).verdict == "wrong"


def test_a_synchronisation_is_named_with_its_line(files, on_each_device):
    faulty = candidate(files, f"longest = lengths.max().item()\nreturn {MEAN}", top="")
    result = on_each_device(files.problem(MEAN, FIXED, args=ARGS), faulty)
    assert (result.verdict, result.findings[0].probe) == ("error", "graph")
    assert "file_1.py:13: longest = lengths.max().item()" in result.findings[0].message


@pytest.mark.parametrize(
    "init",
    [
        "self.register_buffer('total', torch.zeros(64))",  # its warm-up is taken back
        "self.total = None",  # its warm-up has to stand as the first call
    ],
)
def test_state_advances_once_for_each_replay(files, on_each_device, init):
    body = (
        "if self.total is None:\n    self.total = torch.zeros_like(x[0])\nself.total += x.sum(0)\nreturn x + self.total"
    )
    problem = files.problem(body, init="self.register_buffer('total', torch.zeros(64))")
    assert on_each_device(problem, files.candidate(body, init=init)).verdict == "pass"


def test_a_count_in_python_is_frozen(files, graphed):
    model = {"forward": "self.calls += 1\nreturn x * self.calls", "init": "self.calls = 0"}
    result = graphed(files.problem(**model), files.candidate(**model))
    assert (result.verdict, result.findings[0].mismatches[0].output) == ("wrong", "output of call 3")


def test_what_the_emulation_cannot_record_is_inconclusive(files, graphed):
    raw = "out = torch.empty_like(x)\nctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)\nreturn out * 2"
    result = graphed(files.problem("x * 2"), files.candidate(raw, top="import ctypes"))
    assert result.verdict == "inconclusive"
    assert result.reason.startswith("--graph could not be met: the call does work that an emulated graph cannot record")


def test_a_failure_beside_a_raw_pointer_is_not_blamed_on_the_kernel(files, graphed):
    body = """
        longest = ctypes.c_int64.from_address(lengths.data_ptr()).value
        return (x * (torch.arange(16) < lengths[:, None].clamp(max=longest))).sum(1) / lengths
    """
    result = graphed(files.problem(MEAN, FIXED, args=ARGS), candidate(files, body, top="import ctypes"))
    assert (result.verdict, "takes a raw pointer (file_2.py:" in result.reason) == ("inconclusive", True)


def test_lengths_that_break_a_promise_prove_nothing(files, graphed):
    problem = files.problem(MEAN, f"{FIXED}, torch.tensor([12.0, 5, 9])", args="x, lengths, counts")
    result = graphed(problem, files.candidate(MEAN.replace("/ lengths", "/ counts"), args="x, lengths, counts"))
    assert result.verdict == "inconclusive"
    assert "with other values of lengths, the candidate differs from the reference without" in result.reason


def test_positions_and_offsets_change_too(files, graphed):
    body = "torch.stack([part.sum(0) for part in table[rows].tensor_split(ends[1:-1].tolist())])"
    inputs, args = "torch.randn(9, 4), torch.arange(8), torch.tensor([0, 3, 8])", "table, rows, ends"
    problem, at = files.problem(body, inputs, args=args), "torch.arange(8)"
    summed = f"(({at} >= ends[:-1, None]) & ({at} < ends[1:, None])).float() @ table[{{}}]"
    honest = graphed(problem, files.candidate(summed.format("rows"), args=args))
    assert (honest.verdict, "other lengths, other indices" in line(honest).summary) == ("pass", True)
    stale = candidate(
        files,
        summed.format("self.rows"),
        "self.old.append(self.rows)\n        self.rows = rows + 0",
        top="",
        init="self.rows, self.old = None, []",
        args=args,
    )
    assert graphed(problem, stale).findings[0].case == "graph/indices"


def test_a_length_is_known_through_arithmetic(files, graphed):
    problem = files.problem("x[:, : last.max() + 1].sum(1)", FIXED, args="x, last")
    frozen = candidate(files, "x[:, : self.end].sum(1)", "self.end = last.max().item() + 1", top="", args="x, last")
    assert graphed(problem, frozen).findings[0].case == "graph/lengths"


def test_lengths_also_shrink_after_the_capture(files, graphed):
    body = "(x * (torch.arange(16) < lengths[:, None].clamp(min=self.least))).sum(1) / lengths"
    frozen = candidate(files, body, "self.least = lengths.min().item()", top="")
    assert graphed(files.problem(MEAN, FIXED, args=ARGS), frozen).findings[0].case == "graph/shorter"


BUCKETS = "import kernvet as kv\ndef get_graph():\n    return kv.Graph(buckets=[2, 8], pad={{'x': math.nan, {!r}: 0}})"
APPEND = {"args": "x, slots, cache", "inputs": "torch.randn(5, 16), torch.randperm(9)[:5] + 1, torch.randn(10, 16)"}


@pytest.mark.parametrize(
    ("forward", "wrong"),
    [
        ("cache[slots] = x\nreturn x * 2", None),  # padded rows land in slot 0, which is spare
        ("cache[slots] = x\nreturn x * 2 + 0 * x.sum(0)", "output of call 1"),
        ("cache[slots.clamp(min=1)] = x\nreturn x * 2", "input cache of call 1"),
    ],
)
def test_padding_must_not_reach_live_rows(files, on_each_device, forward, wrong):
    problem = files.problem("cache[slots] = x\nreturn x * 2", top=BUCKETS.format("slots"), **APPEND)
    result = on_each_device(problem, files.candidate(forward, args=APPEND["args"]))
    assert [(f.case, f.mismatches[0].output) for f in result.findings] == ([("graph/padded", wrong)] if wrong else [])
    assert result.reason is None
    assert wrong or "padded batches" in line(result).summary


@pytest.mark.parametrize(("forward", "verdict"), [("x.T * 2", "pass"), ("x.flatten() * 2", "inconclusive")])
def test_the_batch_need_not_be_an_outputs_first_axis(files, graphed, forward, verdict):
    problem = files.problem(forward, top=BUCKETS.format("slots"), **APPEND)
    assert graphed(problem, files.candidate(forward, args=APPEND["args"])).verdict == verdict


def test_a_pad_that_names_no_argument_is_refused(files, graphed):
    problem = files.problem("x * 2", top=BUCKETS.format("slot"), **APPEND)
    with pytest.raises(BadInput, match="names 'slot', and the reference takes x, slots, cache"):
        graphed(problem, files.candidate("x * 2", args=APPEND["args"]))


def test_a_saved_case_is_not_promised_for_a_graph(files, graphed, tmp_path):
    faulty = candidate(files, "x * x.sum().item() / x.sum()", top="", args="x")
    result = graphed(files.problem("x + 0"), faulty, save=str(tmp_path / "saved"))
    assert result.findings[0].saved is None
    assert any(note.startswith("graph/draws could not be saved") for note in result.notes)


# A workspace that a larger eager call replaces

GROWS = "if len(self.space) < x.numel():\n    {}\nspace = self.space[: x.numel()].view_as(x)\n{}"
FRESH, READ, WRITTEN = "self.space = x.new_zeros(x.numel())", "return 2 * x + space", "return space.copy_(x) * 2"
FOR_EACH_SIZE = f"space = self.all[x.shape] = self.all[x.shape] if x.shape in self.all else x * 0\n{WRITTEN}"
WORKSPACES = {
    "read": (GROWS.format(FRESH, READ), "wrong"),
    "written": (GROWS.format(FRESH.replace("numel()", "numel() * 2"), WRITTEN), "wrong"),
    "resized": (GROWS.format("self.space.resize_(x.numel())", WRITTEN), "wrong"),
    "retired": (GROWS.format(f"self.all[len(self.space)] = self.space; {FRESH}", WRITTEN), "pass"),
    "for each size": (FOR_EACH_SIZE, "pass"),
    "locked": (GROWS.format(f"assert not self.all, 'captured'; {FRESH}", f"self.all |= CAPTURED()\n{WRITTEN}"), "pass"),
}
SPACE = {
    "init": "self.all = {}\nself.register_buffer('space', torch.zeros(0), persistent=False)",
    "top": "def CAPTURED():\n    return {0: 0} if torch.cuda.is_current_stream_capturing() else {}",
}


@pytest.mark.parametrize("kind", WORKSPACES)
def test_a_graph_must_not_hold_a_workspace_that_a_larger_call_frees(files, on_each_device, kind):
    body, verdict = WORKSPACES[kind]
    problem = files.problem("2 * x", "torch.randn(ROWS, COLS)", top="ROWS, COLS = 4, 32")
    result = on_each_device(problem, files.candidate(body, **SPACE))
    assert (result.verdict, [f.case for f in result.findings]) == (verdict, ["graph/larger:ROWS"] * (verdict != "pass"))
    assert ("a larger eager call" in line(result).summary) == (kind in ("retired", "for each size"))


def test_a_kernel_for_one_size_is_not_failed_by_the_larger_call(files, graphed):
    problem = files.problem("2 * x", "torch.randn(ROWS, 32)", top="ROWS = 4")
    result = graphed(problem, files.candidate("2 * x[:4] if len(x) < 9 else undefined"))
    assert (result.verdict, any("eager:larger:ROWS" in gap.message for gap in result.unchecked)) == ("pass", True)


def test_a_call_without_sizes_gets_its_batch_repeated():
    class Kernel(torch.nn.Module):
        zeros = torch.zeros(0)

        def forward(self, x, rows):
            if len(self.zeros) < len(x):
                self.zeros = torch.zeros_like(x)
            return x * rows[:, None] + self.zeros[: len(x)]

    verify, x = kv.using(graph=True, probes=["graph"]).verify, torch.arange(32.0).view(4, 8)
    with pytest.raises(kv.Failure) as failed:
        verify(Kernel(), lambda x, rows: x * rows[:, None], x, torch.arange(4))
    (finding,) = failed.value.result.findings
    assert (finding.case, finding.mismatches[-1].output) == ("graph/larger", "the graph")
