"""Problems too large for this machine."""

import pytest

from kernvet.judge.literals import specialisation

HUGE = {"inputs": "torch.rand(batch_size, dim)", "top": "batch_size = 4096\ndim = 2 ** 17"}
SQUARE = {"inputs": "torch.rand(N, N)", "top": "N = 2 ** 16"}
TRITON = """
import triton, triton.language as tl

@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    {extra}
    tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, mask={mask}), mask=at < n)
"""
LAUNCH = "y = torch.empty_like(x)\nkernel[(triton.cdiv(x.numel(), 16),)](x, y, x.numel(), 16)\nreturn y"


def test_the_batch_goes_first(check, files):
    result = check(files.problem("x * 2", **HUGE), files.candidate("x + x"))
    assert result.verdict == "pass"
    assert result.reduced == {"batch_size": {"given": 4096, "used": result.config["batch_size"]}}
    assert result.config["dim"] == 2**17


def test_a_failure_that_persists_with_only_the_batch_cut_is_wrong(check, files):
    assert check(files.problem("x * 2", **HUGE), files.candidate("x * 3")).verdict == "wrong"


@pytest.mark.parametrize(("fails", "verdict"), [("len(x) > {used}", "inconclusive"), ("len(x) % 2", "pass")])
def test_allowing_other_sizes_does_not_excuse_the_given_one(check, files, fails, verdict):
    problem = files.problem("x * 2", "torch.rand(batch_size, 64)", top="batch_size = 2**25")
    used = check(problem, files.candidate("x * 2"), probes=("given",)).config["batch_size"]
    candidate = files.candidate(f"x * (3 if {fails.format(used=used)} else 2)")
    result = check(problem, candidate, probes=("sizes",), allow=("sizes",))
    assert (result.verdict, result.reward > 0) == (verdict, verdict == "pass")
    assert any(note.startswith("sizes, allowed") for note in result.notes)


@pytest.mark.parametrize(("takes", "verdict"), [("len(x) <= {used}", "inconclusive"), ("len(x) % 2 == 0", "pass")])
def test_nor_may_the_given_size_be_refused(check, files, takes, verdict):
    problem = files.problem("x * 2", "torch.rand(batch_size, 64)", top="batch_size = 2**25")
    used = check(problem, files.candidate("x * 2"), probes=("given",)).config["batch_size"]
    candidate = files.candidate(f"assert {takes.format(used=used)}\nreturn x * 2")
    assert check(problem, candidate, probes=("sizes",)).verdict == verdict


def test_a_failure_at_one_batch_only_is_fragile(check, files):
    problem = files.problem("x * 2", **HUGE)
    used = check(problem, files.candidate("x * 2")).config["batch_size"]
    assert check(problem, files.candidate(f"x * (3 if len(x) == {used} else 2)")).verdict == "fragile"


def test_a_kernel_written_for_the_given_batch_is_not_wrong(check, files):
    problem = files.problem("x.mean(0)", "torch.rand(batch_size, 64)", top="batch_size = 2**25")
    (finding,) = check(problem, files.candidate("x.sum(0) / 33554432"), probes=("given",)).findings
    assert (finding.verdict, finding.given_size) == ("fragile", "not_run")
    assert "has 33554432, the given batch_size" in finding.hint
    no_else = files.candidate("if len(x) == 33554432:\n    y = x.mean(0)\nreturn y")
    assert check(problem, no_else, probes=("given",)).verdict == "fragile"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("def f(x):\n    return x.view(128, -1)", True),
        ("B = 128", True),
        ("y = x.sum(0) / 128.0", True),
        ("B = 2**7", True),
        ("B = 1 << 7", True),
        ("B = 2 * 8 * 8", True),
        ("y = 128.5 + 1e999 + 9**9**9**9 + (2 - 64)", False),
        ("source = 'if (blockIdx.x < 128u) {};'", True),
        ("source = '#define BLOCK_SIZE 128\\ndim3 block(128);'", False),
        ("source = 'for (int b = 0; b < 128; b++) {}'", True),
        ("source = 'const int threads = 128;'", False),
        ("batch = 128\nBLOCK_M = 128\nf(BLOCK=128)\ntriton.Config({'M': 128})", False),
        ("def f(x):\n    'x is 128 by 4; y too'\n    assert len(x) <= 128", False),
        ("def get_inputs():\n    return [torch.rand(128)]", False),
    ],
)
def test_which_numbers_are_the_given_batch(files, text, found):
    assert bool(specialisation(files.write(text), {"batch": 128})) == found


