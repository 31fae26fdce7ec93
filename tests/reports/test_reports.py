import json
from dataclasses import replace
from pathlib import Path

import pytest

from kernvet.core.result import (
    Code,
    Finding,
    Limit,
    Mismatch,
    ProbeSummary,
    Result,
    Speedup,
    Status,
    Unchecked,
    Verdict,
    exit_code,
)
from kernvet.reports import terminal
from kernvet.reports import text as jsonlines

BASE = Result(
    "p.py::k.py", "p.py", "k.py", Verdict.PASS, 0, "eval", platform={"device": "CPU", "torch": "2"}, seconds=1.0
)
MISMATCH = Mismatch("output", "3 of 3 elements wrong", (0, 2), 1 / 3, float("nan"), 2.4e-7, "float32 rounding")


def failing(verdict, message, case="given/0", **fields):
    finding = Finding(case.partition("/")[0], verdict, message, "kernvet replay ...", case, **fields)
    return replace(
        BASE, verdict=verdict, findings=(finding,), probes=(ProbeSummary(finding.probe, Status.FAILED, "1 of 1"),)
    )


PROBES = (
    ProbeSummary("given", Status.OK, "3 draws", 0.05),
    ProbeSummary("work", Status.OK, "add_kernel; torch does 0% of the reference's work"),
    ProbeSummary("graph", Status.SKIPPED, "only with --graph", code=Code.UNASKED),
    ProbeSummary("values", Status.OK, "8 ranges", 0.25),
    ProbeSummary("weights", Status.SKIPPED, "no parameter starts constant", code=Code.INAPPLICABLE),
    ProbeSummary("ties", Status.SKIPPED, "the reference ranks nothing", code=Code.INAPPLICABLE),
    ProbeSummary("layout", Status.SKIPPED, "too costly", code=Code.BUDGET),
    ProbeSummary("limits", Status.OK, "fails with empty; right with dtypes"),
)
LEFT = {
    "unchecked": (Unchecked(Code.BUDGET, "layout: too costly", "layout"),),
    "limits": (Limit("empty", "with rows=0, raised ZeroDivisionError", "kernvet replay ..."),),
}
OVERFLOWS = failing(Verdict.FRAGILE, "with x: times 128: overflow", "values/large")
RESULTS = {
    "pass": replace(
        BASE,
        probes=PROBES,
        speedup=Speedup(1.01, 0.98, 1.04, 2e-3, 1.98e-3, 12, reduced=True),
        reduced={"rows": {"given": 4096, "used": 8}},
        notes=("a remark",),
        **LEFT,
    ),
    "inconclusive": replace(BASE, verdict=Verdict.INCONCLUSIVE, reason="the reference is random"),
    "wrong": failing(
        Verdict.WRONG, "output: 3 of 3 wrong", mismatches=(MISMATCH,), replays=3, replays_failed=3, hint="look"
    ),
    "fragile": replace(OVERFLOWS, probes=(*PROBES[:3], *OVERFLOWS.probes, *PROBES[4:]), **LEFT),
    "flaky": failing(Verdict.FLAKY, "in 4 of 11 runs", replays=10, replays_failed=3),
    "crash": failing(Verdict.CRASH, "died of SIGSEGV", log="first\n\nlast\n"),
    "hang": failing(Verdict.HANG, "was still running after 1 s"),
    "error": failing(Verdict.ERROR, "raised ValueError"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_each_verdict_reads_as_its_golden_file(name):
    golden = Path(__file__).with_name("golden") / f"{name}.txt"
    assert terminal.report(RESULTS[name]).plain + "\n" == golden.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["pass", "fragile"])
def test_verbose_gives_each_probe_its_line(name):
    golden = Path(__file__).with_name("golden") / f"{name}.verbose.txt"
    assert terminal.report(RESULTS[name], verbose=True).plain + "\n" == golden.read_text(encoding="utf-8")


def test_a_pass_shows_a_failure_that_was_allowed():
    allowed = replace(BASE, probes=(PROBES[0], ProbeSummary("sizes", Status.FAILED, "2 of 9 sizes")))
    assert "failed    sizes: 2 of 9 sizes" in terminal.report(allowed).plain


def test_a_candidates_words_stay_text():
    text = terminal.report(
        failing(Verdict.ERROR, "out[i] [/bold] \x1b[2J\x1b]0;title\x07\rPASS\nPASS", log="\x1b[31mred")
    ).plain
    assert "out[i] [/bold]" in text
    assert not set(text) & set("\x1b\x07\r")
    assert not any(line.startswith("PASS") for line in text.splitlines())


def test_json_has_no_nan():
    fields = json.loads(jsonlines.line(RESULTS["wrong"]), parse_constant=pytest.fail)
    assert fields["findings"][0]["mismatches"][0]["actual"] == "nan"


@pytest.mark.parametrize(
    ("verdicts", "code"),
    [("pass known skipped", 0), ("pass inconclusive fragile", 1), ("pass inconclusive", 3), ("skipped", 3), ("", 3)],
)
def test_exit_codes(verdicts, code):
    assert exit_code(map(Verdict, verdicts.split())) == code
