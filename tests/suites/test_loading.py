import re

import pytest

import kernvet as kv
from kernvet.problems.suites import load_suites
from kernvet.suites.plan import Located


def test_suites_are_found_by_name_and_in_containers_once_each(write):
    path = write("a = again = suite('a')\nmore = [suite('b'), a]\nkeyed = {1: [suite('c')]}")
    assert [suite.name for suite in load_suites(path)] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no kv.Suite"),
        ("a, b = suite(), suite()", "two suites named doubling"),
        ("a = nothing", "NameError: name 'nothing' is not defined (suites.py:15: a = nothing)"),
        ("for n in 'ab': a = suite(n)", "builds the suite a, which would never run"),
        ("raise SystemExit(0)", "is broken: SystemExit"),
        ("a = suite('two words')", "cannot name a suite"),
        ("a = suite(space={'n': 1})", "kv.Suite(space=) takes a kv.Space"),
        ("a = suite(precision='fp4')", "one of tf32, fp16, bf16, fp8"),
        ("a = suite(gates=[lambda c: True])", "a list of kv.Gate"),
        ("a = suite(known=kv.Known(lambda c: True, reason=''))", "needs a reason"),
        ("a = suite(known=kv.Known(lambda c: True, reason='x', verdict='pass'))", "does not take 'pass'"),
        ("a = suite(probes='sizes')", "probes= does not take 'sizes'"),
        ("a = suite(allow='given')", "allow= does not take 'given'"),
    ],
)
def test_a_broken_file_is_named(write, text, words):
    path = write(text)
    with pytest.raises(kv.BadInput, match=re.escape(words)):
        Located(load_suites(path)[0], path)


def test_each_folder_keeps_its_own_neighbours(write):
    for folder in ("one", "two"):
        write(f"NAME = {folder!r}", f"{folder}/neighbour.py")
        path = write("from neighbour import NAME\na = suite(NAME)", f"{folder}/suites.py")
        assert load_suites(path)[0].name == folder


def test_a_file_in_a_package_may_import_relatively(write, judge_of):
    write("", "package/__init__.py")
    write("def triple(x):\n    return x * 3", "package/kernels.py")
    path = write("from .kernels import triple\na = suite(kernel=triple)", "package/suites.py")
    assert judge_of(path)(n=1).verdict == "wrong"
