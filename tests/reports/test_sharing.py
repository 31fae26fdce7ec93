"""A report that is written to a file says nothing of whose machine it came from."""

import json
import platform

import pytest

from kernvet.records.homes import Homes
from kernvet.records.reader import Record


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/data/é u/k.py::/data/é u/p.py", "~/k.py::~/p.py"),
        ('File "/home/ann.b/k.py"\n/Users/bo/x -I/home/c', 'File "~/k.py"\n~/x -I~'),
        ("/data/é us/k.py /srv/home/x/k.py", "/data/é us/k.py /srv/home/x/k.py"),
    ],
)
def test_home_folders_become_a_tilde(text, shown):
    assert Homes("/data/é u").in_text(text) == shown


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
