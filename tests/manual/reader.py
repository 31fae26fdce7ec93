"""Does what a page says, as its reader would, in a folder of its own."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

from kernvet.batch import executors
from kernvet.batch.executor import Executor
from kernvet.cli import console as running
from kernvet.cli import main, options
from kernvet.judge.check import check as checked
from kernvet.judge.task import Task

from . import unrun

FEW_PROBES = ("values", "races")  # in place of the defaults, but for the README's first command and a whole pass
BUDGET = 0.05
LISTS_THE_PROBES = re.compile(r" +ok ")
A_COMMAND = re.compile(r"^(\$ |\./|(kernvet|python|pytest|pip|apt|git) )", re.MULTILINE)


class Reader:
    def __init__(self, session, page):
        self.session, self.page = session, page
        self.names, self.unused = {"__name__": "example"}, set()
        torch.manual_seed(0)

    def follow(self, block):
        ways = {"sh": self.sh, "console": self.console, "python": self.python, "text": self.text}
        assert block.kind in ways, f"a block must be one of {', '.join(ways)}, not {block.kind!r}"
        ways[block.kind](block.text)

    def text(self, text):
        assert not A_COMMAND.search(text), "a command belongs in a sh or console block"

    def python(self, text):
        if named := re.match(r"# (\S+\.py)\n", text):
            self.unused.add(named[1])
            with open(named[1], "a") as file:
                file.write(text)
        else:
            exec(compile(text, self.page, "exec"), self.names)

    def sh(self, text):
        if self.page in unrun.SCRIPTS and text.startswith("set -e"):
            return unrun.check_script(self.page, text)
        for line in filter(None, text.replace("\\\n", "").splitlines()):
            self.command(line)

    def console(self, text):
        before, *commands = re.split(r"^\$ ", text, flags=re.MULTILINE)
        assert commands and not before, "a console block starts with $"
        for line, *shown in map(str.splitlines, commands):
            left = shape(printed := self.command(line, whole=any(map(LISTS_THE_PROBES.match, shown))))
            for wanted in filter(None, map(shape, shown)):
                _, found, left = left.partition(wanted)
                assert found, f"{wanted!r} is not in:\n{printed}"

    def command(self, line, whole=False):
        words = shlex.split(line, comments=True)
        if unrun.checked_instead(self.page, line, words):
            return ""
        self.unused -= set(words)
        code, printed = self._run(line, words, whole)
        assert code == int((re.search(r"# exits (\d+)", line) or "00")[1]), f"{line}\n{printed}"
        return printed

    def _run(self, line, words, whole):
        match words:
            case ["./dev", "kernvet", *rest]:
                return self._kernvet(rest, probes=())
            case ["kernvet", *rest]:
                return self._kernvet(rest, probes=FEW_PROBES if rest[0] in ("check", "batch") and not whole else ())
            case ["pytest", *_]:
                return in_a_shell(line)
        pytest.fail(f"Nothing runs {words[0]}. Teach the reader, or list the command in unrun.py with a reason.")

    def _kernvet(self, words, probes):
        """In this process and on one session, which saves each command an import of torch."""
        session, vetted = self.session, options.vetted

        def cheaper(**chosen):
            settings = vetted(**chosen)
            plan = replace(settings.plan, budget=BUDGET)
            return replace(settings, device="cpu", probes=settings.probes or probes, plan=plan)

        def lent(settings):
            session.options = replace(settings, device="cpu")
            return session

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(options, "vetted", cheaper)
            patch.setattr(running, "Session", lambda settings, progress: nullcontext(lent(settings)))
            patch.setattr(executors, "executor", lambda settings, *rest: Executor([lambda: Job(lent(settings))]))
            done = CliRunner().invoke(main, words, catch_exceptions=False, env={"COLUMNS": "200"})
        return done.exit_code, done.output


class Job:
    def __init__(self, session):
        self.judge = lambda task: checked(session, Task(task.pair, session.options))
        self.start = self.close = lambda: None


def in_a_shell(line):
    own = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    done = subprocess.run(line, shell=True, env=os.environ | own, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def shape(text):
    return " ".join(re.sub(r"-?\d[\d.,e+-]*", "N", text).split())


def clear(folder, root):
    """Empties the folder, which must stay the session's own, and shows it the project's examples."""
    for entry in folder.iterdir():
        remove = shutil.rmtree if entry.is_dir() and not entry.is_symlink() else os.remove
        remove(entry)
    for name in ("examples", "benchmarks"):
        os.symlink(root / name, folder / name)
