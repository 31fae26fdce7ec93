"""Every report says what was left unchecked, and how far a pass reaches."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from kernvet.core.result import Code, ProbeSummary, Status, Unchecked
from kernvet.reports import evidence, suites, terminal, text
from kernvet.reports.feedback import feedback
from kernvet.space.cover import Coverage
from kernvet.suites.summary import Seen, Summary

LEFT = (
    Unchecked(Code.BUDGET, "layout: too costly", "layout"),
    Unchecked(Code.REFUSED, "given: it declined draw 2", "given"),
    Unchecked(Code.GIVEN_SIZE, "too large here"),
)
SKIPPED = tuple(ProbeSummary(name, Status.SKIPPED, "--skip", code=Code.SKIP) for name in ("memo", "ties"))
REDUCED = {"d": {"given": 4096, "used": 32}}


@pytest.fixture
def partial(records):
    return records.result(0, unchecked=LEFT, kernel_ran=False)


@pytest.mark.parametrize(
    ("verdict", "fields", "reach"),
    [
        ("pass", {"kernel_ran": True}, []),
        ("pass", {"kernel_ran": None}, []),
        ("pass", {"kernel_ran": False}, ["no kernel of its own ran"]),
        ("pass", {"unchecked": LEFT}, ["unchecked: layout, part of given, the given size"]),
        ("pass", {"unchecked": LEFT[2:], "reduced": REDUCED}, ["at reduced size"]),
        ("pass", {"unchecked": LEFT[:2], "refusals": 1}, ["refused 1 other case", "unchecked: layout"]),
        ("pass", {"unchecked": (Unchecked(Code.SKIP, "not run"),), "probes": SKIPPED}, ["unchecked: memo, ties"]),
        ("wrong", {"unchecked": LEFT, "kernel_ran": False}, []),
    ],
)
def test_the_last_line_says_how_far_a_pass_reaches(records, verdict, fields, reach):
    last = terminal.report(records.result(0, verdict, **fields)).plain.splitlines()[-1]
    assert last.split(" · ")[1:-1] == reach


def test_each_report_of_a_result_has_it(partial):
    told = terminal.report(partial).plain
    assert "unchecked layout: too costly\n  unchecked given: it declined draw 2\n  unchecked too large here" in told
    assert "no kernel of its own ran, unchecked: layout" in terminal.brief(partial).plain
    first = json.loads(text.line(partial))["unchecked"][0]
    assert first == {"code": "budget", "message": "layout: too costly", "probe": "layout"}
    assert feedback(partial).splitlines()[1:] == [
        "- No kernel of its own ran.",
        "- Unchecked: given: it declined draw 2",
        "- Unchecked: layout: too costly",
        "- Unchecked: too large here",
    ]


def test_a_suite_has_it(records, partial):
    seen = [*map(Seen.of, (partial, replace(partial, kernel_ran=True), records.result(2)))]
    *remarks, last = suites.closing(Summary("attention", "p.py", seen, Coverage(1, 1, 1, ()))).plain.splitlines()
    assert "  unchecked 2 cases: layout: too costly" in remarks
    assert last.endswith("no kernel of its own ran in 1 case · unchecked: layout, part of given, the given size")


def test_each_report_of_a_record_has_it(records, partial):
    path = records.write([partial, records.result(1, kernel_ran=True), records.result(2, "wrong", unchecked=LEFT[:1])])
    found = json.loads(records.report(path, "--json").stdout)
    assert (found["unchecked"], found["without_kernel"]) == ({"budget": 1, "refused": 1, "given-size": 1}, 1)
    told = records.report(path).stdout
    assert told.endswith("no kernel of its own ran in 1 pass · something is unchecked in 1 pass\n")
    for words in (told, *(records.made(kind, path).read_text() for kind in ("markdown", "html"))):
        assert "1 pass left unchecked" in words and "layout (budget)" in words and "no kernel of its own ran" in words
    passed, whole, failed = ElementTree.parse(records.made("junit", path)).iter("testcase")
    assert passed.findtext("system-out").startswith("no kernel of its own ran\nunchecked: layout: too costly\n")
    assert (len(whole), failed.findtext("failure").endswith("unchecked: layout: too costly")) == (0, True)


def test_what_does_not_fit_is_counted():
    *shown, last = evidence.unchecked(f"reason {number}" for number in range(20))
    assert last == f"and {20 - len(shown)} more, which --json lists"


def test_a_log_does_not_start_with_the_marks_under_a_line_that_was_cut_off():
    log = "\n".join(["    f(x)", "    ^^^^", *["an error"] * (evidence.LOG_LINES - 2), "  |  ^~~"])
    lines = [line[0][0].strip() for line in evidence.finding({"case": "given/0", "message": "", "log": log}) if line]
    assert (lines[2], lines[-1]) == ("| an error", "|   |  ^~~")
