"""The command to turn to, after an error or a reason that another command answers."""

import re

DOCTOR = "`kernvet doctor` says what this machine can judge, and how to get the rest."
POINTERS = {
    r"kernvet cannot (start|open the device)|finds no such device|--sandbox (does not work|cannot run)"
    r"|\b(is|are) not installed|no C\+\+ compiler|needs a GPU|written for a GPU|GPU driver|repair of": DOCTOR,
    r"is a folder\. Name a Python file": "To judge all that is in a folder, use `kernvet batch`, or name FOLDER/*.py.",
    r"is a file\. Name a folder|has no kv\.Suite": "To judge one kernel, use `kernvet check PROBLEM CANDIDATE`.",
    r"holds no record": "To judge a folder of kernels first, use `kernvet batch FOLDER --record FILE`.",
}


def pointer(message: str) -> str | None:
    return next((text for pattern, text in POINTERS.items() if re.search(pattern, message)), None)
