"""The settings that `--env` and `--sweep` list, as they are read from a command line and spelled on one."""

import re

UNSET = "unset"
_PART = re.compile(r"(?:\\.|[^,\\]|\\\Z)*", re.DOTALL)


def read_values(text: str) -> list[str | None]:
    r"""Commas part the values. A backslash keeps the next character, so `\,` is a comma and `\unset` the word."""
    parts, at = [], 0
    while at <= len(text):
        part = _PART.match(text, at)
        assert part is not None
        parts.append(part[0])
        at = part.end() + 1
    return [None if part == UNSET else re.sub(r"\\(.)", r"\1", part, flags=re.DOTALL) for part in parts]


def spell_setting(name: str, value: str | None) -> str:
    return f"{name}=" + (UNSET if value is None else re.sub(rf"[,\\]|^{UNSET}\Z", r"\\\g<0>", value))
