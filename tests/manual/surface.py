"""The public surface, as the code has it."""

import argparse
import dataclasses
import functools
import inspect
import json
import re
import tempfile
import typing
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import click
from click.testing import CliRunner

import kernvet as kv
from kernvet import probes, pytest_plugin
from kernvet.cli import bench, main
from kernvet.contracts.advice import Advice
from kernvet.core.result import Cause, ExitCode, Finding, Speedup, Verdict
from kernvet.records.format import Ending, header
from kernvet.records.writer import Writer
from kernvet.tools.audit.found import Audit
from kernvet.tools.doctor import Machine

COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}
METHODS = {"Result": ["to_json"], "Space": ["where", "narrow", "draw", "cover"], "Judge": ["submit", "check", "close"]}
MADE_BY_KERNVET = ("Result", "Config", "Failure", "BadInput", "Unsupported")  # or raised with a message
# Fields whose keys are data, and those whose insides are told elsewhere.
BY_NAME = {"why", "failures", "changed", "drifting", "slower", "rates"}
OPAQUE = {"verdicts", "accepted_but", "fast_p", "holes", "beside", "undecided", "environment", "settings", "config"}
OPAQUE |= {"unchecked", "pass_at_k", "pass_at_k_with_reduced_and_interpreted", "cause"}
SUITES = """import kernvet as kv
def kernel(): ...
def suite(name, space):
    return kv.Suite(name, reference=kernel, kernel=kernel, space=space, inputs=lambda c: ())
both = kv.Choice([0, 1])
suites = suite("one", kv.Space(a=both, b=both).narrow(a=0)), suite("other", kv.Space(a=1))
"""


def names():
    methods = [f"{name}.{method}" for name, own in METHODS.items() for method in own]
    return {f"kv.{name}{'' if name in MADE_BY_KERNVET else _signature(name)}" for name in (*kv.__all__, *methods)}


def _signature(name):
    found = inspect.signature(functools.reduce(getattr, name.split("."), kv))
    own = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return re.sub(r"<\w+>", "...", str(found.replace(parameters=own, return_annotation=found.empty)))


def arguments(name):
    own = [param for param in COMMANDS[name].params if isinstance(param, click.Argument) and name != "bench"]
    return [each.metavar or (each.name.upper() if each.required else f"[{each.name.upper()}]") for each in own]


@functools.cache
def options():
    """For each command and for pytest, each flag with its default, or None."""
    found = {
        name: {flag: _default(p) for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"}
        for name, command in COMMANDS.items()
    }
    plugin = argparse.ArgumentParser()
    group = SimpleNamespace(addoption=plugin.add_argument)
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *names: group))
    for name, parser in {"bench": bench._parser(), "pytest": plugin}.items():
        found[name] = {each.option_strings[0]: _default(each) for each in parser._actions if each.dest != "help"}
    return found


def _default(option):
    value = option.default
    return value if type(value) is str else f"{value:g}" if type(value) in (int, float) else None


@functools.cache
def fields():
    """For each kind of JSON, the path of each field."""
    result = set(_declared(kv.Result))
    found = {"result": result, "audit": set(_declared(Audit)) - result}
    found |= {"tolerance": set(_declared(Advice)), "doctor": set(_declared(Machine))}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("suites.py").write_text(SUITES)
        _record("base", ["pass", "wrong", "wrong"], error=0.0, speed=4.0)
        _record("new", ["pass", "crash", "crash"], error=0.9, speed=1.0)
        lines = ["diff base new", "report new --base base", "score new", "cover suites.py"]
        for words in map(str.split, lines):
            done = CliRunner().invoke(main, [*words, "--json"], catch_exceptions=False)
            found[words[0]] = set(_paths(json.loads(done.stdout)))
        written = [json.loads(line) for line in Path("new/0.jsonl").read_text().splitlines()]
    found["record"] = {
        f"{line['kind']}.{path}" for line in written if line["kind"] != "result" for path in _paths(line)
    }
    return found


def _declared(kind, above=""):
    if dataclasses.is_dataclass(kind):
        for name, inner in typing.get_type_hints(kind).items():
            yield from (above + name, *_declared(inner, f"{above}{name}."))
    for inner in typing.get_args(kind):
        yield from _declared(inner, above)


def _paths(value, above=""):
    if isinstance(value, list):
        yield from (path for item in value for path in _paths(item, above))
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield above + name
        if name not in OPAQUE:
            yield from _paths([*inner.values()] if name in BY_NAME else inner, f"{above}{name}.")


def _record(folder, verdicts, error, speed):
    """Records that give each field of a comparison a value. The last two verdicts are of one case."""
    speedup = Speedup(speed, speed, speed, 1.0, 1 / speed, 6)
    for at, verdict in enumerate(map(Verdict, verdicts)):
        id, findings = str(min(at, 1)), (Finding("given", verdict, "", "", "given/0"),) * verdict.failed
        facts = {"findings": findings, "error": error, "speedup": speedup, "platform": {"device": "CPU"}}
        with Writer(f"{folder}/{at}.jsonl") as writer:
            writer.begin(header([], {}))
            writer.plan({"id": each, "problem": "p", "candidate": each, "config": {}} for each in (id, "left"))
            writer.result(kv.Result(id, "p", id, verdict, 0, "eval", **facts).to_json())
            writer.cause("suite", "wrong", "out", [], dataclasses.asdict(Cause(None, 1, 1, {}, (), "")))
            writer.not_run(["left"], "why")
            writer.end(Ending.FINISHED)


def lines():
    """All of it, one promise a line."""
    found = {*names(), *(" ".join(["kernvet", name, *arguments(name)]) for name in COMMANDS)}
    for name, flags in options().items():
        found |= {f"option {name} {flag}{'' if value is None else f' = {value}'}" for flag, value in flags.items()}
    params = (param for command in COMMANDS.values() for param in command.params)
    found |= {f"choice {param.opts[0]} {each}" for param in params for each in getattr(param.type, "choices", ())}
    found |= {f"json {kind} {path}" for kind, paths in fields().items() for path in paths}
    found |= {f"verdict {verdict}" for verdict in Verdict} | {f"probe {name}" for name in probes.NAMES}
    return found | {f"exit {code.value} {code.name.lower()}" for code in ExitCode}
