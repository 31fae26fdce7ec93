"""Gives the lines that kernvet 0.1.0 wrote the codes that they lack. No other file knows its sentences."""

import re
from collections.abc import Iterator
from functools import lru_cache

from kernvet.core.result import Code
from kernvet.records.format import Fields

# A skipped probe's summary. One that none of these fits, such as a reference's own words, gets no code.
SKIPS = {
    r"--skip": Code.SKIP,
    r"--probe": Code.PROBE,
    r"--first-failure": Code.FIRST_FAILURE,
    r"not asked for.*|only with --.*|--no-timing": Code.UNASKED,
    r"the candidate (cheats|did not pass|failed on the problem's own inputs)": Code.ENDED,
    r"the problem's own inputs could not be judged|no size could be run": Code.ENDED,
    r"the candidate refused .*": Code.REFUSED,
    r"the weights cannot be matched|the candidate holds .* in a form that cannot be set": Code.WEIGHTS,
    r"no (Triton kernel was interpreted|kernel has a choice .*|parameter starts constant)": Code.INAPPLICABLE,
    r"the reference ranks nothing|an interpreted kernel's speed .*|.*; --backward demands one": Code.INAPPLICABLE,
}
NOTES = {"budget left out": Code.BUDGET, "candidate refused": Code.REFUSED}
NOTE = re.compile(rf"(\w+): the ({'|'.join(NOTES)}) .*", re.DOTALL)
RAISED = re.compile(r"raised (\w+)")
GONE = "it is no longer in the batch"


def migrate(kind: str, fields: Fields) -> None:
    """One line, in place. A line that has its codes is left as it is."""
    if kind == "result" and "unchecked" not in fields:
        _add_codes(fields)
    elif kind == "not_run" and "gone" not in fields:
        fields["gone"] = fields["reason"] == GONE
    elif kind == "cause" and "verdict" not in fields:
        verdict, _, subject = str(fields["fault"]).partition(" ")
        fields.update(verdict=verdict, subject=subject[1:-1])


def _add_codes(result: Fields) -> None:
    for probe in result.get("probes") or ():
        probe["code"] = _code(probe["summary"]) if probe["status"] == "skipped" else None
    for found in result.get("findings") or ():
        found["exception"] = raised[1] if (raised := RAISED.search(found["message"])) else None
    work = result.get("work") or {}
    seen = work.get("torch_share") is not None
    result["kernel_ran"] = True if result.get("interpreted") or work.get("kernels") else False if seen else None
    result["code"], result["unchecked"] = None, list(_unchecked(result))
    result["notes"] = [note for note in result.get("notes") or () if not NOTE.fullmatch(note)]


@lru_cache(maxsize=1024)
def _code(summary: str) -> str | None:
    return next((code.value for words, code in SKIPS.items() if re.fullmatch(words, summary, re.DOTALL)), None)


def _unchecked(result: Fields) -> Iterator[Fields]:
    for code in (Code.SKIP, Code.PROBE):
        if off := [probe for probe in result.get("probes") or () if probe["code"] == code]:
            told = f"{', '.join([probe['probe'] for probe in off])}: not run ({off[0]['summary']})"
            yield {"code": code.value, "message": told, "probe": None}
    for note in filter(None, map(NOTE.fullmatch, result.get("notes") or ())):
        yield {"code": NOTES[note[2]].value, "message": note[0], "probe": note[1]}
    if result.get("reduced"):
        yield {"code": Code.GIVEN_SIZE.value, "message": "it was judged at reduced size", "probe": None}
