import json
import re

import pytest
from click.testing import CliRunner

from kernvet.cli import main

HEAD = """
import functools
import kernvet as kv

print("noise from the file")

def kernel(): raise AssertionError("cover runs no kernel")
def other(): raise AssertionError("cover runs no kernel")
def suite(name, space, kernel=kernel, **options):
    return kv.Suite(name, reference=other, kernel=kernel, space=space, inputs=lambda c: (), **options)

base = kv.Space(a=kv.Choice([0, 1]), b=kv.Choice(["x", "[/y]"]))
"""


@pytest.fixture
def cover(tmp_path):
    def run(body, *flags):
        path = tmp_path / f"{tmp_path.name}_suites.py"
        path.write_text(HEAD + body)
        return CliRunner().invoke(main, ["cover", str(path), *flags])

    return run


def test_json_alone_is_on_standard_output(cover):
    done = cover("s = [suite('one', base.narrow(a=0)), suite('two', base.narrow(b='x'))]", "--json")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["holes"]) == (1, [{"a": 1, "b": "[/y]"}])
    assert [(cause["family"], cause["suite"], cause["change"]) for cause in found["causes"]] == [
        ("kernel", "one", "let a be 1")
    ]


def test_no_holes(cover):
    done = cover("s = suite('one', base.where(lambda c: c.a or c.b == 'x'))", "--strength", "3")
    assert done.exit_code == 0
    assert done.stdout.splitlines()[-1] == "COVERED  every valid combination of up to 3 knobs can be drawn"


def test_values_are_not_taken_for_markup(cover):
    assert "let b be [/y]" in cover("s = suite('one', base.narrow(b='x'))").stdout


@pytest.mark.parametrize(
    ("first", "second", "holes"),
    [
        ("", "", 0),
        ("", "kernel=functools.partial(kernel)", 0),
        ("", "kernel=other", 2),
        ("family='f'", "kernel=other, family='f'", 0),
        ("family='f'", "family='g'", 2),
    ],
)
def test_families(cover, first, second, holes):
    done = cover(f"s = [suite('one', base.narrow(a=0), {first}), suite('two', base.narrow(a=1), {second})]", "--json")
    assert len(json.loads(done.stdout)["holes"]) == holes


def test_files_are_read_together(tmp_path):
    (tmp_path / "cover_first.py").write_text(HEAD + "s = suite('one', base.narrow(a=0))")
    (tmp_path / "cover_second.py").write_text("from cover_first import base, suite\ns = suite('two', base.narrow(a=1))")
    paths = [str(tmp_path / name) for name in ("cover_second.py", "cover_first.py")]
    assert [CliRunner().invoke(main, ["cover", *some]).exit_code for some in (paths[:1], paths)] == [1, 0]


@pytest.mark.parametrize(
    ("body", "flags", "message"),
    [
        ("", (), "has no kv.Suite"),
        ("s = suite('one', base)", ("--strength", "0"), "--strength"),
        ("s = suite('one', base.where(lambda c: c.a > 1))", (), r"one: The space is empty.*_suites.py:13"),
        ("s = suite('one', base.narrow(c=1))", (), "no knob 'c'"),
    ],
)
def test_bad_input_exits_2(cover, body, flags, message):
    done = cover(body, *flags)
    assert (done.exit_code, done.stdout) == (2, "")
    assert re.search(message, done.stderr)
