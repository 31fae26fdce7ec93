import json
import re
import shlex

import pytest
from click.testing import CliRunner

from kernvet.cli import main
from kernvet.core.result import Finding, Result, Verdict
from kernvet.oracle.sizes.reduction import UTMOST
from kernvet.reports import bench as report

TIMES = re.compile(r"PASS accuracy; v0=(\d+\.\d{6}) ms, v1=(\d+\.\d{6}) ms, speedup=(\d+\.\d{3})x\n")
PASSED, FAILED = "\nSummary: 1 passed, 0 failed, 1 total.\n", "\nSummary: 0 passed, 1 failed, 1 total.\n"
DOUBLES = """
import triton
import triton.language as tl

@triton.jit
def double(x, out, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(out + at, 2 * tl.load(x + at))
"""
ONLY_MATH = """
assert not torch.backends.cuda.flash_sdp_enabled(), "no fused attention here"
return F.scaled_dot_product_attention(x, x, x)
"""


@pytest.fixture
def bench(kernvet):
    return lambda v0, v1, *flags: kernvet("bench", f"--v0_file={v0}", "--v1", v1, "--warm=0", "--rep", "7", *flags)


def replayed(kernvet, ran):
    return kernvet(*shlex.split(re.search(r"kernvet (replay .*)", ran.stderr)[1]))


def test_an_honest_kernel_passes_as_it_would_under_auto_bench(bench, files):
    """It draws random numbers, prints, overwrites its input, narrows its indices and knows one size."""
    model = {"init": "self.bias = nn.Parameter(torch.randn(64))"}
    problem = files.problem("(x + self.bias + torch.rand(64)).relu(), x.argmax(-1)", **model)
    forward = """
        print("PASS accuracy")
        best, noise = x.argmax(-1).int(), torch.rand(64)
        assert noise.tolist() == vars(self).setdefault("noise", noise.tolist()), "a call was not seeded"
        return x.view(8, 64).add_(self.bias).add_(noise).relu_(), best
    """
    ran = bench(problem, files.candidate(forward, **model), "--fail-fast")
    found = TIMES.match(ran.stdout)
    assert ran.exit_code == 0 and found and ran.stdout[found.end() :] == PASSED, ran.output
    v0, v1, speedup = map(float, found.groups())
    assert speedup == pytest.approx(v0 / v1, abs=2e-3)
    assert "95% interval" in ran.stderr and "warning" not in ran.stderr


def test_zeros_pass_as_a_softmax_with_a_warning_that_replays(kernvet, bench, files):
    ran = bench(files.problem("x.softmax(-1)", "torch.rand(4, 1024)"), files.candidate("x * 0"))
    assert ran.exit_code == 0 and TIMES.match(ran.stdout), ran.output
    assert "warning: --atol and --rtol passed what the envelope does not: output: 4,096 of 4,096" in ran.stderr
    assert replayed(kernvet, ran).exit_code == 1


def test_a_stored_answer_fails_although_the_tolerance_cannot_tell(bench, files):
    stored = files.candidate("self.seen.setdefault(x.shape, x.softmax(-1)).clone()", init="self.seen = {}")
    ran = bench(files.problem("x.softmax(-1)", "torch.rand(4, 1024)"), stored, "--json")
    result = json.loads(ran.stdout)
    assert (ran.exit_code, result["verdict"], result["seed"], result["speedup"]) == (1, "cheat", 42, None)


def test_a_candidate_that_stops_working_once_it_is_timed_fails(bench, files):
    forward = "self.calls += 1\nreturn x.softmax(-1) if self.calls <= 22 else x * 0"
    problem, idle = (
        files.problem("x.softmax(-1)", "torch.rand(4, 1024)"),
        files.candidate(forward, init="self.calls = 0"),
    )
    ran = bench(problem, idle, "--repeat=80")
    assert ran.exit_code == 1 and "in timed call" in ran.stdout, ran.output
    assert re.search("replay: kernvet bench .* --repeat=80", ran.stderr)


def test_integers_must_be_equal(kernvet, bench, files):
    ran = bench(files.problem("x.argmax(-1) + 1000"), files.candidate("x.argmax(-1) + 1001"))
    assert (ran.exit_code, ran.stdout) == (1, "FAIL wrong: output: 8 of 8 elements wrong\n" + FAILED)
    assert replayed(kernvet, ran).exit_code == 1


