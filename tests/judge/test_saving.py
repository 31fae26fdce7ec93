"""`--save`: the script shows the fault with no kernvet to import, and stops showing it once the kernel is mended."""

import subprocess
import sys
from pathlib import Path

import pytest

from kernvet.results import BadInput

WITHOUT_KERNVET = "import runpy, sys; sys.modules['kernvet'] = None; runpy.run_path(sys.argv[1], run_name='__main__')"
PROBLEM = {"inputs": "torch.randn(ROWS, COLS)", "top": "ROWS = 8\nCOLS = 64"}
INIT = "self.w = nn.Parameter(torch.ones(()))\nself.y = torch.zeros(8)"
RIGHT = "x.sum(1) * self.w"


def show(script):
    return subprocess.run([sys.executable, "-c", WITHOUT_KERNVET, script], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("probe", "faulty", "words"),
    [
        ("sizes", "x[:, :100].sum(1) * self.w", "1 of 1 elements are wrong"),
        ("layout", "x.as_strided(x.shape, (64, 1)).sum(1) * self.w", "8 of 8 elements are wrong"),
        ("weights", "x.sum(1)", "8 of 8 elements are wrong"),
        ("memory", f"self.y.copy_({RIGHT})", "output was changed by the next call"),
        ("gradients", f"2 * {RIGHT} - ({RIGHT}).detach()", "gradient of self.w: 1 of 1"),
    ],
)
def test_the_script_stands_alone(check, files, tmp_path, probe, faulty, words):
    paths = files.problem(RIGHT, **PROBLEM, init=INIT), files.candidate(faulty, init=INIT)
    (finding,) = check(*paths, probes=(probe,), backward=probe == "gradients", save=str(tmp_path / "sé ve")).findings
    shown = show(finding.saved)
    assert (shown.returncode, words in shown.stdout) == (1, True), shown
    Path(finding.saved).with_name("candidate.py").write_text(Path(files.candidate(RIGHT, init=INIT)).read_text())
    assert show(finding.saved).returncode == 0


def test_an_earlier_save_stays(check, files, tmp_path):
    paths = files.problem("x + 1"), files.candidate("x.no_such_method()")
    scripts = {check(*paths, save=str(tmp_path)).findings[0].saved for _ in range(2)}
    assert [Path(script).is_file() for script in scripts] == [True, True]


def test_a_folder_that_cannot_be_made_is_refused_at_once(check, files):
    problem = files.problem("x + 1")
    with pytest.raises(BadInput, match="--save"):
        check(problem, files.candidate("x + 1"), save=problem)
