"""The command that runs a function of ours in a new Python process."""

import sys
from pathlib import Path


def python(module: str, *words: str, function: str = "main") -> list[str]:
    """Without -P the working folder would shadow torch. Our own folder comes last, for a run from a checkout."""
    script = f"import sys; sys.path.append(sys.argv.pop(1)); from {module} import {function}; {function}(*sys.argv[1:])"
    return [sys.executable, "-P", "-u", "-c", script, str(Path(__file__).parents[2]), *words]
