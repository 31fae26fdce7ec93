"""A record's lines, and its header: what the writer and the reader agree on."""

import json
import os
import platform
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache
from importlib import metadata
from typing import Any

from kernvet.core import __version__

NAME = "kernvet-record"
VERSION = 1  # rises only when a reader that ignores what it does not know would be misled

Fields = dict[str, Any]
PACKAGES = ("torch", "triton")
GIT_SECONDS = 10.0  # a huge or remote checkout must not hold up the run


class Ending(StrEnum):
    FINISHED = "finished"
    FAIL_FAST = "fail-fast"
    INTERRUPTED = "interrupted"
    ERROR = "error"


def line(kind: str, fields: Mapping[str, Any]) -> bytes:
    """In ASCII, so that any path can be written, and a torn line tears no character."""
    return json.dumps({"kind": kind, **fields}, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def why_not_run(ending: str | None) -> str:
    reasons: dict[str | None, str] = {
        None: "the run was killed, or is still going",
        Ending.FINISHED: "the run passed over it",
        Ending.FAIL_FAST: "the run stopped at its first failure",
        Ending.INTERRUPTED: "the run was interrupted",
        Ending.ERROR: "an error ended the run",
    }
    return reasons.get(ending, f"the run ended: {ending}")


def header(command: Sequence[str], settings: Mapping[str, Any]) -> Fields:
    spelled = json.loads(json.dumps(settings, default=str), parse_constant=lambda name: str(float(name)))
    told = {"started": now(), "command": list(command), "environment": _environment(), "settings": spelled}
    return {"format": NAME, "version": VERSION, **told}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _environment() -> Fields:
    versions = {"kernvet": __version__, "python": platform.python_version()}
    machine = {"host": platform.node(), "system": f"{platform.system()} {platform.machine()}", "folder": os.getcwd()}
    machine["home"] = os.path.expanduser("~")
    commit = _git("rev-parse", "HEAD")
    changes = _git("status", "--porcelain", "--untracked-files=no") if commit else None
    checkout = {"commit": commit, "dirty": None if changes is None else bool(changes)}
    return {**versions, **{name: version_of(name) for name in PACKAGES}, **machine, **checkout}


@cache
def version_of(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _git(*words: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(["git", "--no-optional-locks", *words], capture_output=True, timeout=GIT_SECONDS)
        return None if done.returncode else done.stdout.decode(errors="replace").strip()
    return None
