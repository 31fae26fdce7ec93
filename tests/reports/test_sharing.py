"""A report that is written to a file says nothing of whose machine it came from."""

import json
import platform

import pytest

from kernvet.records.homes import Home
from kernvet.records.reader import Record


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/data/é u/k.py::/data/é u/p.py", "~/k.py::~/p.py"),
        ('File "/data/é u/k.py"\n/data/é u -I/data/é u/c file:///data/é u/x', 'File "~/k.py"\n~ -I~/c file://~/x'),
        ("/data/é us/k.py /srv/data/é u/k.py", "/data/é us/k.py /srv/data/é u/k.py"),
    ],
)
def test_a_home_folder_becomes_a_tilde(text, shown):
    assert Home({"home": "/data/é u"}).in_text(text) == shown


def test_a_command_still_runs_and_two_homes_stay_apart():
    line = b"""{"replay":"kernvet replay '/home/al/my k/p.py' /home/bo/k.py"}"""
    assert (
        Home({"folder": "/home/al/x"}).in_json(line) == b"""{"replay":"kernvet replay ~/'my k/p.py' /home/bo/k.py"}"""
    )


def test_reports_carry_no_home_folder_or_host(kernvet, files, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(platform, "node", lambda: "private-host")
    record, failing = tmp_path / "run.jsonl", files.candidate("y")
    assert kernvet("check", files.problem("x"), failing, "--probe", "given", "--record", record).exit_code == 1
    reports = {kind: tmp_path / f"report.{kind}" for kind in ("html", "junit", "markdown")}
    flags = [word for kind, path in reports.items() for word in (f"--{kind}", path)]
    assert kernvet("report", record, "--base", record, *flags).exit_code == 0
    shared = Record(str(record), for_sharing=True)
    for text in (*(path.read_text() for path in reports.values()), json.dumps([shared.header, *shared.results()])):
        assert "~/" in text and str(tmp_path) not in text and "private-host" not in text
    assert failing in record.read_text()
