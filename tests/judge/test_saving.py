"""`--save`: the script shows the fault with no kernvet to import, and stops showing it once the kernel is mended."""

import subprocess
import sys
from pathlib import Path

import pytest

from kernvet.core.result import BadInput

# Imports torch once, with what a dispatch mode would, and runs each script that it is told in a child of its own.
WITHOUT_KERNVET = """
import os, runpy, sys
sys.modules["kernvet"] = None
import torch, torch._dynamo

for line in sys.stdin:
    script = line.strip()
    if not os.fork():
        log = os.open(script + ".log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1)
        sys.argv = [script]
        runpy.run_path(script, run_name="__main__")
        sys.exit()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
PROBLEM = {"inputs": "torch.randn(ROWS, COLS)", "top": "ROWS = 8\nCOLS = 64"}
INIT = "self.w = nn.Parameter(torch.ones(()))\nself.y = torch.zeros(8)"
RIGHT = "x.sum(1) * self.w"


@pytest.fixture(scope="module")
def show():
    """A script's exit code, and what it printed."""
    command = [sys.executable, "-c", WITHOUT_KERNVET]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as runner:

        def run(script):
            print(script, file=runner.stdin, flush=True)
            return int(runner.stdout.readline()), Path(f"{script}.log").read_text()

        yield run


@pytest.mark.parametrize(
    ("probe", "faulty", "words"),
    [
        ("sizes", "x[:, :100].sum(1) * self.w", "1 of 1 elements are wrong"),
        ("layout", "x.as_strided(x.shape, (64, 1)).sum(1) * self.w", "8 of 8 elements are wrong"),
        ("weights", "x.sum(1)", "8 of 8 elements are wrong"),
        ("memory", f"self.y.copy_({RIGHT})", "output was changed by the next call"),
        ("given", f"({RIGHT}).to_sparse()", "sparse_coo"),
        ("gradients", f"2 * {RIGHT} - ({RIGHT}).detach()", "gradient of self.w: 1 of 1"),
    ],
)
def test_the_script_stands_alone(check, files, tmp_path, show, probe, faulty, words):
    paths = files.problem(RIGHT, **PROBLEM, init=INIT), files.candidate(faulty, init=INIT)
    (finding,) = check(*paths, probes=(probe,), backward=probe == "gradients", save=str(tmp_path / "sé ve")).findings
    code, printed = show(finding.saved)
    assert (code, words in printed) == (1, True), printed
    Path(finding.saved).with_name("candidate.py").write_text(Path(files.candidate(RIGHT, init=INIT)).read_text())
    assert show(finding.saved)[0] == 0


def test_an_earlier_save_stays(check, files, tmp_path):
    paths = files.problem("x + 1"), files.candidate("x.no_such_method()")
    scripts = {check(*paths, save=str(tmp_path)).findings[0].saved for _ in range(2)}
    assert [Path(script).is_file() for script in scripts] == [True, True]


def test_a_folder_that_cannot_be_made_is_refused_at_once(check, files):
    problem = files.problem("x + 1")
    with pytest.raises(BadInput, match="--save"):
        check(problem, files.candidate("x + 1"), save=problem)
