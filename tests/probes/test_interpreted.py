"""The probes that only an interpreted Triton kernel meets."""

import pytest

pytest.importorskip("triton")

KERNEL = """
import triton, triton.language as tl

{decorator}
@triton.jit
def kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x_ptr + at, mask=at < n, other=0.0), 0)
    {body}
"""
ATOMIC = "tl.atomic_add(y_ptr, part)"
TUNED = "@triton.autotune([triton.Config({{'BLOCK': b}}) for b in (64, 128)], key=['n']{})"
RESET = TUNED.format(", reset_to_zero=['y_ptr']")
BY_CONFIG = "lambda meta: (triton.cdiv(512, meta['BLOCK']),)"


@pytest.fixture
def judge(check, files):
    def run(body, decorator="", grid="(4,)", **settings):
        launch = f"y = torch.zeros(())\nkernel[{grid}](x, y, 512{'' if decorator else ', 128'})\nreturn y"
        candidate = files.candidate(launch, top=KERNEL.format(decorator=decorator, body=body))
        return check(files.problem("x.sum()"), candidate, probes=("races", "autotune", "compile"), **settings)

    return run


def test_a_sum_that_is_not_atomic_races(judge):
    (finding,) = judge("tl.store(y_ptr, tl.load(y_ptr) + part)").findings
    assert (finding.verdict, finding.probe, "y_ptr" in finding.message) == ("wrong", "races", True)


def test_every_configuration_is_run(judge):
    result = judge(ATOMIC, RESET, BY_CONFIG)
    assert (result.verdict, {p.probe: p.summary for p in result.probes}["autotune"][:16]) == (
        "pass",
        "2 configurations",
    )
    (finding,) = judge(ATOMIC, RESET).findings
    assert (finding.verdict, finding.probe, "64" in finding.message) == ("wrong", "autotune", True)


def test_trial_launches_show_a_missing_reset(judge):
    assert judge(ATOMIC, TUNED.format(""), BY_CONFIG).findings[0].probe == "autotune"


def test_trial_launches_are_made_where_only_compiler_options_differ(judge):
    decorator = "@triton.autotune([triton.Config({{'BLOCK': 64}}, num_warps=w) for w in (4, 8)], key=['n']{})"
    assert judge(ATOMIC, decorator.format(""), BY_CONFIG).findings[0].probe == "autotune"
    assert judge(ATOMIC, decorator.format(", reset_to_zero=['y_ptr']"), BY_CONFIG).verdict == "pass"


FILL = """
import triton, triton.language as tl

@triton.autotune([triton.Config({{'BLOCK': b}}) for b in (64, 128)], key=['n']{})
@triton.jit
def kernel(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at) + {})
"""
ADDS_IF_SMALL = FILL.format(", reset_to_zero=['y']", "(tl.load(y + at) if BLOCK == 64 else 0)")


@pytest.mark.parametrize(
    ("top", "output", "grid", "right"),
    [
        (FILL.format("", 0), "torch.empty_like(x)", "(4,)", False),  # the trial's larger tile fills the rest
        (FILL.format("", 0), "self.kept", "(4,)", False),  # and there it stays
        (FILL.format("", 0), "torch.empty_like(x)", BY_CONFIG, True),
        (ADDS_IF_SMALL, "torch.empty_like(x)", BY_CONFIG, False),  # only tuning resets it
        (ADDS_IF_SMALL, "torch.zeros_like(x)", BY_CONFIG, True),
    ],
)
def test_each_configuration_is_judged_on_a_call_without_trials(check, files, top, output, grid, right):
    launch = f"kernel[{grid}](x, y := {output}, 512)\nreturn y.clone()"
    candidate = files.candidate(launch, top=top, init="self.kept = torch.zeros(8, 64)")
    result = check(files.problem("2 * x"), candidate, probes=("autotune",))
    found = [(finding.case, finding.mismatches[0].output) for finding in result.findings]
    assert (result.verdict, found) == (("pass", []) if right else ("wrong", [("autotune/1", "output of call 2")]))


def test_a_lone_configuration_has_no_trial_launch(judge):
    assert judge(ATOMIC, "@triton.autotune([triton.Config({'BLOCK': 64})], key=['n'])", BY_CONFIG).verdict == "pass"


def test_what_only_the_interpreter_accepts_is_an_error(judge):
    (finding,) = judge(f"for _ in range(n):\n        {ATOMIC}\n        break").findings
    assert (finding.verdict, finding.probe) == ("error", "compile")


def test_a_target_is_built_for(judge):
    result = judge(ATOMIC, target="sm_90")
    assert (result.verdict, {p.probe: p.summary for p in result.probes}["compile"][:17]) == (
        "pass",
        "for sm_90: kernel",
    )


def test_the_interpreter_cannot_show_that_float_atomics_repeat(judge):
    assert judge(ATOMIC, deterministic=True, skip=("sizes",)).verdict == "inconclusive"


MIRRORED = """
import triton, triton.language as tl

@triton.jit
def kernel(x, mid, y):
    at = tl.arange(0, 512)
    tl.store(mid + at, tl.load(x + at))
    tl.store(y + at, tl.load(mid + 511 - at))
"""


def test_a_missing_barrier_races_on_a_target(check, files):
    launch = "y = torch.empty_like(x)\nkernel[(1,)](x, torch.empty_like(x), y)\nreturn y"
    problem, candidate = files.problem("x.flatten().flip(0).view_as(x)"), files.candidate(launch, top=MIRRORED)
    (finding,) = check(problem, candidate, probes=("races",), target="sm_80").findings
    assert (finding.verdict, finding.probe, "no barrier" in finding.message) == ("wrong", "races", True)


def test_a_stride_that_is_assumed_positive_is_left_open_for_a_broadcast(check, files):
    kernel = (
        "import triton, triton.language as tl\n\n@triton.jit\ndef kernel(x, y, down, across, N: tl.constexpr):\n"
        "    tl.assume(down > 0)\n    tl.assume(across > 0)\n    row, i = tl.program_id(0), tl.arange(0, N)\n"
        "    tl.store(y + row * N + i, 2 * tl.load(x + row * down + i * across))\n"
    )
    launch = "y = x.new_empty(x.shape)\nkernel[(len(x),)](x, y, *x.stride(), x.shape[1])\nreturn y"
    result = check(files.problem("2 * x"), files.candidate(launch, top=kernel), probes=("layout",))
    assert result.verdict == "pass"
    assert any("calls 0 positive" in gap.message for gap in result.unchecked)


def test_a_harmless_race_does_not_hide_the_next(check, files):
    kernel = """
        import triton
        import triton.language as tl

        @triton.jit
        def total(x, out, last):
            row, at = tl.program_id(0), tl.arange(0, 64)
            tl.store(last, row)
            tl.store(out + at, tl.load(out + at) + tl.load(x + row * 64 + at))
    """
    forward = "out = x.new_zeros(64)\ntotal[(len(x),)](x, out, x.new_zeros(1).int())\nreturn out"
    (found,) = check(files.problem("x.sum(0)"), files.candidate(forward, top=kernel), probes=("races",)).findings
    assert (found.verdict, found.case) == ("wrong", "races/1")
