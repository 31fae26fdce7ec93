"""Records that the first release wrote, and what it answered about them. They are never rewritten.

In golden/, commands.json has the command that made each record from files/, and answers.json what each question got.
"""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernvet.cli import main
from kernvet.core.codec import restored
from kernvet.core.result import Result
from kernvet.records.reader import Record

GOLDEN = Path(__file__).with_name("golden")
ANSWERS = json.loads((GOLDEN / "answers.json").read_text())
NAMES = list(json.loads((GOLDEN / "commands.json").read_text()))


@pytest.fixture(autouse=True)
def _beside_the_records(monkeypatch):
    monkeypatch.chdir(GOLDEN)


def known_to(old, new):
    """The part of `new` that has the fields of `old`, since fields may be added. An id is no field."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: known_to(old.get(key), value) for key, value in new.items() if key in old or "::" in key}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [*map(known_to, old, new)]
    return new


def results(name):
    return {Path(result["candidate"]).stem: result for result in Record(f"{name}.jsonl").results()}


@pytest.mark.parametrize("name", NAMES)
def test_a_record_opens_whole(name):
    lines = [json.loads(line) for line in Path(f"{name}.jsonl").read_text().splitlines()]
    written = [line for line in lines if line.pop("kind") == "result"]
    record = Record(f"{name}.jsonl")
    assert (record.finished, record.torn, record.not_run) == (True, False, {})
    for old, new in zip(written, record.results(), strict=True):
        moved = [each["message"] for each in new["unchecked"]]
        assert set(old.pop("notes")) <= {*new["notes"], *moved}
        del old["cause"]  # it has a line of its own
        assert known_to(old, new) == old
        assert restored(Result, new).verdict == old["verdict"]


@pytest.mark.parametrize("question", ANSWERS)
def test_report_diff_and_score_give_the_released_answers(question):
    done, answer = CliRunner().invoke(main, [*question.split(), "--json"], catch_exceptions=False), ANSWERS[question]
    assert (done.exit_code, known_to(answer["json"], json.loads(done.stdout))) == (answer["exit"], answer["json"])


@pytest.mark.parametrize("name", NAMES)
def test_every_format_has_every_case(name, tmp_path):
    formats = [f"--{kind}={tmp_path / kind}" for kind in ("html", "junit", "markdown")]
    assert CliRunner().invoke(main, ["report", f"{name}.jsonl", *formats], catch_exceptions=False).exit_code == 0
    assert (tmp_path / "junit").read_text().count("<testcase ") == len(Record(f"{name}.jsonl").plan)


@pytest.mark.parametrize(
    ("name", "candidate", "probe", "code"),
    [
        ("skip", "right", "layout", "skip"),
        ("probe", "right", "layout", "probe"),
        ("first", "fragile", "sizes", "first-failure"),
        ("check", "right", "ties", "inapplicable"),
        ("check", "right", "values", None),
        ("check", "error", "values", "ended"),
    ],
)
def test_the_wording_of_a_skipped_probe_becomes_a_code(name, candidate, probe, code):
    assert {each["probe"]: each["code"] for each in results(name)[candidate]["probes"]}[probe] == code


def test_the_other_facts_are_given_their_fields():
    passed = results("skip")["right"]
    (left,) = passed["unchecked"]
    assert (left["code"], left["message"].startswith("layout, sizes")) == ("skip", True)
    assert passed["kernel_ran"] is False
    assert results("check")["error"]["findings"][0]["exception"] == "AttributeError"
    assert {(cause["verdict"], cause["subject"]) for cause in Record("run.jsonl").causes} == {("wrong", "output")}
