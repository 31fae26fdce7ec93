"""What the writer and the reader agree on."""

import json
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

NAME = "kernvet-record"
VERSION = 1  # rises only when a reader that ignores what it does not know would be misled

Fields = dict[str, Any]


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
