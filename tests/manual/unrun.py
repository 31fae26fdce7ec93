"""The manual's commands that a test cannot run: why, and what is checked instead."""

import ast
import re
import subprocess
import tomllib

from kernvet.cli import main

from .pages import ROOT
from .surface import options


def extras_exist(words):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {name for named in re.findall(r"\.\[(.*?)\]", " ".join(words)) for name in named.split(",")} <= set(extras)


def ci_does_it(words):
    assert re.search(rf"\b{words[-1]}$", (ROOT / ".ci" / "run").read_text(), re.MULTILINE)


def files_exist(words):
    named = [word for word in words if word.startswith(("examples/", "benchmarks/"))]
    assert [path for path in named if not (ROOT / path).exists()] == []


def script_has_the_flags(words):
    files_exist(words)
    source = (ROOT / words[1]).read_text()
    calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    declared = {ast.unparse(name) for call in calls if "add_argument" in ast.unparse(call.func) for name in call.args}
    if "parse_known_args" in source:  # it hands the others to kernvet
        declared |= {repr(flag) for flags in options().values() for flag in flags}
    unknown = {repr(word.partition("=")[0]) for word in words if word.startswith("--")} - declared
    assert not unknown, f"{words[1]} takes no {min(unknown)}"


def flags_parse(words):
    files_exist(words)
    main.get_command(None, words[1]).make_context(words[1], words[2:])


# By a pattern that is searched for in "PAGE: COMMAND".
COMMANDS = {
    r": pip install": ("it would change the environment", extras_exist),
    r": \./dev pytest$": ("it is this run of the tests", ci_does_it),
    r": python benchmarks/simulation ": ("tests/device judges on that device", files_exist),
    r": python benchmarks/(?!simulation)": (
        "it takes minutes to hours, and may need others' files",
        script_has_the_flags,
    ),
    r"^figures\.md: kernvet ": ("so does a command behind a figure", flags_parse),
    r": kernvet doctor$": ("it builds C++ and starts a sandbox; tests/cli/test_doctor.py runs it", flags_parse),
    r": kernvet serve ": ("it does not end; tests/service starts one", flags_parse),
}
# Whole blocks, by their page, each with the test that runs it where it has what it needs.
SCRIPTS = {"7-ci.md": ("it needs a repository with two commits", "tests/suites/test_records.py")}


def checked_instead(page, line, words):
    checks = [check for pattern, (_, check) in COMMANDS.items() if re.search(pattern, f"{page}: {line}")]
    for check in checks:
        check(words)
    return bool(checks)


def check_script(page, text):
    assert f'"{page}"' in (ROOT / SCRIPTS[page][1]).read_text()
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
