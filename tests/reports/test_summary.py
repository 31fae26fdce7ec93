import json
import subprocess
import sys
from dataclasses import replace

import pytest

from kernvet.core.result import Cause
from kernvet.records.format import Ending
from kernvet.reports.summary import KEPT


def summary(records, *arguments):
    return json.loads(records.report(*arguments, "--json").stdout)


def test_the_summary_counts_every_kind_apart(records):
    told = summary(records, records.mixed())
    assert (told["verdict"], told["cases"], told["not_run"], told["base"]) == ("crash", 10, 1, None)
    counts = {verdict: count for verdict, count in told["verdicts"].items() if count}
    assert counts == {"crash": 1, "wrong": 2, "inconclusive": 1, "pass": 3, "known": 1, "skipped": 1}
    assert told["passes"] == {"full": 1, "reduced": 1, "interpreted": 1}
    assert [(fault["verdict"], fault["cases"], fault["condition"], fault["replay"]) for fault in told["faults"]] == [
        ("crash", 1, None, "kernvet replay --case 5"),
        ("wrong", 2, "layout=ragged and d < 32", "kernvet replay least"),
    ]
    assert [(record["ending"], record["cut_short"]) for record in told["records"]] == [(None, True)]


def test_the_terminal_tells_faults_then_gaps_then_the_verdict(records):
    text = records.report(records.mixed()).stdout
    parts = ["crash (out), 1 case", "candidate  nan", "..#", "d < 32: 9 of 9", "replay least", "Cut short", "1 not run"]
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)
    assert text.splitlines()[-1].startswith("CRASH  3 of 10 cases failed; the run was cut short")
    assert text.endswith("1 pass at reduced size, 1 pass interpreted, 1 pass\n")


SHORTFALLS = {
    "a case not run": lambda r: r.write([r.result(0)], unrun=[r.result(1)]),
    "killed after its last result": lambda r: r.write([r.result(0)], ending=None),
    "interrupted": lambda r: r.write([r.result(0)], ending=Ending.INTERRUPTED),
    "inconclusive": lambda r: r.write([r.result(0), r.result(1, "inconclusive")]),
    "a suite skipped whole": lambda r: r.write([r.result(0), r.result(0, "skipped", "other")]),
    "a file skipped": lambda r: r.write([r.result(0, "skipped", None)]),
    "no case": lambda r: r.write([]),
    "a verdict of a later kernvet": lambda r: r.write([replace(r.result(0), verdict="splendid")]),
}


@pytest.mark.parametrize("shortfall", SHORTFALLS)
def test_what_was_not_judged_is_green_in_no_format(records, shortfall):
    path = SHORTFALLS[shortfall](records)
    assert summary(records, path)["verdict"] == "inconclusive"
    assert records.report(path).stdout.splitlines()[-1].startswith("INCONCLUSIVE")
    assert "## kernvet: INCONCLUSIVE" in records.made("markdown", path).read_text()
    assert "<error " in records.made("junit", path).read_text()
    assert "<title>INCONCLUSIVE" in records.made("html", path).read_text()


def test_a_whole_run_that_passed_is_green(records):
    path = records.write([records.result(0), records.result(1, "skipped")])
    assert records.report(path).stdout.endswith("PASS  1 of 2 cases passed · 1 skipped, 1 pass\n")
    assert "<error " not in records.made("junit", path).read_text()


def test_a_lane_that_was_killed_is_not_hidden_by_one_that_passed(records):
    whole = records.write([records.result(0)], "a.jsonl")
    records.write([], "b.jsonl", unrun=[records.result(0)], ending=None)
    told = summary(records, records.folder, whole)
    assert (told["verdict"], told["cases"], told["not_run"], len(told["records"])) == ("inconclusive", 2, 1, 2)


