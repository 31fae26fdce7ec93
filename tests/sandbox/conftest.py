from functools import partial

import pytest

from kernvet.core.result import BadInput
from kernvet.process.sandbox import client as sandbox


@pytest.fixture
def confined(check):
    """`check`, in the sandbox, with `given` alone."""
    try:
        sandbox.require()
    except BadInput as refusal:
        pytest.skip(str(refusal))
    return partial(check, sandbox=True, probes=("given",))


@pytest.fixture
def holds(confined, files):
    """Runs statements in a sandboxed candidate, and fails with its message if one of them raises."""

    def run(statements, **settings):
        result = confined(files.problem("x + 1"), files.candidate("x + 1", top=statements), **settings)
        assert result.verdict == "pass", [result.reason, *((found.message, found.log) for found in result.findings)]

    return run
