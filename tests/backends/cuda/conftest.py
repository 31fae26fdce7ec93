from contextlib import nullcontext

import pytest
from torch.utils import cpp_extension

from kernvet.backends import cpp, toolchains


def pytest_runtest_setup(item):
    if obstacle := toolchains.obstacle():
        pytest.skip(obstacle)


@pytest.fixture(scope="session")
def load():
    """As a worker on the CPU has it, with torch's own left as it is."""
    return cpp._cached(cpp_extension, cpp_extension.load, "cpu", nullcontext)


@pytest.fixture(scope="session")
def load_inline():
    return cpp._cached(cpp_extension, cpp_extension.load_inline, "cpu", nullcontext)
