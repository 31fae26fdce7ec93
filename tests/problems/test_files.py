"""Problem and candidate files as people have them."""

from pathlib import Path

import pytest

from kernvet.core.result import BadInput

CONSTANTS = """
a = b = 8
rows, cols = 4, 2 * 3
depth: int = 2
depth = 3
wide = cols * 2
shape = (rows, 5, wide)
DTYPE = torch.float32
"""


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, {"shape": [4, 5, 12], "depth": 3, "DTYPE": "float32"}),
        ({"cols": "7"}, {"wide": 14, "shape": [4, 5, 14]}),
        ({"a": "2"}, {"a": 2, "b": 8}),
        ({"depth": "9", "shape[1]": "1"}, {"depth": 9, "shape": [4, 1, 12]}),
        ({"wide": "3", "DTYPE": "bfloat16"}, {"shape": [4, 5, 3], "DTYPE": "bfloat16"}),
        ({"shape": "(2, 2)"}, {"shape": [2, 2]}),
    ],
)
def test_overrides_and_what_follows(check, files, overrides, expected):
    problem = files.problem("x + 1", "torch.randn(shape, dtype=DTYPE)", top=CONSTANTS)
    candidate = files.candidate(f"assert list(x.shape) == {expected.get('shape', [4, 5, 12])}\nreturn x + 1")
    result = check(problem, candidate, overrides=overrides)
    assert result.verdict == "pass"
    assert expected.items() <= result.config.items()


def test_a_candidates_copy_of_a_size_follows_and_it_may_use_the_problems_names(check, files):
    problem = files.problem("x.mean(1)", "torch.randn(ROWS, COLS)", top="ROWS = 4\nCOLS = 64")
    candidate = files.candidate("x.sum(1).view(ROWS) / COLS", top="COLS = 64")
    assert check(problem, candidate, overrides={"ROWS": "3", "COLS": "10"}).verdict == "pass"


def test_a_size_inside_get_inputs_can_be_set(check, files):
    problem = files.write(
        """
        class Model(nn.Module):
            def forward(self, x): return x + 1
        def get_inputs():
            n = 100
            return (torch.randn(n),)
        def get_init_inputs(): return None
        """
    )
    result = check(problem, files.candidate("x.view(7) + 1"), overrides={"n": "7"})
    assert (result.verdict, result.config) == ("pass", {"n": 7})


def test_a_script_at_top_level_is_not_run(check, files):
    problem = Path(files.problem("x + K", top="import torch_npu\nK = 2 - 1\ntorch_npu.npu_rms_norm(1)"))
    script = "def main():\n    Model()(1, 2, 3)\nmain()\nmodel = Model().npu()\nout = model(None)\nprint(out.shape)\n"
    problem.write_text(problem.read_text() + script)
    result = check(problem, files.candidate("x + 1"))
    assert result.verdict == "pass"
    assert any("left out" in note for note in result.notes)


def test_each_model_gets_its_own_init_arguments(check, files):
    problem = files.problem("x * self.k", init="self.k = k", init_args="k", init_inputs="3")
    candidate = files.candidate(
        "x * self.k", init="self.k = a + b", init_args="a, b", top="def get_init_inputs(): return [1, 2]"
    )
    assert check(problem, candidate).verdict == "pass"


def test_a_candidates_own_test_sizes_give_way_to_the_problems(check, files):
    layer = {"forward": "self.fc(x)", "init": "self.fc = nn.Linear(n, n)", "init_args": "n"}
    candidate = files.candidate(**layer, top="def get_init_inputs(): return [5]")
    assert check(files.problem(**layer, init_inputs="64"), candidate).verdict == "pass"


def test_a_file_that_seeds_itself_still_gives_fresh_draws(check, files):
    problem = files.problem("x + 1", "(torch.manual_seed(0), torch.randn(8))[1]")
    stale = files.candidate("self.kept = getattr(self, 'kept', x + 1)\nreturn self.kept")
    assert check(problem, stale).findings[0].case == "given/1"


def test_each_folder_has_its_own_helpers(check, files, tmp_path):
    (tmp_path / "helper.py").write_text("STEP = 1\n")
    (other := tmp_path / "other").mkdir()
    (other / "helper.py").write_text("HALF = 0.5\n")
    candidate = Path(files.candidate("x + 2 * HALF", top="from helper import HALF")).rename(other / "kernel.py")
    assert check(files.problem("x + STEP", top="from helper import STEP"), candidate).verdict == "pass"
    assert not list(tmp_path.rglob("__pycache__"))


ARGUMENTS = """
from dataclasses import dataclass
@dataclass
class Batch:
    x: torch.Tensor
    scale: float
"""


