"""A few cases of the suites for liger-kernel and fla-core, where those are installed."""

from dataclasses import replace
from importlib.util import find_spec

import pytest

from kernvet.judge.check import check as checked
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

ROWS = {"dtype": "float32", "rows": 3, "cols": 11}
FIRST_TOKEN = {"dtype": "float32", "d": [16, 16], "carried": False, "length": 1}


@pytest.fixture
def judged(session, root, monkeypatch):
    """By name, so that this process imports neither library."""
    monkeypatch.setattr(session, "options", replace(session.options, probes=("gradients",), backward=True))

    def run(file, suite, config, **settings):
        path = str(root / "examples" / file)
        session.options = replace(session.options, skip=("sizes", "layout"), **settings)
        result = checked(session, Task(Pair(Problem(path, suite=suite, config=config), path), session.options))
        return result.verdict, [found.mismatches[0].output for found in result.findings]

    return run


@pytest.mark.skipif(not find_spec("liger_kernel"), reason="needs liger-kernel")
def test_faults_planted_around_liger_are_found_where_they_are(judged):
    assert judged("liger/planted.py", "last_row_unlearned", ROWS) == ("wrong", ["gradient of x"])
    assert judged("liger/planted.py", "unbiased_variance", ROWS) == ("wrong", ["output"])


@pytest.mark.skipif(not (find_spec("fla") and find_spec("einops")), reason="needs fla-core and einops")
def test_fla_passes_although_a_zero_gradient_comes_of_cancelling(judged):
    assert judged("fla/attention.py", "fla_chunk_gated_delta_rule", FIRST_TOKEN, precision="tf32") == ("pass", [])
