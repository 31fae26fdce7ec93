"""One result a line."""

import json

from kernvet.results import Result


def line(result: Result) -> str:
    return json.dumps(result.to_json(), allow_nan=False)