def test_shards_share_a_cause_and_one_met_only_while_shrinking_is_told(records):
    for shard in range(2):
        wrong = records.result(shard, "wrong")
        causes = [(("wrong", "out"), [wrong], Cause("d=8", 3, 3, {}, (), f"replay {shard}"))]
        causes += [(("error", "KeyError"), [], Cause(None, 0, 0, {}, (), "replay other"))]
        records.write([wrong], f"{shard}.jsonl", causes=causes)
    assert [(f["verdict"], f["cases"]) for f in summary(records, records.folder)["faults"]] == [
        ("error", 0),
        ("wrong", 2),
    ]
    assert "error (KeyError), met only while shrinking" in records.report(records.folder).stdout


def test_a_crash_is_told_first_after_more_faults_than_are_kept(records):
    path = records.write([*(records.result(n, "wrong", None) for n in range(KEPT + 5)), records.result("x", "crash")])
    assert [fault["verdict"] for fault in summary(records, path)["faults"]] == ["crash"] + ["wrong"] * KEPT
    assert f"And {KEPT + 1} more failures" in records.report(path).stdout


def test_a_users_words_stay_text_in_a_terminal(records):
    text = records.report(records.unruly()).stdout
    assert "</details>[/bold]" in text and r"\x1b[2J" in text and r"\udcff" in text
    assert text.replace("\n", "").isprintable()
    assert not any(line.startswith("# PASS") for line in text.splitlines())


def test_no_record_is_overwritten(records):
    path = records.mixed()
    before, link = path.read_bytes(), records.folder / "link.html"
    link.symlink_to(path)
    for target in (path, link):
        assert "would overwrite the record" in records.report(path, "--html", target, code=2).output
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--html a --junit ./a", "--html and --junit both write to ./a"),
        ("--markdown - --json", "both write to standard output"),
        ("--html .", "is a folder"),
        ("--html run.jsonl/a", "run.jsonl/a cannot be written"),
        ("absent.jsonl", "absent.jsonl cannot be read"),
    ],
)
def test_wrong_usage_is_named(records, monkeypatch, flags, message):
    monkeypatch.chdir(records.folder)
    assert message in records.report(records.mixed(), *flags.split(), code=2).output


@pytest.mark.parametrize(
    "damage", [{"findings": 3}, {"findings": [{"message": "m"}]}, {"config": [1]}, {"seconds": "x"}]
)
def test_a_damaged_result_is_named_and_the_last_report_is_kept(records, damage):
    page = records.made("html", path := records.write([records.result(0, "wrong")], ending=None))
    before = page.read_bytes()
    with path.open("a") as file:
        print(json.dumps({"kind": "result", **records.result(1, "hang").to_json(), **damage}), file=file)
    assert "run.jsonl:4 is damaged: attention::0::1" in records.report(path, "--html", page, code=2).output
    assert page.read_bytes() == before


def test_a_real_process_reads_a_pipe_writes_new_folders_and_imports_no_torch(records):
    page, base = records.folder / "new folder" / "é.html", records.write([], "base.jsonl")
    flags = ["--base", base, "--html", page, "--junit", records.folder / "j.xml", "--markdown", "-"]
    command = [sys.executable, "-X", "importtime", "-m", "kernvet", "report", "/dev/stdin", *flags]
    done = subprocess.run(command, input=records.mixed().read_bytes(), capture_output=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "jinja2" in imported and not imported & {"torch", "numpy", "triton"}
    assert done.stdout.startswith(b"<!-- kernvet report -->") and b"3 new failures" in done.stdout
    assert [path.name for path in page.parent.iterdir()] == ["é.html"]


def test_a_record_that_another_program_rewrote_gives_the_same_reports(records):
    """Its results are parsed whole, where the writer's own spelling lets their probes wait."""
    path = records.mixed()
    before = [records.made(flag, path).read_bytes() for flag in ("html", "junit", "markdown")]
    lines = [json.dumps(json.loads(line)) for line in path.read_text().splitlines()]
    path.write_bytes("\ufeff".encode() + "\r\n".join(lines).encode())
    assert [records.made(flag, path).read_bytes() for flag in ("html", "junit", "markdown")] == before
