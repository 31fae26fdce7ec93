"""The compilers that CUDA C++ needs without a GPU. The judge imports this, so it imports no torch."""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

PROCESSORS = ("x86_64", "aarch64")
OLDEST_GCC = 11


def host_compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "g++")


def gcc_version() -> int | None:
    """None if the host's compiler is missing, or is another, whose sanitizers and precompiled headers differ."""
    try:
        macros = subprocess.run([*host_compiler(), "-dM", "-E", "-xc++", os.devnull], capture_output=True).stdout
    except OSError:
        return None
    found = re.search(rb"__GNUC__ (\d+)", macros)
    return int(found[1]) if found and b"__clang__" not in macros else None


def obstacle() -> str | None:
    """Why CUDA C++ cannot be emulated here, if it cannot."""
    if platform.machine() not in PROCESSORS:
        return f"CUDA C++ is emulated on {' and '.join(PROCESSORS)}, and this processor is {platform.machine()}"
    if (gcc_version() or 0) < OLDEST_GCC:
        return f"emulating CUDA C++ takes g++ {OLDEST_GCC} or later, and {shlex.join(host_compiler())} is not that"
    return None


def nvcc() -> str | None:
    """A toolkit's, or that of NVIDIA's wheels."""
    homes = [Path(home) for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
    spec = importlib.util.find_spec("nvidia")
    wheels = [home for root in (spec and spec.submodule_search_locations) or () for home in Path(root).glob("cu*")]
    paths = [*(home / "bin/nvcc" for home in homes), "nvcc", *(home / "bin/nvcc" for home in sorted(wheels))]
    return next(filter(None, (shutil.which(str(path)) for path in paths)), None)