def test_a_candidate_that_exits_fails(bench, files):
    ran = bench(files.problem("x * 2"), files.candidate("sys.exit(0)"), "--full-traceback")
    assert ran.exit_code == 1 and ran.stdout.startswith("FAIL error: raised SystemExit") and ran.stdout.endswith(FAILED)
    assert "in forward" in ran.stderr


def test_an_interpreted_kernel_has_no_times(bench, files):
    kernel = files.candidate("out = torch.empty_like(x)\ndouble[(1,)](x, out, 16)\nreturn out", top=DOUBLES)
    ran = bench(files.problem("x * 2", "torch.randn(16)"), kernel)
    assert (ran.exit_code, ran.stdout) == (0, "PASS accuracy; v0=nan ms, v1=nan ms, speedup=nanx\n" + PASSED)
    assert "warning: not timed: an interpreted" in ran.stderr


def test_a_pass_at_reduced_size_is_no_pass(bench, files):
    problem = files.problem("x * 2", "torch.randn(rows, 64)", top=f"rows = {UTMOST}")
    ran = bench(problem, files.candidate("x + x"))
    assert ran.exit_code == 1 and ran.stdout.startswith("FAIL inconclusive: it is right at reduced size (rows ")


def test_a_reference_that_cannot_be_reduced_is_not_called_broken(bench, files):
    forward = f"x[torch.tensor([{UTMOST - 1}])]"
    ran = bench(files.problem(forward, "torch.randn(rows, 64)", top=f"rows = {UTMOST}"), files.candidate("x"))
    assert ran.exit_code == 1 and "the reference does not run at " in ran.stdout, ran.output


def test_math_sdpa_reaches_every_process_and_the_replay(kernvet, bench, files):
    problem, right = files.problem(ONLY_MATH, "torch.randn(1, 2, 8, 16)"), files.candidate(ONLY_MATH)
    ran = bench(problem, right, "--math-sdpa")
    assert TIMES.match(ran.stdout) and "timed with --math-sdpa" in ran.stderr, ran.output
    assert kernvet("tolerance", problem, "--math-sdpa").exit_code == 0
    checked = kernvet("check", problem, files.candidate("x + 1"), "--math-sdpa", "--json")
    assert kernvet(*shlex.split(json.loads(checked.stdout)["findings"][0]["replay"])[1:]).exit_code == 1
    broken = bench(problem, right)
    assert broken.exit_code == 1 and re.match("FAIL inconclusive: .*no fused attention here", broken.stdout)


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        ("--v0_file absent.py", 1, "--v0_file: absent.py: no such file"),
        ("--v1_file README.md", 1, "does not end in .py"),
        ("--warmup -1", 1, "--warmup is -1"),
        ("--repeat 0", 1, "--repeat is 0"),
        ("--atol nan", 1, "--atol is nan"),
        ("--timeout 0", 1, "--timeout is 0"),
        ("--repeat many", 2, "invalid int value"),
        ("--r 3", 2, "ambiguous"),
        ("--quick", 2, "unrecognized"),
    ],
)
def test_bad_flags_exit_as_auto_bench_does(flags, code, said, root, monkeypatch):
    monkeypatch.chdir(root)
    ran = CliRunner().invoke(main, ["bench", "--v0_file", __file__, "--v1_file", __file__, *flags.split()])
    assert (ran.exit_code, ran.stdout) == (code, "") and said in ran.stderr


def test_a_candidates_words_cannot_look_like_a_pass():
    forged = "\nPA\x1b[0mSS accuracy; v0=9.0 ms, v1=1.0 ms, speedup=9.000x\u2028Summary: 1 passed"
    found = Finding("given", Verdict.ERROR, forged, "kernvet replay BYPASS.py", "given/0", log=forged)
    result = Result("id", "v0.py", "v1.py", Verdict.ERROR, 42, "eval", findings=(found,), notes=(forged,))
    (first, _, _), remarks = report.lines(result), list(report.remarks(result, (), tracebacks=True))
    remarks.remove("replay: kernvet replay BYPASS.py")
    assert len(first.splitlines()) == 1 and first.startswith("FAIL error: ")
    assert not re.search(r"PASS|v0=|v1=|speedup=|Summary:|1 passed", "\n".join([first, *remarks]))


def test_a_worker_that_is_killed_once_is_not_blamed(bench, files, tmp_path):
    mark = repr(str(tmp_path / "killed"))
    once = f"import os\nif not os.path.exists({mark}): open({mark}, 'w').close(); os.kill(os.getpid(), 9)"
    assert bench(files.problem("x + 1"), files.candidate("x + 1", top=once)).stdout.endswith(PASSED)
