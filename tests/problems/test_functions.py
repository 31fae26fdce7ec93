import subprocess
import sys

import pytest

from kernvet.core.result import BadInput

PROBLEM = "def double(x):\n    return 2 * x\n\ndef get_inputs(rows=8):\n    return [torch.randn(rows, 64)]\n"
RIGHT, WRONG = "def right(x):\n    return x + x\n", "def wrong(x):\n    return x + 1\n"


@pytest.mark.parametrize(
    ("text", "verdict", "told"),
    [
        (f"{RIGHT}def _helper(x): ...\ndef main():\n    right(None)\nmain()\n", "pass", "right() of"),
        (f"{RIGHT}{WRONG}__all__ = ['wrong']\n", "wrong", "elements wrong"),
        (f"{RIGHT}{WRONG}", "error", "could be meant: right, wrong"),
        (f"{RIGHT}fast = lambda x: x + 1\n", "error", "could be meant: right, fast"),
        ("__all__ = ['double']\n", "error", "no such function of its own"),
        (f"{RIGHT}class Net(nn.Module): ...\n", "error", "no function to call"),
        (f"{RIGHT}class ModelNew(nn.Module):\n    forward = staticmethod(torch.neg)\n", "wrong", "elements wrong"),
    ],
)
def test_the_function_is_the_only_one_or_is_named(check, files, text, verdict, told):
    result = check(files.write(PROBLEM), files.write(text), probes=("given",))
    assert result.verdict == verdict
    assert told in (result.findings[0].message if result.findings else result.notes[0])


def test_an_ambiguous_problem_is_refused(check, files):
    with pytest.raises(BadInput, match="could be meant: double, right"):
        check(files.write(PROBLEM + RIGHT), files.write(RIGHT))


def test_a_model_wants_a_model(check, files):
    assert "defines no ModelNew" in check(files.problem("2 * x"), files.write(RIGHT)).findings[0].message


def test_a_saved_case_calls_the_functions(check, files, tmp_path):
    result = check(files.write(PROBLEM), files.write(WRONG), save=str(tmp_path))
    shown = subprocess.run([sys.executable, result.findings[0].saved], capture_output=True, text=True)
    assert (shown.returncode, shown.stderr) == (1, "") and "output" in shown.stdout
