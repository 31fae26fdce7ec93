import re

import pytest

SIZES = {"inputs": "torch.randn(ROWS, COLS)", "top": "ROWS = 8\nCOLS = 128"}


@pytest.fixture
def sizes(check, files):
    def run(forward, faulty, problem=SIZES, **settings):
        return check(files.problem(forward, **problem), files.candidate(faulty), probes=("sizes",), **settings)

    return run


@pytest.mark.parametrize(
    ("faulty", "smallest", "pattern"),
    [
        ("x[:, : x.shape[1] // 64 * 64].sum(1)", 1, "COLS % 64 != 0"),
        ("x[:, :256].sum(1)", 257, "COLS > 256"),
        ("x[:, :300].sum(1)", 301, "COLS > 300"),
        ("x[:, : max(x.shape[1] // 32, 1) * 32].sum(1)", 33, "COLS >= 33 and COLS % 32 != 0"),
        ("x[:, : 1 << x.shape[1].bit_length() - 1].sum(1)", 3, "COLS is not a power of two"),
        ("x[:, :32768].sum(1) * (1 + (x.shape[1] > 32768))", 32769, "COLS > 32768"),
    ],
)
def test_the_smallest_failing_size_and_its_pattern(sizes, faulty, smallest, pattern):
    (finding,) = sizes("x.sum(1)", faulty).findings
    assert (finding.verdict, finding.case) == ("fragile", f"sizes/ROWS=1,COLS={smallest}")
    assert finding.pattern.endswith(pattern)
    assert not finding.sizes[0].passes


@pytest.mark.parametrize("name", ["_cols", "items"])
def test_a_size_of_any_name_is_shrunk(sizes, name):
    problem = {"inputs": f"torch.randn(8, {name})", "top": f"{name} = 128"}
    (finding,) = sizes("x.sum(1)", "x[:, :256].sum(1)", problem).findings
    assert f"{name}=257" in finding.case


def test_an_edge_that_depends_on_the_draw_gets_no_pattern(sizes):
    (finding,) = sizes("x.amax(1)", "x[:, :256].amax(1)").findings
    assert finding.pattern is None


def test_a_short_tail_dropped_from_a_long_sum_is_no_rounding(sizes):
    long = {"inputs": "torch.rand(4, COLS)", "top": "COLS = 4096"}
    assert sizes("x.sum(1)", "x[:, : x.shape[1] - (x.shape[1] == 8193)].sum(1)", long).verdict == "fragile"


def test_sizes_that_were_equal_become_unequal(sizes):
    square = {"inputs": "torch.randn(H, W)", "top": "H = 16\nW = 16"}
    (finding,) = sizes("x / x.shape[0]", "x / x.shape[1]", square).findings
    assert len({size.value for size in finding.sizes}) == 2


def test_only_sizes_that_the_reference_accepts_count(sizes):
    halves = "x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 :]"  # broadcasts at 3 columns, by accident
    result = sizes(halves, "x.view(len(x), 2, -1).prod(1)")
    assert (result.verdict, result.refusals) == ("pass", 0)


@pytest.mark.parametrize(("forward", "same"), [("x.sum(1, True).squeeze()", "x.sum(1)"), ("x.var(1)", "x.std(1) ** 2")])
def test_a_size_at_which_the_reference_degenerates_does_not_count(sizes, forward, same):
    assert sizes(forward, same).verdict == "pass"


def test_a_literal_that_the_model_also_holds_is_no_size(sizes):
    assert sizes("x.sum(1) / 64", "x.mean(1)", {"inputs": "torch.randn(8, 64)"}).verdict == "pass"


def test_a_refusal_is_counted_and_is_no_failure(sizes):
    result = sizes("x * 2", "assert x.shape[1] % 64 == 0, 'whole tiles'\nreturn x + x")
    assert result.verdict == "pass"
    assert result.refusals > 3
    assert any("whole tiles" in gap.message for gap in result.unchecked)


def test_a_crash_is_no_refusal(sizes):
    (finding,) = sizes("x * 2", "x + x if x.shape[1] % 2 == 0 else os.abort()", first_failure=True).findings
    assert (finding.verdict, "SIGABRT" in finding.message) == ("fragile", True)


def test_running_out_of_time_on_an_enlarged_case_skips_it(sizes):
    result = sizes("x * 2", "time.sleep(60 * (x.shape[1] > 2**16))\nreturn x + x", timeout=1.0)
    assert result.verdict == "pass"
    assert any("COLS=65537" in gap.message and "too long" in gap.message for gap in result.unchecked)


def test_allow_makes_a_note_of_it(sizes):
    result = sizes("x.sum(1)", "x[:, :256].sum(1)", allow=("sizes",))
    assert (result.verdict, result.findings) == ("pass", ())
    assert any(note.startswith("sizes, allowed") for note in result.notes)


def test_weights_and_the_candidates_own_constants_follow(check, files):
    layer = {"init": "self.fc = nn.Linear(WIDTH, OUT)", "top": "WIDTH = 24\nOUT = 32"}
    problem = files.problem("self.fc(x)", "torch.randn(4, WIDTH)", **layer)
    right = files.candidate("x @ self.fc.weight.T + self.fc.bias", **layer)
    capped = files.candidate("F.linear(x, self.fc.weight, self.fc.bias * (torch.arange(OUT) < 64))", **layer)
    assert check(problem, right, probes=("sizes",)).verdict == "pass"
    assert check(problem, capped, probes=("sizes",)).findings[0].case == "sizes/WIDTH=1,OUT=65"


def test_a_file_that_cannot_be_loaded_twice_gets_a_new_process(check, files):
    once = "assert not hasattr(sys, 'loaded_before')\nsys.loaded_before = True"
    result = check(
        files.problem("x.sum(1)", **SIZES),
        files.candidate("x[:, :256].sum(1)", top=once),
        probes=("sizes",),
        first_failure=True,
    )
    assert (result.verdict, result.refusals) == ("fragile", 0)


def test_what_the_budget_leaves_out_is_listed(check, files):
    many = {"inputs": "torch.randn(A, B, C, D, E, G)", "top": "A, B, C, D, E, G = 2, 4, 2, 4, 6, 8"}
    result = check(files.problem("-x", **many), files.candidate("0 - x"), probes=("sizes",))
    assert any(re.fullmatch(r"sizes: the budget left out [^;]+(; [^;]+){,2}", gap.message) for gap in result.unchecked)


def test_an_init_argument_that_divides_an_axis_is_a_size(check, files):
    model = {"init": "self.window = window", "init_args": "window"}
    problem = files.problem("x[:, : self.window].sum(1)", top="WINDOW = 32", init_inputs="WINDOW", **model)
    tiled = files.candidate("x[:, : self.window // 16 * 16].sum(1)", **model)
    assert check(problem, tiled, probes=("sizes",), first_failure=True).verdict == "fragile"
