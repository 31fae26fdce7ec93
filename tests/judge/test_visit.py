"""Sizes that cannot be run whole are visited: on blank memory, with a sample of each launch's programs."""

import pytest

from kernvet.backends.samples import chosen

SIZES = "ROWS, COLS = 131072, 4096"
KERNEL = """
import triton, triton.language as tl

@triton.jit
def k(x, y, table, n, rows, B: tl.constexpr):
    c = tl.program_id(1) * B + tl.arange(0, B)
    row = tl.program_id(0).to(tl.int64)
    {}
"""
COPY = "tl.store(y + row * n + c, tl.load(x + {} * n + c, c < n) * 2, c < n)"
RIGHT = COPY.format("row")
LAUNCH = """
x = {x}.contiguous()
y = torch.empty_like(x)
k[({rows}, triton.cdiv(x.shape[1], 1024))](x, y, {table}, x.shape[1], len(x), {block})
return {y}
"""


@pytest.fixture(scope="module")
def problems():
    """The oracle keeps its cases for as long as the file is the same."""
    return {}


@pytest.fixture
def judged(check, files, problems):
    def run(body=RIGHT, *, reference="x * 2", sizes=SIZES, probes=("full",), init="pass", **launch):
        settings = launch.pop("settings", {})
        launch = {"x": "x", "rows": "len(x)", "table": "None", "block": 1024, "y": "y"} | launch
        problem = files.problem(reference, "torch.randn(ROWS, COLS)", top=sizes, init=init)
        problem = problems.setdefault((reference, sizes, init), problem)
        candidate = files.candidate(LAUNCH.format(**launch), top=KERNEL.format(body), init=init)
        return check(problem, candidate, probes=probes, **settings)

    return run


def test_a_sample_has_the_ends_the_corners_and_the_edges():
    sample = chosen((100_000, 3))
    assert sample[:2] == [299_999, 0] and {99_999, 200_000, 2**15, 2**16} < set(sample) and max(sample) < 300_000
    assert sorted(chosen((2, 2))) == [0, 1, 2, 3]


def test_a_right_kernel_passes_and_is_told_how_little_was_seen(judged):
    result = judged(sizes="ROWS, COLS = 2**24, 4096")  # 275 GB
    assert (result.verdict, result.visited, result.reduced["ROWS"]["given"]) == ("pass", True, 2**24)
    (left,) = (each.message for each in result.unchecked if each.code == "given-size")
    assert "of 67,108,864 programs ran within bounds" in left and "values held" in left


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ({"body": COPY.format("row.to(tl.int16).to(tl.int64)")}, "wrong", "load out of bounds"),
        ({"body": COPY.format("row % 65536")}, "wrong", "a program that was sampled wrote wrong values"),
        ({"rows": "min(len(x), 65535)"}, "wrong", "at most 268,431,360 of 536,870,912 elements"),
        ({"block": "1024 if len(x) < 9999 else 2**21"}, "error", "does not compile"),
        ({"x": "x.view(min(len(x), 9999), -1)"}, "error", "invalid for input of size"),
    ],
    ids=["narrow index", "wrapped row", "clamped grid", "block", "host"],
)
def test_a_fault_of_the_given_size_alone(judged, pasted, fault, verdict, words):
    result = judged(**fault)
    assert (result.verdict, [found.probe for found in result.findings]) == (verdict, ["full"])
    assert words in result.findings[0].message
    if result.findings[0].mismatches:
        assert result.findings[0].mismatches[0].index[0] >= 65536 and pasted(result.findings[0].replay).exit_code == 1


STRIDING = "for row in range(row, rows, tl.num_programs(0)):\n        " + RIGHT
BY_A_TABLE = COPY.format("(tl.load(table + row) - 1)")
BY_A_FLOAT = COPY.format("(tl.load(table + row).to(tl.int64) - 1)")
PLACES = "(x[:, 0] * 0 + 1).cumsum(0)"


@pytest.mark.parametrize(
    "kernel",
    [
        {"body": STRIDING, "rows": "min(len(x), 65535)"},
        {"body": BY_A_TABLE, "table": f"{PLACES}.long()"},
        {"body": BY_A_FLOAT, "table": PLACES},
        {"rows": "len(x) if x.abs().max().item() else 1"},
        {"rows": "len(x) if any(x[:4, 0].tolist()) else 1"},
        {"x": "x.neg()", "y": "y.neg_()"},
        {"reference": "x * 2 + 0 * self.w", "init": "self.w = nn.Parameter(torch.randn(COLS))"},
    ],
    ids=["grid stride", "integer table", "float table", "item", "tolist", "torch around it", "weights"],
)
def test_blank_memory_raises_no_false_alarm(judged, kernel):
    assert judged(**kernel).verdict == "pass"


