import json
import os
import resource
from pathlib import Path

import pytest

from kernvet.core.result import BadInput
from kernvet.records.format import Ending
from kernvet.records.reader import Record
from kernvet.records.writer import Logbook, Writer

GOLDEN = Path(__file__).parent / "golden" / "version_1.jsonl"  # never rewritten: users keep such files


def verdicts(path):
    return {result["id"]: result["verdict"] for result in Record(str(path)).results()}


def test_the_golden_record_is_read(records):
    record = Record(str(GOLDEN))
    results = list(record.results())
    assert [result["verdict"] for result in results] == ["wrong", "skipped", "pass"]
    assert [result["cause"] and result["cause"]["smallest"] for result in results] == [{"n": 3}, None, None]
    assert (record.finished, record.header["settings"]["seed"], len(record.plan)) == (True, 0, 3)
    assert records.diff(str(GOLDEN), str(GOLDEN))["still"] == [results[0]["id"]]


def test_what_a_later_kernvet_or_an_editor_may_do_to_a_record_is_let_be(tmp_path, records):
    first, *rest = ({"novel": 1} | json.loads(line) for line in GOLDEN.read_text().splitlines())
    lines = [json.dumps(line) for line in (first, {"kind": "novel", "id": 3, "verdict": "wrong"}, *rest)]
    (path := tmp_path / "edited.jsonl").write_text("\ufeff" + "\r\n".join(lines) + "\r\n\r\n")
    assert verdicts(path) == verdicts(GOLDEN)
    assert records.diff(str(GOLDEN), str(path))["exit"] == 0


def test_a_record_cut_anywhere_keeps_its_whole_results_and_can_be_resumed(records):
    results = [records.result(id="a"), records.result("wrong", id='é"\udcff')]
    whole = (path := Path(records.write(*results))).read_bytes()
    ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for size in {*range(ends[0], len(whole), 61), *(end + step for end in ends[1:-1] for step in (-1, 0, 1))}:
        path.write_bytes(whole[:size])
        kept = [result for result, end in zip(results, ends[2:], strict=False) if end <= size]
        assert list(Record(str(path)).results()) == kept
        with Writer(str(path)) as writer:
            writer.resume(records.header())
            writer.result(late := records.result(id="late"))
        assert list(Record(str(path)).results()) == [*kept, late]


def test_a_later_result_stands_and_a_new_plan_withdraws_an_old_one(records):
    path = records.write(*(records.result("wrong", id=id) for id in "abc"))
    with Writer(path) as writer:
        writer.resume(records.header())
        writer.cause("suite", "wrong", "out", ["a", "b", "c"], {"condition": "n is 1"})
        writer.plan([{"id": "b", "digest": "changed"}])
        writer.result(records.result(id="a"))
    record = Record(path)
    assert [(r["id"], r["verdict"], bool(r["cause"])) for r in record.results()] == [
        ("c", "wrong", True),
        ("a", "pass", False),
    ]
    assert (list(record.not_run), record.plan["b"]["digest"], record.end) == (["b"], "changed", None)


def test_within_one_run_a_failure_stands(tmp_path, records):
    log = Logbook(str(tmp_path / "new folder" / "r.jsonl"))
    log.begin(["kernvet"], {"timeout": float("inf"), "save": tmp_path})
    for verdict in ("pass", "wrong", "pass"):
        log.result(records.result(verdict))
    log.end(Ending.FINISHED)
    assert verdicts(log.path) == {"a": "wrong"}


def test_nothing_is_overwritten_unasked_or_while_it_is_written(tmp_path, records):
    path = records.write(records.result())
    (source := tmp_path / "kernel.py").write_text("x = 1\n")
    with Writer(str(source)) as writer, pytest.raises(BadInput, match="is not a record"):
        writer.begin(records.header(), overwrite=True)
    with Writer(path) as writer:
        with pytest.raises(BadInput, match="add --overwrite"):
            writer.begin(records.header())
        with pytest.raises(BadInput, match="Another run is writing"):
            Writer(path)
        assert (verdicts(path), source.read_text()) == ({"a": "pass"}, "x = 1\n")
        writer.begin(records.header(), overwrite=True)
        writer.end(Ending.FINISHED)
    assert verdicts(path) == {}


def test_a_full_disk_is_named_and_loses_only_the_line_in_hand(records):
    path, limits = records.write(records.result()), resource.getrlimit(resource.RLIMIT_FSIZE)
    with Writer(path) as writer:
        writer.resume(records.header())
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(path) + 200, limits[1]))
        try:
            with pytest.raises(BadInput, match=r"cannot be written: File too large\. The results already in it"):
                writer.result(records.result(id="b"))
            assert Record(path).torn
            writer.end(Ending.ERROR, "no room")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (verdicts(path), Record(path).ending) == ({"a": "pass"}, "error")


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text.replace('"version":1', '"version":2'), "format version 2, written by kernvet 0.1.0"),
        (lambda text: text.replace('"verdict":"pass"', '"verdict":'), ":5 is damaged"),
        (lambda text: text.replace('"speedup":null', '"speedup":3'), ":3 is damaged"),
        (lambda text: text.replace('"cases":[', '"cases":[3,'), ":2 is damaged"),
        (lambda text: text + text, "starts a second record"),
        (lambda text: text.split("\n", 2)[2], "It holds what --json prints"),
        (lambda text: "[1]", "is not a record"),
        (lambda text: "", "is empty"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, records, edit, words):
    (path := tmp_path / "bad.jsonl").write_text(edit(GOLDEN.read_text()))
    done = records.command(str(GOLDEN), str(path))
    assert (done.exit_code, words in done.output, str(path) in done.output) == (2, True, True), done.output
