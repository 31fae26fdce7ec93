import os
from functools import partial

import pytest

from kernvet.core.result import BadInput
from kernvet.process.sandbox import landlock, mechanisms


@pytest.fixture(scope="session")
def broken_bubblewrap(tmp_path_factory):
    """A folder for the PATH."""
    (program := tmp_path_factory.mktemp("programs") / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1"
    )
    program.chmod(0o755)
    return program.parent


@pytest.fixture
def mechanism(request, monkeypatch, broken_bubblewrap):
    """Makes it the one that is in force. The first Landlock knows neither renames nor signals."""
    wanted = getattr(request, "param", "bubblewrap")
    if wanted != "bubblewrap":
        monkeypatch.setenv("PATH", f"{broken_bubblewrap}:{os.environ['PATH']}")
    if wanted == "first landlock":
        monkeypatch.setattr(landlock, "version", lambda real=landlock.version: min(real(), 1))
    try:
        found = mechanisms.require()
    except BadInput as refusal:
        pytest.skip(str(refusal))
    if found.name not in wanted:
        pytest.skip(found.why)
    return found.name


@pytest.fixture
def confined(check, mechanism):
    """`check`, in the sandbox, with `given` alone."""
    return partial(check, sandbox=True, probes=("given",))


@pytest.fixture
def holds(confined, files):
    """Runs statements in a sandboxed candidate, and fails with its message if one of them raises."""

    def run(statements, **settings):
        result = confined(files.problem("x + 1"), files.candidate("x + 1", top=statements), **settings)
        assert result.verdict == "pass", [result.reason, *((found.message, found.log) for found in result.findings)]

    return run
