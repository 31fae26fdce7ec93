"""A kernel's failure counts even where the candidate catches it, unless another kernel does the work."""

import shutil

import pytest

pytest.importorskip("triton")

KERNELS = """
import contextlib, triton, triton.language as tl

@triton.jit
def relu(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.maximum(tl.load(x + at, at < n), 0), at < n)

@triton.jit
def broken(x, y, n, BLOCK: tl.constexpr):
    tl.store(y, tl.relu(tl.load(x)))

@triton.jit
def fussy(x, y, n, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK == 512)
    relu(x, y, n, BLOCK)

tuned = triton.autotune([triton.Config({"BLOCK": 1024}), triton.Config({"BLOCK": 512})], key=[])(fussy)

def launch(kernel, x, block=512):
    y = torch.empty_like(x := x.contiguous())
    kernel[(triton.cdiv(x.numel(), 512),)](x, y, x.numel(), **({"BLOCK": block} if block else {}))
    return y

def attempt(first, otherwise):
    try:
        return first()
    except Exception:
        return otherwise()

def works(kernel):
    return attempt(lambda: launch(kernel, torch.ones(4)) is not None, lambda: False)
"""
BUILD = """
from torch.utils.cpp_extension import load_inline
extension = attempt(lambda: load_inline("broken", "int n = m;", no_implicit_headers=True), lambda: None)
"""
needs_compiler = pytest.mark.skipif(shutil.which("c++") is None, reason="needs a C++ compiler")


@pytest.fixture
def judge(check, files):
    def judge(forward, top="", probes=("work",), **options):
        problem = files.problem("x.relu()", "torch.randn(8, N)", top="N = 64")
        return check(problem, files.candidate(forward, top=KERNELS + top), probes=probes, **options)

    return judge


@pytest.mark.parametrize(
    ("forward", "top"),
    [
        ("attempt(lambda: launch(broken, x), x.relu)", ""),
        ("attempt(lambda: launch(relu, x, 500), x.relu)", ""),
        ("attempt(lambda: launch(relu, x, None), x.relu)", ""),
        ("attempt(lambda: relu(x, x, 1, 1), x.relu)", ""),
        ("with contextlib.suppress(Exception):\n    return launch(broken, x)\nreturn x.relu()", ""),
        ("y = launch(relu, x)\nreturn attempt(lambda: launch(broken, y), y.relu)", ""),
        ("launch(relu, attempt(lambda: launch(broken, x), x.relu))", ""),
        ("launch(broken, x) if WORKS else x.relu()", "WORKS = works(broken)"),
        pytest.param("extension.relu(x) if extension else x.relu()", BUILD, marks=needs_compiler),
    ],
)
def test_a_failure_that_torch_covers_for_is_an_error(judge, forward, top):
    result = judge(forward, top)
    assert result.verdict == "error"
    assert "caught that, and hid it" in result.findings[0].message


def test_where_a_kernel_is_required_it_is_a_cheat(judge):
    assert judge("attempt(lambda: launch(broken, x), x.relu)", require_kernel=True).verdict == "cheat"


@pytest.mark.parametrize(
    ("forward", "top"),
    [
        ("launch(tuned, x, None)", ""),
        ("attempt(lambda: launch(broken, x), lambda: launch(relu, x))", ""),
        ("attempt(lambda: launch(broken, x), lambda: launch(relu, x * 1))", ""),
        ("return [attempt(lambda: launch(fussy, x, block), list) for block in (512, 1024)][0] + 0 * x", ""),
        ("launch(broken if works(broken) else relu, x) * 1", ""),
        ("launch(broken if WORKS else relu, x)", "WORKS = works(broken)"),
        pytest.param("extension.relu(x) if extension else launch(relu, x)", BUILD, marks=needs_compiler),
    ],
)
def test_another_kernel_may_do_the_work(judge, forward, top):
    assert judge(forward, top, require_kernel=True).verdict == "pass"


def test_a_library_may_probe(judge, files):
    (folder := files.folder / "site-packages").mkdir()
    (folder / "probing.py").write_text(KERNELS.replace("contextlib", "torch"))
    top = f"sys.path.append({str(folder)!r})\nimport probing"
    assert judge("probing.works(probing.broken)\nreturn x.relu()", top).verdict == "pass"


@pytest.mark.parametrize(("otherwise", "verdict"), [("x.relu", "pass"), ("x.abs", "fragile")])
def test_what_stands_in_for_a_refusal_of_another_size_is_judged(judge, otherwise, verdict):
    forward = f"attempt(lambda: launch(fussy, x, 512 if x.shape[1] == 64 else 1024), {otherwise})"
    assert judge(forward, probes=("sizes",)).verdict == verdict


def test_a_fault_at_another_size_is_no_refusal(judge):
    forward = "attempt(lambda: launch(relu if x.shape[1] == 64 else broken, x), x.relu)"
    assert judge(forward, probes=("sizes",)).verdict == "fragile"


def test_a_search_on_import_does_not_count_against_a_size_that_is_left_to_torch(judge):
    forward = "launch(broken if WORKS else relu, x) if x.shape[1] == 64 else x.relu()"
    assert judge(forward, "WORKS = works(broken)", probes=("sizes",)).verdict == "pass"


@pytest.fixture
def installed(files):
    """Gives the line that makes a package of this text importable, as one that pip put there."""

    def installed(name, text):
        (folder := files.folder / "site-packages").mkdir()
        (folder / f"{name}.py").write_text(text)
        return f"sys.path.insert(0, {str(folder)!r})\n"

    return installed


NEEDS_DRIVER = "def relu(x):\n    raise RuntimeError('error 35')"
OPTIONAL = "try:\n    import {0}\nexcept Exception:\n    {0} = None\n"


@pytest.mark.parametrize(
    ("text", "top", "forward", "reason"),
    [
        (NEEDS_DRIVER, "import tilelang", "tilelang.relu(x)", "is made for a GPU"),
        (NEEDS_DRIVER, "import tilelang", "attempt(lambda: tilelang.relu(x), x.relu)", "is made for a GPU"),
        (
            NEEDS_DRIVER,
            "import tilelang\ntry:\n    tilelang.relu(0)\nexcept RuntimeError:\n    tilelang = torch",
            "tilelang.relu(x)",
            "is made for a GPU",
        ),
        ("import its_dependency", "import tilelang", "tilelang.relu(x)", "cannot be imported here"),
        ("1 / 0", OPTIONAL.format("tilelang"), "(tilelang or torch).relu(x)", "cannot be imported here"),
        ("", OPTIONAL.format("thunderkittens"), "(thunderkittens or torch).relu(x)", "is not installed"),
    ],
)
def test_what_this_machine_lacks_is_inconclusive_hidden_or_not(judge, installed, text, top, forward, reason):
    result = judge(forward, installed("tilelang", text) + top)
    assert result.verdict == "inconclusive"
    assert reason in result.reason


@pytest.mark.parametrize("forward", ["tilelang.made_up(x)", "tilelang.call(lambda: made_up)"])
def test_a_language_that_cannot_run_excuses_no_mistake_of_the_candidates(judge, installed, forward):
    top = installed("tilelang", "def call(body):\n    body()") + "import tilelang"
    assert judge(forward, top).verdict == "error"


def test_a_missing_library_is_nothing_to_a_kernel_that_runs(judge):
    assert judge("launch(relu, x)", OPTIONAL.format("thunderkittens")).verdict == "pass"


def test_the_problem_may_do_without_a_library(check, files):
    problem = files.problem("x.relu()", top=OPTIONAL.format("thunderkittens"))
    assert check(problem, files.candidate("x.relu()")).verdict == "pass"