@pytest.mark.parametrize(
    ("inputs", "args", "forward", "faulty"),
    [
        (
            "{'a': [torch.randn(4), (torch.randn(4),)]}, 2.5, None",
            "d, k, n",
            "d['a'][0] * k + d['a'][1][0]",
            "d['a'][0] * k",
        ),
        ("Batch(torch.randn(4, 4), 0.5)", "b", "b.x * b.scale", "b.x"),
        (
            "torch.randn(9), torch.rand(9) > 0.5",
            "x, m",
            "(x > 0) & m, x.sum().item(), 3",
            "(x > 0) | m, x.sum().item(), 3",
        ),
        ("torch.randint(2**60, (9,))", "x", "x * 3", "x * 3 + 1"),
        (
            "torch.randn(4, 16, dtype=torch.complex64)",
            "x",
            "torch.fft.fft(x * x.conj().flip(0))",
            "torch.fft.fft(x * x.flip(0))",
        ),
        (
            "torch.randn(64).to(torch.float8_e4m3fn)",
            "x",
            "(x.float() * 3).to(x.dtype)",
            "(x.float() * 3.3).to(x.dtype)",
        ),
        (
            "torch.randn(4, 1).expand(4, 5), torch.randn(9, 4).T[:, 2:7]",
            "a, b",
            "a * b, a.stride(), b.storage_offset()",
            "a + b, a.stride(), 8",
        ),
        ("torch.randn(()), torch.empty(0, 3)", "x, e", "x * 2, e + 1", "x * 3, e + 1"),
        ("", "", "torch.arange(9.0).sqrt()", "torch.arange(9.0)"),
    ],
)
def test_kinds_of_inputs_and_outputs(check, files, inputs, args, forward, faulty):
    problem = files.problem(forward, inputs, args=args, top=ARGUMENTS)
    assert check(problem, files.candidate(forward, args=args)).verdict == "pass"
    assert check(problem, files.candidate(faulty, args=args)).verdict == "wrong"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(check, root, tmp_path, encoding):
    (folder := tmp_path / "mes données").mkdir()
    for name in ("problem.py", "fused.py"):
        text = "# café\n" + (root / "examples/softmax" / name).read_text()
        (folder / name).write_text(text, encoding=encoding, newline="\r\n")
    assert check(folder / "problem.py", folder / "fused.py").verdict == "pass"


@pytest.mark.parametrize(
    ("made", "words"),
    [
        ({"forward": "x +"}, r"SyntaxError.*file_1.py:12"),
        ({"forward": "x @ x"}, r"RuntimeError.*file_1.py:12: return x @ x"),
        ({"forward": "None"}, r"file_1.py:11: Model.forward returns None"),
        ({"forward": "[]"}, "nothing to compare"),
        ({"forward": "x", "inputs": "missing"}, r"NameError.*return \[missing\]"),
        ({"forward": "x", "args": "x, y"}, "missing 1 required"),
        ({"forward": "x", "top": "import no_such_module"}, "no_such_module"),
        ({"forward": "sys.exit(0)"}, "SystemExit"),
        ({"forward": "os.abort()"}, "SIGABRT"),
    ],
)
def test_a_broken_problem(check, files, made, words):
    with pytest.raises(BadInput, match=words):
        check(files.problem(**made), files.candidate("x"))


def test_a_problem_without_its_parts(check, files):
    candidate = files.candidate("x")
    with pytest.raises(BadInput, match=r"defines no Model \(found ModelNew\). .* name the problem first"):
        check(candidate, candidate)
    with pytest.raises(BadInput, match="defines no get_inputs"):
        check(files.write("class Model(nn.Module): pass"), candidate)


@pytest.mark.parametrize(("overrides", "words"), [({"M": "1"}, "Its sizes are: N"), ({"N": "many"}, "not a number")])
def test_a_bad_override(check, files, overrides, words):
    with pytest.raises(BadInput, match=words):
        check(files.problem("x", top="N = 4"), files.candidate("x"), overrides=overrides)


def test_a_broken_candidate_is_an_error(check, files):
    problem = files.problem("x + 1")
    assert "defines no ModelNew (found Model)" in check(problem, problem).findings[0].message
    (finding,) = check(problem, files.candidate("x +")).findings
    assert finding.verdict == "error"
    assert "file_2.py:12" in finding.message


def test_the_rest_of_a_script_may_fail_and_a_patch_to_the_model_holds(check, files):
    problem, candidate = files.problem("x + 1"), Path(files.candidate("x + 1"))
    source = candidate.read_text()
    candidate.write_text(source + "times = []\nfor _ in range(3): times.append(ModelNew()(1))\nprint(min(times))\n")
    assert check(problem, candidate).verdict == "pass"
    candidate.write_text(source + "ModelNew.forward = lambda self, x: Model()(x) + 1\n")
    assert check(problem, candidate).verdict == "wrong"


def test_a_candidate_that_imports_its_problem_sees_the_overrides(check, files):
    problem = files.problem("x.mean(1)", "torch.randn(4, COLS)", top="COLS = 64")
    candidate = files.candidate("x.sum(1) / COLS", top="from file_1 import COLS")
    assert check(problem, candidate, overrides={"COLS": "10"}).verdict == "pass"


def test_a_dataclass_default_is_a_size(check, files):
    top = "from dataclasses import dataclass\n@dataclass\nclass Config:\n    rows: int = 8"
    problem = files.problem("x + 1", "torch.randn(Config().rows)", top=top)
    assert check(problem, files.candidate("x.view(3) + 1"), overrides={"rows": "3"}).verdict == "pass"


def test_a_constructor_may_warm_up_compiled_code(check, files):
    top = "step = torch.compile(lambda x: x + 1, backend='eager', fullgraph=True)"
    assert (
        check(files.problem("x + 1"), files.candidate("step(x)", top=top, init="step(torch.ones(3))")).verdict == "pass"
    )
