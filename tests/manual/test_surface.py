"""The public surface is what surface.txt pins, and what the reference describes."""

from pathlib import Path

import pytest

from kernvet import probes
from kernvet.core.result import ExitCode, Verdict

from . import surface
from .pages import code, rows, section


def firsts(text):
    return {name for first, *_ in rows(text) for name in code(first)}


def test_nothing_that_was_promised_has_changed_and_all_that_is_new_is_pinned():
    pinned, found = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), surface.lines()
    for line in (line for line in pinned if line.startswith("keyword ")):  # added to a signature that was pinned
        _, name, keyword = line.split(maxsplit=2)
        longer = {each for each in found if each.startswith(f"{name}(") and f", {keyword}" in each}
        found = found - longer | {new for each in longer for new in (line, each.replace(f", {keyword}", "", 1))}
    assert sorted(pinned - found) == [], "users' scripts depend on these"
    assert sorted(found - pinned) == [], "add these to surface.txt, if they are to be kept for ever"


def test_the_reference_has_every_command_exit_code_and_name():
    commands = {" ".join(["kernvet", name, *surface.arguments(name)]) for name in surface.COMMANDS}
    assert firsts(section("commands.md", "Commands")) == commands
    assert firsts(section("commands.md", "Exit codes")) == {str(code.value) for code in ExitCode}
    assert firsts(section("python.md", "Names")) == surface.names()


def test_the_reference_has_every_option_with_its_default():
    told = {
        (command, flag.split()[0]): default.replace("`", "").split(", ")
        for flags, commands, default, _ in rows(section("commands.md", "Options"))
        for command in commands.split(", ")
        for flag in code(flags)
    }
    real = {(command, flag): value for command, flags in surface.options().items() for flag, value in flags.items()}
    assert set(told) ^ set(real) == set()
    assert [option for option, value in real.items() if value is not None and value not in told[option]] == []


def test_every_verdict_and_probe_is_described():
    assert firsts(section("probes.md", "Verdicts")) == set(Verdict)
    assert firsts(section("probes.md", "The probes").replace("| [`", "| `")) == set(probes.NAMES)


@pytest.mark.parametrize(
    "kind", ["result", "audit", "cover", "diff", "doctor", "report", "score", "tolerance", "record"]
)
def test_every_field_is_described_and_no_other(kind):
    text = section("json.md", "A result" if kind == "result" else kind)
    names = {name for path in surface.fields()[kind] for name in path.split(".")}
    assert names - set(code(text)) == set()
    assert firsts(text) - names - {"result", "resume"} == set()  # a record's lines that are as others
