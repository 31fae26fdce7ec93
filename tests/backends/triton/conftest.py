import pytest

pytest.importorskip("triton")

from kernvet.backends import triton


@pytest.fixture(autouse=True)
def _repaired_interpreter():
    triton.install()
    triton.compiler._known.clear()
    triton.recipes._recipes.clear()