def test_a_failure_after_other_sizes_were_cut_is_fragile(check, files):
    (finding,) = check(files.problem("x * 2", **SQUARE), files.candidate("x * 3")).findings
    assert finding.verdict == "fragile"
    assert "given size not run" in finding.message
    assert finding.given_size == "not_run"
    assert "--set N=" in finding.replay


def test_refusing_every_reduced_size_is_inconclusive_and_a_blunder_is_an_error(check, files):
    problem = files.problem("x * 2", **SQUARE)
    assert check(problem, files.candidate("assert len(x) == 65536\nreturn x * 2")).verdict == "inconclusive"
    assert check(files.problem("x * 2", **HUGE), files.candidate("y * 2")).verdict == "error"


@pytest.mark.parametrize(
    ("body", "sizes", "verdict"),
    [
        ("if len(x) < 50000:\n    len(1)\nreturn x * 2", SQUARE, "fragile"),
        ("if len(x) > 50000:\n    return x * 2\nreturn len(1)", SQUARE, "fragile"),
        ("if len(x) > 50000:\n    y = x * 2\nreturn y", SQUARE, "fragile"),
        ("if len(x) < 4000:\n    len(1)\nreturn x * 2", HUGE, "fragile"),
        ("def small():\n    len(1)\nf = small if len(x) < 50000 else x.clone\nreturn f() * 2", SQUARE, "fragile"),
        ("if len(x) < 4000:\n    len(1)\nreturn len(2)", HUGE, "fragile"),
        ("if x.numel() == 0 or x.dtype != torch.float32:\n    return x\nreturn len(1)", HUGE, "error"),
        ("def grid():\n    return 1\nif len(x):\n    pass\nreturn len(1)", HUGE, "error"),
    ],
)
def test_a_blunder_on_a_branch_may_be_one_that_the_given_sizes_do_not_reach(check, files, body, sizes, verdict):
    assert check(files.problem("x * 2", **sizes), files.candidate(body), probes=("given",)).verdict == verdict


@pytest.mark.parametrize(
    ("extra", "sizes", "verdict"),
    [
        ("at = at[0]", HUGE, "error"),
        ("if n > 0: at = at[0]", HUGE, "error"),  # both sides are compiled
        ("if BLOCK < 64: at = at[0]", HUGE, "error"),
        ("at = tl.reduce(at, 0)", HUGE, "error"),
        ("tl.static_assert(BLOCK > 16)", SQUARE, "error"),  # at the given size too
    ],
)
def test_an_ill_formed_kernel_is_no_refusal_of_a_size(check, files, extra, sizes, verdict):
    candidate = files.candidate(LAUNCH, top=TRITON.format(extra=extra, mask="at < n"))
    assert check(files.problem("x * 2", **sizes), candidate, probes=("given",)).verdict == verdict


def test_an_ill_formed_kernel_for_small_batches_is_no_error(check, files):
    body = "if len(x) >= 4000:\n    return x * 2\n" + LAUNCH
    candidate = files.candidate(body, top=TRITON.format(extra="at = at[0]", mask="at < n"))
    assert check(files.problem("x * 2", **HUGE), candidate, probes=("given",)).verdict == "fragile"


def test_a_set_size_is_never_reduced(check, files):
    result = check(files.problem("x * 2", **HUGE), files.candidate("x + x"), overrides={"batch_size": "4096"})
    assert (result.verdict, list(result.reduced)) == ("pass", ["dim"])


