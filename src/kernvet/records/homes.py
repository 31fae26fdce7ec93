"""Writes home folders as ~, in what is meant for others to read."""

import json
import os
import re

USUAL = rb"/(?:home|Users)/[\w.@-]+"  # for a record from another machine, which may not say where its own was
START, END = rb"(?:(?<![\w./~-])|(?<=\\[nt])|(?<=-[IL]))", rb"(?![\w@-]|\.\w)"  # in a log, a path may follow \n or -I


class Homes:
    """The present user's, and the one that a record names."""

    def __init__(self, recorded: object = None) -> None:
        homes = {home.rstrip("/") for home in (recorded, os.path.expanduser("~")) if isinstance(home, str)} - {""}
        spelled = sorted((json.dumps(home)[1:-1].encode() for home in homes), key=len, reverse=True)
        self._signs = (*spelled, b"/home/", b"/Users/")
        self._pattern = re.compile(START + b"(?:" + b"|".join([*map(re.escape, spelled), USUAL]) + b")" + END)

    def in_json(self, line: bytes) -> bytes:
        return self._pattern.sub(b"~", line) if any(sign in line for sign in self._signs) else line

    def in_text(self, text: str) -> str:
        return json.loads(self.in_json(json.dumps(text).encode()))
