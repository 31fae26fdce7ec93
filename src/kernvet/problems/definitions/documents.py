"""A JSON document, and its fields with an error that names the place."""

import json
from typing import Any

from kernvet.core.result import BadInput
from kernvet.problems import text

Document = dict[str, Any]

NOUNS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}
REQUIRED: Any = object()


def read(path: str) -> Document:
    return parse(text.read(path), path)


def parse(body: str, path: str, first_line: int = 1) -> Document:
    try:
        document = json.loads(body)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{first_line + error.lineno - 1} is not JSON: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise BadInput(f"{path}:{first_line} is nested too deeply, or has a number that is too long.") from None
    if not isinstance(document, dict):
        raise BadInput(f"{path}:{first_line} is not a JSON object.")
    return document


def field(document: Any, name: str, kind: type, where: str, default: Any = REQUIRED) -> Any:
    """A null counts as absent."""
    if not isinstance(document, dict):
        raise BadInput(f"{where} must be an object.")
    if (value := document.get(name)) is None:
        if default is REQUIRED:
            raise BadInput(f"{where} has no `{name}`.")
        return default
    if type(value) is not kind:
        raise BadInput(f"{where}: `{name}` must be {NOUNS[kind]}.")
    return value


def strings(document: Any, name: str, where: str) -> list[str]:
    found = field(document, name, list, where, [])
    if not all(isinstance(item, str) for item in found):
        raise BadInput(f"{where}: `{name}` must be a list of strings.")
    return found
