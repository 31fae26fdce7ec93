import itertools
import json

import pytest
from click.testing import CliRunner

from kernvet.cli import main
from kernvet.core.result import Finding, ProbeSummary, Result, Status, Verdict
from kernvet.records.format import NAME, VERSION, Ending
from kernvet.records.writer import Writer


def header(**settings):
    return {"format": NAME, "version": VERSION, "environment": {}, "settings": settings}


def result(verdict="pass", id="a", device="H100", probe="given", skipped=None, **fields):
    """`skipped` gives the code of each probe that did not run."""
    verdict, skipped = Verdict(verdict), skipped or {}
    found = Verdict.WRONG if verdict is Verdict.KNOWN else verdict
    findings = (Finding(probe, found, "it differs", "kernvet replay", f"{probe}/0"),) if found.failed else ()
    probes = tuple(
        ProbeSummary(name, Status.SKIPPED if name in skipped else Status.OK, "any words", code=skipped.get(name))
        for name in ("given", "sizes", "races", "timing")
    )
    usual = {"seed": 0, "mode": "eval", "config": {"n": 1}, "platform": {"device": device} if device else {}}
    return Result(id, "p.py", "c.py", verdict, findings=findings, probes=probes, **usual | fields).to_json()


class Records:
    header, result = staticmethod(header), staticmethod(result)

    def __init__(self, folder):
        self.paths = (str(folder / f"récord {number}.jsonl") for number in itertools.count())

    def write(self, *results, left=(), ending=Ending.FINISHED, own=None, **settings):
        """`left` are planned and not run."""
        with Writer(path := next(self.paths)) as writer:
            writer.begin(header(**settings))
            writer.plan({"id": id, "settings": own} for id in [*(result["id"] for result in results), *left])
            for result in results:
                writer.result(result)
            if ending:
                writer.end(ending)
        return path

    def command(self, base, new, *more):
        (base, *bases), (new, *news) = ([side] if isinstance(side, str) else side for side in (base, new))
        merged = [f"--base={path}" for path in bases] + [f"--new={path}" for path in news]
        return CliRunner().invoke(main, ["diff", base, new, *merged, *more], catch_exceptions=False)

    def diff(self, base, new):
        done = self.command(base, new, "--json")
        return json.loads(done.stdout) | {"exit": done.exit_code}


@pytest.fixture
def records(tmp_path):
    return Records(tmp_path)
