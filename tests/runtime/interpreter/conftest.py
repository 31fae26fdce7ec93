import pytest

pytest.importorskip("triton")

from kernvet.runtime import interpreter


@pytest.fixture(autouse=True)
def _repaired_interpreter():
    interpreter.install()
    interpreter.compiler._known.clear()