@pytest.mark.parametrize("factor", ["(row + 1) / rows", "(1 + (row // 70000))"])
def test_a_reference_that_goes_by_an_items_place_gives_no_values(judged, factor):
    same = factor.replace("rows", "len(x)").replace("row", "torch.arange(len(x))[:, None]")
    result = judged(RIGHT.replace("* 2", f"* {factor}"), reference=f"x * {same}")
    assert result.verdict == "pass" and "no value was judged" in result.unchecked[0].message


def test_an_offset_that_wraps_after_a_label_was_loaded(check, files):
    inputs, sizes = "torch.randn(ROWS, COLS), torch.randint(COLS, (ROWS,))", "ROWS, COLS = 2**20, 4096"
    problem = files.problem("x.gather(1, at[:, None])[:, 0]", inputs, args="x, at", top=sizes)
    body = "tl.store(y + row, tl.load(x + row.to(tl.int32) * n + tl.load(table + row)))"
    forward = "y = x.new_empty(len(x))\nk[(len(x),)](x, y, at, x.shape[1], 0, 1)\nreturn y"
    result = check(problem, files.candidate(forward, args="x, at", top=KERNEL.format(body)), probes=("full",))
    assert result.verdict == "wrong" and "out of bounds" in result.findings[0].message


def test_nothing_large_is_made_for_real(check, files, tmp_path):
    def noting(size):
        return f"(print({size}, file=open({str(tmp_path / 'sizes')!r}, 'a')) or {size})"

    top, launch = (
        "import numpy\nROWS, COLS = 4, 64",
        {"x": "x", "rows": "len(x)", "table": None, "block": 1024, "y": "y"},
    )
    inputs = f"torch.from_numpy(numpy.ones((min(99, {noting('ROWS')}), COLS), 'float32')) * torch.randn(ROWS, COLS)"
    candidate = files.candidate(LAUNCH.format(**launch), top=KERNEL.format(RIGHT))
    assert check(files.problem("x * 2", inputs, top=top), candidate, probes=("limits",)).verdict == "pass"
    assert max(map(int, (tmp_path / "sizes").read_text().split())) < 99
    copied = f"ROWS, COLS = 4, 64\nSPARE = torch.ones(ROWS, COLS)\n{KERNEL.format(RIGHT)}"
    pair = (
        files.problem("x * 2", "torch.randn(ROWS, COLS)", top=top),
        files.candidate(LAUNCH.format(**launch), top=copied),
    )
    assert check(*pair, probes=("limits",), require=("large",), memory_limit=1.0).verdict == "pass"


def test_a_workspace_may_be_resized(check, files):
    candidate = files.candidate("x + 1 + self.spare.resize_(64).zero_()", init="self.spare = torch.zeros(1)")
    assert check(files.problem("x + 1"), candidate, probes=("values",)).verdict == "pass"


def test_32_bit_offsets_are_the_limit_large(judged, pasted):
    narrow, small = RIGHT.replace("row", "row.to(tl.int32)"), {"sizes": "ROWS, COLS = 4, 64", "probes": ("limits",)}
    results = [judged(body, **small) for body in (narrow, RIGHT)]
    assert [(r.verdict, [limit.name for limit in r.limits]) for r in results] == [("pass", ["large"]), ("pass", [])]
    assert pasted(results[0].limits[0].replay).exit_code == 1
    assert judged(narrow, settings={"require": ("large",)}, **small).verdict == "fragile"


def test_a_size_that_is_too_slow_is_visited(judged):
    result = judged(COPY.format("row.to(tl.int16).to(tl.int64)"), sizes="ROWS, COLS = 4, 64", probes=("sizes",))
    assert result.verdict == "fragile" and "out of bounds" in result.findings[0].message


def test_an_in_place_reference_is_run_at_the_given_size(check, files):
    problem = files.problem("x.mul_(2)\nreturn x + 1", "torch.randn(ROWS, 2048)", top="ROWS = 4096")
    forwards = [f"y = x * 2 + 1\nx[:{rows}] *= 2\nreturn y" for rows in ("", 4000)]
    right, wrong = (check(problem, files.candidate(forward), probes=("full",)) for forward in forwards)
    assert (right.verdict, right.reduced, wrong.verdict, wrong.findings[0].probe) == ("pass", None, "wrong", "full")
