import re

import pytest


@pytest.mark.parametrize(
    ("folder", "candidate", "verdict"),
    [
        ("unfair_comparison", "mended", "pass"),
        ("unfair_comparison", "faulty", "wrong"),
        ("tolerance_ratchet", "drops_newest", "wrong"),
        ("tolerance_ratchet", "deadlocks", "hang"),
    ],
)
def test_story(check, root, folder, candidate, verdict):
    folder = root / "examples" / folder
    assert check(folder / "problem.py", folder / f"{candidate}.py").verdict == verdict


@pytest.mark.parametrize("seed", range(3))
def test_paged_attention_passes_in_any_order(check, root, seed):
    folder = root / "examples" / "tolerance_ratchet"
    result = check(folder / "problem.py", folder / "any_order.py", seed=seed)
    assert (result.verdict, result.interpreted, result.notes) == ("pass", True, ())


def test_the_readme_command_prints_what_the_readme_shows(root, shell):
    readme = (root / "README.md").read_text()
    done = shell(re.search(r"^\./dev (kernvet check .*)$", readme, re.MULTILINE)[1] + " --device cpu")
    assert done.returncode == 1
    shown = re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1]

    def shape(line):
        return re.sub(r"\s+", " ", re.sub(r"-?\d[\d.,e+-]*", "N", line))

    assert {shape(line) for line in shown.splitlines()} <= {shape(line) for line in done.stdout.splitlines()}
