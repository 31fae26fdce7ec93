"""Writes a home folder as ~, in what is meant for others to read."""

import json
import os
import re

from kernvet.records.format import Fields

USUAL = re.compile(r"/(?:home|Users)/[^/]+")
BEFORE = rb"(?:(?<![\w./~-])|(?<=\\[nt]|-[IL]|\.\.|//))"  # in a log, a path may follow \n, -I, .. or file://
AFTER = rb"(?![\w@-]|\.\w)"
COMMAND = re.compile(rb'"replay":"(?:[^"\\]|\\.)*')


class Home:
    """That of a record's `environment`, or else the present user's. One alone, so that no two paths become the same."""

    def __init__(self, environment: Fields | None = None) -> None:
        known = environment or {}
        guessed = USUAL.match(str(known.get("folder")))
        home = str(known.get("home") or (guessed[0] if guessed else os.path.expanduser("~")))
        self._spelled = json.dumps(home.rstrip("/"))[1:-1].encode()
        self._pattern = re.compile(BEFORE + re.escape(self._spelled) + AFTER)

    def in_json(self, line: bytes) -> bytes:
        if not self._spelled or self._spelled not in line:
            return line
        unquoted = COMMAND.sub(lambda found: found[0].replace(b" '" + self._spelled + b"/", b" ~/'"), line)
        return self._pattern.sub(b"~", unquoted)

    def in_text(self, text: str) -> str:
        return json.loads(self.in_json(json.dumps(text).encode()))
