"""What a newcomer gets wrong on the command line, and where the answer sends them."""

import itertools
import re
from dataclasses import replace

import click
import pytest
from click.testing import CliRunner

from kernvet import cli
from kernvet.cli import console, main
from kernvet.core.result import Code
from kernvet.reports import terminal

COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a.py b.py", "Did you mean: kernvet check a.py b.py"),
        ("verify a.py b.py", "Did you mean: kernvet check a.py b.py"),
        ("chekc a.py b.py", "Did you mean: kernvet check a.py b.py"),
        ("runs", "Did you mean: kernvet batch runs"),
        ("help", "Did you mean: kernvet --help"),
        ("frobnicate", "No such command 'frobnicate'."),
        ("check a.py runs", "use `kernvet batch`"),
        ("batch a.py", "use `kernvet check PROBLEM CANDIDATE`"),
        ("run a.py", "use `kernvet check PROBLEM CANDIDATE`"),
        ("score runs", "use `kernvet batch FOLDER --record FILE`"),
    ],
)
def test_the_wrong_command_names_the_right_one(tmp_path, monkeypatch, line, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").touch()
    (tmp_path / "runs").mkdir()
    done = CliRunner().invoke(main, line.split())
    assert (done.exit_code, words in done.stderr) == (2, True), done.stderr


def test_help_shows_every_command_and_option_once():
    shown = CliRunner().invoke(main, ["--help"]).stdout
    assert sorted(" ".join(cli.COMMANDS.values()).split()) == sorted(COMMANDS)
    assert all(shown.count(f"\n  {name} ") == 1 for name in COMMANDS)
    flags = [param.opts[0] for param in COMMANDS["check"].params if isinstance(param, click.Option)]
    shown = CliRunner().invoke(main, ["check", "--help"]).stdout
    assert [flag for flag in flags if len(re.findall(rf"\n  (-\w, )?{flag} ", shown)) != 1] == []
    assert set(" ".join(cli.OPTIONS.values()).split()) <= set(flags)


def test_an_answer_saved_with_its_fences_is_told_so(files, check, tmp_path):
    (answer := tmp_path / "answer.py").write_text("Here is the kernel:\n```python\nimport torch\n```\n")
    (found,) = check(files.problem("x"), answer).findings
    assert (found.verdict, found.hint.startswith("line 2 is a Markdown fence")) == ("error", True)
    answer.write_text("def broken(:\n")
    assert check(files.problem("x"), answer).findings[0].hint is None


def test_a_library_that_the_machine_lacks_points_to_the_doctor(files, check):
    result = check(files.problem("x"), files.candidate("x", top="import torch_musa"))
    assert (result.verdict, "next      `kernvet doctor`" in terminal.report(result).plain) == ("inconclusive", True)
    assert "doctor" not in terminal.report(replace(result, code=Code.REFERENCE)).plain


def test_a_kernel_for_the_given_strides_is_told_of_allow(files, check):
    pair = files.problem("x + 1"), files.candidate("x.as_strided(x.shape, (64, 1), 0) + 1")
    result = check(*pair, probes=("layout",), first_failure=True)
    assert "if only the given strides matter, --allow layout makes this a note" in terminal.report(result).plain
    of_values = replace(result, findings=(*result.findings, replace(result.findings[0], probe="values")))
    assert "--allow" not in terminal.report(of_values).plain


def test_a_log_does_not_fill_with_one_line(monkeypatch, capsys):
    clock = itertools.count(step=console.QUIET_SECONDS + 1)
    monkeypatch.setattr(console, "time", type("Clock", (), {"monotonic": clock.__next__}))
    progress = console.Progress()
    for step in ("0 of 4", "0 of 4", "0 of 4", "1 of 4"):
        progress(step)
    assert capsys.readouterr().err == ": 0 of 4\n: 1 of 4\n"
