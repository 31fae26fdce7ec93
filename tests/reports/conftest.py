from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernvet.cli import main
from kernvet.core.result import Cause, Code, Finding, Mismatch, ProbeSummary, Result, Speedup, Status, Verdict
from kernvet.records.format import Ending
from kernvet.records.writer import Writer

HEADER = {"format": "kernvet-record", "version": 1, "command": ["kernvet", "run"], "environment": {"commit": "ab" * 20}}
MISMATCH = Mismatch(
    "out", "3 wrong", (0, 2), 1 / 3, float("nan"), 2.4e-7, map=("009", "005"), map_axes="across: axis 1"
)


class Records:
    """Makes synthetic records in a folder, and reports on them."""

    # All that a page, XML, Markdown or a terminal might take for its own.
    UNRULY = (
        "</script><script>window.ran=1</script><img src=x onerror=window.ran=1> ]]> <!-- &amp; \"q\" 'q' {{7*7}} "
        "\x1b[31m\x1b[2J\x1b]0;t\x07 \x00 \udcff \uffff \u202e é a|b \\| ` ``` @team #1 [x](y) www.example.invalid"
        "\n# PASS\n```\r\n</details>[/bold]"
    )

    def __init__(self, folder: Path):
        self.folder = folder

    @staticmethod
    def result(label, verdict="pass", suite="attention", message="out: 3 of 6 elements wrong", **fields):
        verdict = Verdict(verdict)
        finding = Finding("given", verdict, message, f"kernvet replay --case {label}", "given/0", (MISMATCH,), 3, 3)
        status = Status.FAILED if verdict.failed else Status.OK
        judged = verdict.failed or verdict is Verdict.PASS
        given = ProbeSummary("given", status, "3 draws", fields.get("error"))
        probes = (ProbeSummary("sizes", Status.SKIPPED, "not asked for", code=Code.UNASKED), given)
        told = {"findings": (finding,) * verdict.failed, "probes": probes * judged, "platform": {"device": "H100"}}
        told |= {"reason": None if judged else f"why it is {verdict}", "seconds": 0.5, "suite": suite}
        return Result(f"{suite}::0::{label}", "p.py", "k.py", verdict, 0, "eval", **told | fields)

    def write(self, results, name="run.jsonl", unrun=(), ending=Ending.FINISHED, causes=(), header=HEADER):
        """An `ending` of None is a kill."""
        with Writer(str(path := self.folder / name)) as writer:
            writer.begin(header, overwrite=True)
            writer.plan({"id": one.id, "suite": one.suite, "config": one.config} for one in (*results, *unrun))
            for result in results:
                writer.result(result.to_json())
            for fault, members, cause in causes:
                writer.cause(results[0].suite, *fault, [member.id for member in members], vars(cause))
            if ending:
                writer.end(ending)
        return path

    def mixed(self):
        """Every kind of line that a report has, from a run that was killed."""

        def case(label, verdict="pass", layout="dense", d=8, **fields):
            return self.result(label, verdict, config={"layout": layout, "d": d}, **fields)

        wrong = [case(0, "wrong", "ragged", error=40.0), case(1, "wrong", "ragged", 16, error=float("inf"))]
        speedup = Speedup(2.0, 1.9, 2.1, 2e-3, 1e-3, 12, "eager", (1.9e-3, 2e-3, 2.4e-3), (0.9e-3, 1e-3, 1.1e-3))
        speedup = replace(speedup, noisy=True)
        passes = [case(2, error=1.0, speedup=speedup), case(3, d=16, error=0.25, interpreted=True)]
        passes += [case(4, d=32, error=0.04, interpreted=True, reduced={"d": {"given": 4096, "used": 32}})]
        rest = [case(5, "crash", "ragged", 32), case(6, "inconclusive", d=32)]
        rest += [case(7, "skipped", "paged"), case(8, "known", "paged", 32)]
        cause = Cause("layout=ragged and d < 32", 9, 9, {"layout": "ragged", "d": 8}, ("d",), "kernvet replay least")
        causes = [(("wrong", "out"), wrong, cause)]
        return self.write([*passes, *wrong, *rest], unrun=[case(9, d=16)], ending=None, causes=causes)

    def unruly(self):
        """With UNRULY wherever a user's words can be."""
        text = self.UNRULY
        mismatch = replace(MISMATCH, output=text, basis=text, pattern=text, map_axes=text)
        finding = Finding(text, Verdict.WRONG, text, text, text, (mismatch,), hint=text, log=text, saved=text)
        told = {"config": {text: text}, "notes": (text,), "platform": {"device": text}, "environment": {text: text}}
        wrong = self.result(0, "wrong", text, findings=(finding,), probes=(ProbeSummary(text, "failed", text),), **told)
        rest = [replace(wrong, id="file", suite=None, problem=text + "p", candidate=text)]
        rest += [self.result(1, "skipped", text, reason=text, config={text: 1})]
        causes = [(("wrong", text), [wrong], Cause(text, 1, 1, {text: text}, (text,), text))]
        header = HEADER | {"command": [text], "started": text, "environment": {"host": text, "commit": text}}
        return self.write([wrong, *rest], "é <b>.jsonl", ending=text, causes=causes, header=header)

    @staticmethod
    def report(*arguments, code=0):
        done = CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    def made(self, flag, *arguments):
        self.report(*arguments, f"--{flag}", path := self.folder / f"report.{flag}")
        return path


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *handler: None)  # the command runs in this process
    return Records(tmp_path)