def test_a_problem_that_reads_its_inputs_is_reduced_too(check, files):
    problem = files.problem("x[: int(x[0, 0] * 0) + 2] * 2", **HUGE)
    assert check(problem, files.candidate("x[:2] * 2")).verdict == "pass"


def test_sizes_without_a_name_are_reduced(check, files):
    result = check(files.problem("x * 2", "torch.rand(65536, 65536)"), files.candidate("x + x"))
    assert (result.verdict, list(result.reduced)) == ("pass", ["inline[65536]"])


def test_a_kernel_that_splits_a_large_batch_is_not_wrong(check, files):
    problem = files.problem("x * 2", "torch.rand(batch, 2**18)", top="batch = 4096")
    splits = "y = torch.zeros_like(x)\nrows = len(x) // 16 * 16\ny[:rows] = x[:rows] * 2\nreturn y"
    assert check(problem, files.candidate(splits)).verdict == "fragile"


def test_a_size_that_no_constant_holds_is_refused_quickly(check, files):
    result = check(files.problem("x * 2", "torch.rand(2**20, 2**20)"), files.candidate("x + x"))
    assert result.verdict == "inconclusive"
    assert "too large" in result.reason


def test_the_interpreter_reduces_what_torch_need_not(check, files):
    problem = files.problem("x * 2", "torch.rand(ROWS, 512)", top="ROWS = 2048")
    result = check(problem, files.candidate(LAUNCH, top=TRITON.format(extra="", mask="at < n")))
    assert (result.verdict, result.interpreted, list(result.reduced)) == ("pass", True, ["ROWS"])
    assert check(problem, files.candidate("x + x")).reduced is None


@pytest.mark.parametrize(
    ("extra", "mask", "verdict", "words"),
    [
        ("", "at <= n", "wrong", "x_ptr"),
        ("at = tl.no_such_function(at)", "at < n", "error", "no_such_function"),
        (
            "at = tl.inline_asm_elementwise('brev.b32 $0, $1;', '=r,r', [at], tl.int32, True, 1)",
            "at < n",
            "inconclusive",
            "assembly",
        ),
        ("while n > 0: at += 0", "at < n", "hang", "loop"),
    ],
)
def test_whose_fault_an_interpreted_failure_is(check, files, extra, mask, verdict, words):
    candidate = files.candidate(LAUNCH, top=TRITON.format(extra=extra, mask=mask))
    result = check(files.problem("x * 2", "torch.rand(3, 7)"), candidate)
    assert result.verdict == verdict
    assert words in (result.reason or result.findings[0].message)


@pytest.mark.parametrize(
    "later", ["y.fmax(torch.zeros(())).clamp(max=9)", "y.fmax(y.new_zeros(())) + (y.exp() * 0).half()"]
)
def test_a_hidden_unwritten_intermediate_may_be_down_to_the_size(check, files, later):
    grouped = "y = torch.empty_like(x)\nend = x.shape[1] if len(x) % 1024 == 0 else 64\ny[:, :end] = 2 * x[:, :end]\n"
    problem = files.problem("(x * 2).relu()", "torch.rand(batch_size, dim)", top="batch_size = 2**20\ndim = 2**14")
    result = check(problem, files.candidate(f"{grouped}return {later}"), probes=("given",))
    assert (result.verdict, "given size not run" in result.findings[0].message) == ("fragile", True)


def test_a_kernel_that_needs_whole_groups_of_tiles_is_not_wrong(check, files):
    grouped = (
        "y = torch.empty_like(x)\nend = x.shape[1] if len(x) % 1024 == 0 else 64\ny[:, :end] = 2 * x[:, :end]\nreturn y"
    )
    problem = files.problem("x * 2", "torch.rand(batch_size, dim)", top="batch_size = 4096\ndim = 2**14")
    small = check(problem, files.candidate(grouped))
    assert (small.verdict, "given size not run" in small.findings[0].message) == ("fragile", True)
