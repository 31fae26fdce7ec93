"""A simulated CUDA device: an H100 made of host memory, for every Python process that is given its environment.

python benchmarks/simulation COMMAND...

It has CUDA's dispatch key, its strictness about devices and generators, a caching allocator, a memory cap that all
processes share, faults that last until a process ends, and no fork after a context. Triton kernels run on Triton's own
interpreter, unchecked as on a GPU. It has the CPU's arithmetic, without TF32. It has one stream, no graphs, and no
compiled CUDA.
"""

import ctypes
import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
H100_BYTES = 85_017_493_504
SETTINGS = {"NVIDIA_TF32_OVERRIDE": "0", "OMP_WAIT_POLICY": "passive"}
PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")  # a sandbox shows the folders of the second whole
LEDGER, LIBRARY = "CUDA_SIMULATED_LEDGER", "simulated_cuda_library.so"


class Ledger(ctypes.Structure):
    """As in device.cpp."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("capacity", "to_device", "to_host", "contexts", "peak")),
        *((name, ctypes.c_int64) for name in ("compilations", "benchmarks")),  # of Triton's
        ("uncapped", ctypes.c_int64),
        ("reserved", ctypes.c_int64 * 64),
    )


@dataclass(frozen=True)
class Card:
    environment: dict[str, str]  # to add
    path: Path

    @property
    def ledger(self) -> Ledger:
        return Ledger.from_buffer_copy(self.path.read_bytes())


@contextmanager
def card(capacity: int = H100_BYTES, *, uncapped: bool = False) -> Iterator[Card]:
    """One that is `uncapped` says that it has that capacity, and never runs out."""
    with tempfile.TemporaryDirectory(prefix="kernvet-card-") as folder:
        (path := Path(folder, "ledger")).write_bytes(Ledger(capacity, uncapped=uncapped))
        folders = [str(HERE / "site"), str(built())]
        searched = {name: os.pathsep.join(filter(None, [*folders, os.environ.get(name)])) for name in PATHS}
        yield Card({**searched, LEDGER: str(path), **SETTINGS}, path)


def built() -> Path:
    """The folder of the library, which takes a C++ compiler some seconds to make."""
    source, torch = HERE / "device.cpp", Path(importlib.util.find_spec("torch").origin).parent
    key = hashlib.sha256(source.read_bytes() + f"{torch} {importlib.metadata.version('torch')}".encode()).hexdigest()
    folder = HERE.parents[1] / "build" / "simulation" / key[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / LIBRARY).exists():
            flags = ["-std=c++20", "-O1", "-shared", "-fPIC", "-w", f"-I{torch / 'include'}", f"-L{torch / 'lib'}"]
            subprocess.run(["c++", *flags, source, "-lc10", "-ltorch_cpu", "-o", folder / "partial"], check=True)
            (folder / "partial").rename(folder / LIBRARY)
    return folder
