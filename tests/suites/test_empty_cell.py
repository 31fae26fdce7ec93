"""The attention example: an empty triple hides a fault, and a run names its cause."""

import json
import re
from copy import copy
from dataclasses import replace

import pytest

from kernvet.problems.suites import load_suites
from kernvet.reports import suites
from kernvet.suites.faults import fault_of
from kernvet.suites.plan import Located
from kernvet.suites.run import Extent, run_suite


@pytest.fixture
def folder(root):
    return root / "examples" / "empty_cell"


def named(path, name):
    return Located(next(suite for suite in load_suites(str(path)) if suite.name == name), str(path))


def test_cover_names_the_empty_triple(shell):
    done = shell("kernvet cover examples/empty_cell/before.py --strength 3 --json")
    assert done.returncode == 1, done.stderr
    assert {"backward": True, "layout": "ragged", "sink": True} in json.loads(done.stdout)["holes"]


def test_with_the_knob_added_no_other_draw_moves(folder):
    before, after = (named(folder / name, "backward").plan(0, 200, 0) for name in ("before.py", "after.py"))
    assert {case.config.layout for case in after} == {"dense", "ragged"}
    assert [(c.label, dict(c.config)) for c in before] == [(c.label, {**c.config, "layout": "dense"}) for c in after]


def test_the_run_finds_a_fault_as_a_cause_with_its_condition(folder, session):
    located, extent = named(folder / "after.py", "backward"), Extent(seed=0, cases=4, strength=0, shrink=200)
    located = replace(located, suite=copy(located.suite))
    located.suite.space = located.suite.space.narrow(length=3, sink=False, d_v=[16, 32, 64, 96])  # for fewer runs
    summary = run_suite(session, located, extent.plan(located), extent, lambda *told: None)
    (found,) = summary.explanations
    assert (found.fault.subject, found.cause.condition) == ("output[1]", "layout=ragged and stats=head_major")
    assert found.cause.failed == found.cause.runs == 8
    assert re.search(r"when +layout=ragged and stats=head_major: 8 of 8\n", suites.report(summary).plain)


def test_the_other_fault_is_in_the_gradient_of_the_sink(folder, judge_of):
    """tests/space/test_blame.py finds its condition, without running a kernel."""
    judge = judge_of(folder / "after.py")
    config = {"backward": True, "layout": "ragged", "sink": True, "stats": "token_major", "dtype": "float32"}
    assert fault_of(judge(d_v=96, length=3, **config).findings[0]).subject == "gradient of sink"
    assert judge(d_v=64, length=3, **config).verdict == "pass"


@pytest.mark.parametrize("layout", ["dense", "ragged"])
def test_undefined_rows_raise_no_alarm(folder, judge_of, layout):
    config = {"backward": True, "sink": True, "stats": "head_major", "d_v": 96, "dtype": "float16", "length": 4}
    result = judge_of(folder / "mended.py")(layout=layout, **config)
    assert (result.verdict, result.interpreted, result.notes) == ("pass", True, ())
